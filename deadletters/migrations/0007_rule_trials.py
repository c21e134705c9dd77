"""A rule's trials are counted apart from the replays that its cap limits."""

from django.db import migrations, models

GIVE_THE_TRIALS_BACK = """
    UPDATE deadletters_batch SET trial = true
    WHERE rule_id IS NOT NULL AND scope = 'one letter, to test its provider';

    UPDATE deadletters_letter letter
    SET rule_trials = tried.count, rule_replays = greatest(rule_replays - tried.count, 0)
    FROM (
        SELECT earlier.run_id, count(*)
        FROM deadletters_batch batch
        JOIN deadletters_batchitem item ON item.batch_id = batch.id AND item.wave > 0
        JOIN deadletters_letter earlier ON earlier.id = item.letter_id
        WHERE batch.trial GROUP BY earlier.run_id
    ) tried
    WHERE letter.run_id = tried.run_id
        AND NOT EXISTS (SELECT FROM deadletters_letter later WHERE later.previous_id = letter.id)
"""


class Migration(migrations.Migration):
    dependencies = [
        ("deadletters", "0006_guarded_runs"),
    ]

    operations = [
        migrations.RemoveField(
            model_name="cause",
            name="alerted",
        ),
        migrations.AddField(
            model_name="batch",
            name="trial",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddField(
            model_name="letter",
            name="rule_trials",
            field=models.PositiveIntegerField(db_default=0, default=0),
        ),
        migrations.RunSQL(GIVE_THE_TRIALS_BACK, migrations.RunSQL.noop),
    ]
