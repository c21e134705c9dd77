from django.db import migrations, models

# See deadletters/tallies.py. The triggers come before the first count: making them locks out
# writers, so that no letter is missed or counted twice.
TALLIES = """
    CREATE TABLE deadletters_tally (
        id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
        cause_id bigint NOT NULL,
        letters integer NOT NULL,
        effects integer NOT NULL,
        doubt integer NOT NULL
    );
    CREATE INDEX tally_cause ON deadletters_tally (cause_id);

    CREATE FUNCTION deadletters_keep_tallies() RETURNS trigger LANGUAGE plpgsql
    SET enable_seqscan = off AS $$  -- its plan outlasts the time when the table was small
    DECLARE
        changes deadletters_tally[] := '{}';
    BEGIN
        IF TG_OP = 'TRUNCATE' THEN
            DELETE FROM deadletters_tally;
        END IF;
        IF TG_OP IN ('INSERT', 'UPDATE') THEN
            changes := ARRAY(
                SELECT (0, cause_id, 1, (effects > 0)::int, doubt::int)::deadletters_tally
                FROM new_letters WHERE status = 'pending_review'
            );
        END IF;
        IF TG_OP IN ('UPDATE', 'DELETE') THEN
            changes := changes || ARRAY(
                SELECT (0, cause_id, -1, -(effects > 0)::int, -doubt::int)::deadletters_tally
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
        INSERT INTO deadletters_tally (cause_id, letters, effects, doubt)
        SELECT cause_id, sum(letters), sum(effects), sum(doubt)
        FROM (SELECT * FROM folded UNION ALL SELECT * FROM unnest(changes)) parts
        GROUP BY cause_id HAVING (sum(letters), sum(effects), sum(doubt)) <> (0, 0, 0);
        RETURN NULL;
    END $$;

    CREATE TRIGGER tally_inserts AFTER INSERT ON deadletters_letter
        REFERENCING NEW TABLE AS new_letters EXECUTE FUNCTION deadletters_keep_tallies();
    CREATE TRIGGER tally_updates AFTER UPDATE ON deadletters_letter
        REFERENCING OLD TABLE AS old_letters NEW TABLE AS new_letters
        EXECUTE FUNCTION deadletters_keep_tallies();
    CREATE TRIGGER tally_deletes AFTER DELETE ON deadletters_letter
        REFERENCING OLD TABLE AS old_letters EXECUTE FUNCTION deadletters_keep_tallies();
    CREATE TRIGGER tally_truncates AFTER TRUNCATE ON deadletters_letter
        EXECUTE FUNCTION deadletters_keep_tallies();

    INSERT INTO deadletters_tally (cause_id, letters, effects, doubt)
    SELECT cause_id, count(*), count(*) FILTER (WHERE effects > 0), count(*) FILTER (WHERE doubt)
    FROM deadletters_letter WHERE status = 'pending_review' GROUP BY cause_id;
"""

# An index can count only the rows that a vacuum has seen. By default, none would come until an
# outage had added a fifth to the table.
EARLY_VACUUM = """
    ALTER TABLE deadletters_letter SET (
        autovacuum_vacuum_insert_scale_factor = 0.01, autovacuum_analyze_scale_factor = 0.02
    )
"""


class Migration(migrations.Migration):
    dependencies = [("deadletters", "0020_letters_counted_by_team")]

    operations = [
        migrations.RunSQL(
            TALLIES, "DROP FUNCTION deadletters_keep_tallies CASCADE; DROP TABLE deadletters_tally"
        ),
        migrations.RunSQL(EARLY_VACUUM, migrations.RunSQL.noop),
        migrations.AddIndex(
            model_name="letter",
            index=models.Index(
                condition=models.Q(("compensation_error", ""), _negated=True),
                fields=["status"],
                name="letter_undo_failed",
            ),
        ),
    ]
