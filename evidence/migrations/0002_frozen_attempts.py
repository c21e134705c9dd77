from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("evidence", "0001_initial")]

    operations = [
        migrations.RunSQL(
            """
            CREATE FUNCTION evidence_attempt_frozen() RETURNS trigger LANGUAGE plpgsql AS $$
            BEGIN
                OLD.reply := '';  -- retention may drop the provider's reply, and nothing else
                IF NEW::text = OLD::text THEN RETURN NEW; END IF;
                RAISE EXCEPTION 'An attempt that has ended is never rewritten.'
                    USING ERRCODE = 'integrity_constraint_violation';
            END $$;
            CREATE TRIGGER frozen BEFORE UPDATE ON evidence_attempt FOR EACH ROW
                WHEN (OLD.ended_at IS NOT NULL) EXECUTE FUNCTION evidence_attempt_frozen();
            """,
            "DROP FUNCTION evidence_attempt_frozen CASCADE",
        ),
    ]
