"""A batch may settle doubt, and keeps the verdicts for each of its letters."""

from django.db import migrations, models

import evidence.fields


class Migration(migrations.Migration):
    dependencies = [
        ("deadletters", "0007_rule_trials"),
    ]

    operations = [
        migrations.AddField(
            model_name="batchitem",
            name="verdicts",
            field=evidence.fields.ExactJSONField(null=True),
        ),
        migrations.AlterField(
            model_name="batch",
            name="action",
            field=models.CharField(
                choices=[
                    ("replay", "Replay"),
                    ("compensate", "Compensate"),
                    ("discard", "Discard"),
                    ("resolve", "Resolve"),
                ],
                max_length=20,
            ),
        ),
    ]
