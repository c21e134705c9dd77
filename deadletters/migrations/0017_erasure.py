"""An erasure may replace the text of a salted entry. All else in the log stays append-only."""

from django.db import migrations, models

ALLOW_REDACTION = """
CREATE FUNCTION deadletters_redact_only() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF OLD.salt <> '' AND NEW.salt NOT IN ('', OLD.salt) AND NEW.first_digest <> ''
        AND OLD.first_digest IN ('', NEW.first_digest)
    THEN
        OLD.salt := NEW.salt;
        OLD.first_digest := NEW.first_digest;
        OLD.target := NEW.target;
        OLD.run_id := NEW.run_id;
        OLD.reason := NEW.reason;
        OLD.detail := NEW.detail;
        IF NEW::text = OLD::text THEN RETURN NEW; END IF;
    END IF;
    RAISE EXCEPTION 'The audit log is append-only.'
        USING ERRCODE = 'integrity_constraint_violation';
END $$;
CREATE TRIGGER redact_only BEFORE UPDATE ON deadletters_auditentry
    FOR EACH ROW EXECUTE FUNCTION deadletters_redact_only();
DROP TRIGGER append_only ON deadletters_auditentry;
CREATE TRIGGER append_only
    BEFORE UPDATE OF id, at, actor, via, action, hash OR DELETE OR TRUNCATE
    ON deadletters_auditentry FOR EACH STATEMENT EXECUTE FUNCTION deadletters_append_only();
"""
REFUSE_REDACTION = """
DROP FUNCTION deadletters_redact_only CASCADE;
DROP TRIGGER append_only ON deadletters_auditentry;
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON deadletters_auditentry
    FOR EACH STATEMENT EXECUTE FUNCTION deadletters_append_only();
"""


class Migration(migrations.Migration):
    dependencies = [
        ("deadletters", "0016_queues"),
    ]

    operations = [
        migrations.AddField(
            model_name="auditentry",
            name="first_digest",
            field=models.CharField(blank=True, db_default="", default="", max_length=64),
        ),
        migrations.AddField(
            model_name="auditentry",
            name="salt",
            field=models.CharField(blank=True, db_default="", default="", max_length=32),
        ),
        migrations.RunSQL(ALLOW_REDACTION, REFUSE_REDACTION),
    ]
