from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("deadletters", "0005_letter_effect_trace"),
    ]

    operations = [
        migrations.AlterField(
            model_name="cause",
            name="reason",
            field=models.CharField(
                choices=[
                    ("exhausted", "Retries used up"),
                    ("rejected", "Refused by the provider"),
                    ("invalid_action", "Invalid action"),
                    ("invalid_output", "Invalid output"),
                    ("circuit_open", "Provider is down"),
                    ("unknown_outcome", "Outcome unknown"),
                    ("crashed", "Worker crashed"),
                    ("expired", "Deadline passed"),
                    ("workflow_error", "Workflow error"),
                    ("workflow_changed", "Workflow changed"),
                    ("abandoned", "Abandoned by its agent"),
                    ("reported", "Reported failure"),
                    ("diverged", "Asked again, differently"),
                ],
                max_length=32,
            ),
        ),
        migrations.AlterField(
            model_name="letter",
            name="reason",
            field=models.CharField(
                choices=[
                    ("exhausted", "Retries used up"),
                    ("rejected", "Refused by the provider"),
                    ("invalid_action", "Invalid action"),
                    ("invalid_output", "Invalid output"),
                    ("circuit_open", "Provider is down"),
                    ("unknown_outcome", "Outcome unknown"),
                    ("crashed", "Worker crashed"),
                    ("expired", "Deadline passed"),
                    ("workflow_error", "Workflow error"),
                    ("workflow_changed", "Workflow changed"),
                    ("abandoned", "Abandoned by its agent"),
                    ("reported", "Reported failure"),
                    ("diverged", "Asked again, differently"),
                ],
                max_length=32,
            ),
        ),
        migrations.AlterField(
            model_name="rule",
            name="reason",
            field=models.CharField(
                blank=True,
                choices=[
                    ("exhausted", "Retries used up"),
                    ("rejected", "Refused by the provider"),
                    ("invalid_action", "Invalid action"),
                    ("invalid_output", "Invalid output"),
                    ("circuit_open", "Provider is down"),
                    ("unknown_outcome", "Outcome unknown"),
                    ("crashed", "Worker crashed"),
                    ("expired", "Deadline passed"),
                    ("workflow_error", "Workflow error"),
                    ("workflow_changed", "Workflow changed"),
                    ("abandoned", "Abandoned by its agent"),
                    ("reported", "Reported failure"),
                    ("diverged", "Asked again, differently"),
                ],
                max_length=32,
            ),
        ),
    ]
