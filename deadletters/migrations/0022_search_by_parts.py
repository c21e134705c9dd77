from django.db import migrations

# For the searches by a part of a text. They find the same without these indexes, only slowly, so a
# server that lacks pg_trgm, or an account that may not add it, goes without.
# The lists of pending entries are short, as each search reads them and some write empties them.
INDEXES = """
    DO $$ BEGIN
        CREATE EXTENSION IF NOT EXISTS pg_trgm;
        CREATE INDEX letter_parts ON deadletters_letter
            USING gin (upper(error_message) gin_trgm_ops)
            WITH (gin_pending_list_limit = 512) WHERE status = 'pending_review';
        CREATE INDEX run_parts ON evidence_run USING gin (
            upper(run_id) gin_trgm_ops, upper(task_id) gin_trgm_ops, upper(subject) gin_trgm_ops
        ) WITH (gin_pending_list_limit = 512) WHERE status = 'dead';
        CREATE INDEX audit_parts ON deadletters_auditentry USING gin (
            upper(reason) gin_trgm_ops, upper(actor) gin_trgm_ops, upper(run_id) gin_trgm_ops
        ) WITH (gin_pending_list_limit = 512);
    EXCEPTION
        WHEN feature_not_supported OR undefined_file OR undefined_object OR insufficient_privilege
        THEN RAISE WARNING 'Searches by a part of a text will have no index: %', SQLERRM;
    END $$
"""


class Migration(migrations.Migration):
    dependencies = [("deadletters", "0021_tallies"), ("evidence", "0016_erasure")]

    operations = [
        migrations.RunSQL([INDEXES], "DROP INDEX IF EXISTS letter_parts, run_parts, audit_parts"),
    ]
