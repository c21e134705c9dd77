import django.contrib.postgres.fields
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("evidence", "0004_guarded_runs"),
    ]

    operations = [
        migrations.AddField(
            model_name="heartbeat",
            name="tools",
            field=django.contrib.postgres.fields.ArrayField(
                base_field=models.TextField(), null=True, size=None
            ),
        ),
        migrations.AddField(
            model_name="heartbeat",
            name="workflows",
            field=django.contrib.postgres.fields.ArrayField(
                base_field=models.TextField(), null=True, size=None
            ),
        ),
        # Processes that died long ago were never replaced on record. Live ones sign on again.
        migrations.RunSQL("DELETE FROM evidence_heartbeat", migrations.RunSQL.noop),
    ]
