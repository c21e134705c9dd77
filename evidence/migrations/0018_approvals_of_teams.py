from django.db import migrations, models

FROM_THEIR_RUNS = """
    UPDATE evidence_approval approval SET workflow = run.workflow, source = run.source
    FROM evidence_step step JOIN evidence_run run ON run.id = step.run_id
    WHERE step.id = approval.step_id
"""


class Migration(migrations.Migration):
    dependencies = [("evidence", "0017_counts_from_indexes")]

    operations = [
        migrations.AddField("approval", "workflow", models.CharField(blank=True, max_length=128)),
        migrations.AddField("approval", "source", models.CharField(blank=True, max_length=128)),
        migrations.RunSQL(FROM_THEIR_RUNS, migrations.RunSQL.noop),
    ]
