from django.db import migrations

# Every page sums the tallies, and a team's page would otherwise have to join them to their causes.
WHOSE = """
    ALTER TABLE deadletters_tally
        ADD COLUMN IF NOT EXISTS workflow varchar(128),
        ADD COLUMN IF NOT EXISTS source varchar(128);

    CREATE OR REPLACE FUNCTION deadletters_keep_tallies() RETURNS trigger LANGUAGE plpgsql
    SET enable_seqscan = off AS $$  -- its plan outlasts the time when the table was small
    DECLARE
        changes deadletters_tally[] := '{}';
    BEGIN
        IF TG_OP = 'TRUNCATE' THEN
            DELETE FROM deadletters_tally;
        END IF;
        IF TG_OP IN ('INSERT', 'UPDATE') THEN
            changes := ARRAY(
                SELECT (0, cause_id, 1, (effects > 0)::int, doubt::int, '', '')::deadletters_tally
                FROM new_letters WHERE status = 'pending_review'
            );
        END IF;
        IF TG_OP IN ('UPDATE', 'DELETE') THEN
            changes := changes || ARRAY(
                SELECT (0, cause_id, -1, -(effects > 0)::int, -doubt::int, '', '')::deadletters_tally
                FROM old_letters WHERE status = 'pending_review'
            );
        END IF;
        IF changes = '{}' THEN
            RETURN NULL;
        END IF;

        WITH folded AS (
            DELETE FROM deadletters_tally WHERE id = ANY(ARRAY(
                SELECT id FROM deadletters_tally
                WHERE cause_id = ANY(ARRAY(SELECT cause_id FROM unnest(changes)))
                FOR UPDATE SKIP LOCKED
            ))
            RETURNING *
        )
        INSERT INTO deadletters_tally (cause_id, letters, effects, doubt, workflow, source)
        SELECT cause_id, sum(letters), sum(effects), sum(doubt),
            (SELECT workflow FROM deadletters_cause WHERE id = cause_id),
            (SELECT source FROM deadletters_cause WHERE id = cause_id)
        FROM (SELECT * FROM folded UNION ALL SELECT * FROM unnest(changes)) parts
        GROUP BY cause_id HAVING (sum(letters), sum(effects), sum(doubt)) <> (0, 0, 0);
        RETURN NULL;
    END $$;

    UPDATE deadletters_tally SET workflow = cause.workflow, source = cause.source
    FROM deadletters_cause cause WHERE cause.id = cause_id;
"""


class Migration(migrations.Migration):
    dependencies = [("deadletters", "0023_counts_from_indexes")]

    operations = [migrations.RunSQL(WHOSE, migrations.RunSQL.noop)]
