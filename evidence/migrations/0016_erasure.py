"""A run may be marked as erased, and only then may the words of its attempts change."""

from django.db import migrations, models

FROZEN = """
CREATE OR REPLACE FUNCTION evidence_attempt_frozen() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    %s
    OLD.reply := '';  -- retention may drop the provider's reply
    IF NEW::text = OLD::text THEN RETURN NEW; END IF;
    RAISE EXCEPTION 'An attempt that has ended is never rewritten.'
        USING ERRCODE = 'integrity_constraint_violation';
END $$;
"""
UNLESS_ERASED = """
    IF EXISTS (
        SELECT FROM evidence_step step JOIN evidence_run run ON run.id = step.run_id
        WHERE step.id = OLD.step_id AND run.erased <> ''
    ) THEN
        OLD.code := NEW.code;
        OLD.message := NEW.message;
        OLD.reply := NEW.reply;
        OLD.provider_message_id := NEW.provider_message_id;
        OLD.detail := NEW.detail;
        IF NEW::text = OLD::text THEN RETURN NEW; END IF;
    END IF;
"""


class Migration(migrations.Migration):
    dependencies = [
        ("evidence", "0015_run_metadata"),
    ]

    operations = [
        migrations.AddField(
            model_name="run",
            name="erased",
            field=models.CharField(
                blank=True,
                choices=[("whole", "Whole"), ("part", "Part")],
                db_default="",
                default="",
                max_length=5,
            ),
        ),
        migrations.RunSQL(FROZEN % UNLESS_ERASED, FROZEN % ""),
    ]
