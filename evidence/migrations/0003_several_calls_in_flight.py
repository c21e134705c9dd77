"""A run may have several calls in flight, and the lane of a tool has no row among the providers."""

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("evidence", "0002_frozen_attempts")]

    operations = [
        migrations.RemoveConstraint(model_name="step", name="step_one_call"),
        migrations.AddIndex(
            model_name="step",
            index=models.Index(
                condition=models.Q(("status", "running")),
                fields=["provider"],
                name="step_in_flight",
            ),
        ),
        migrations.RunSQL(
            "DELETE FROM evidence_provider WHERE starts_with(name, 'tool ')", migrations.RunSQL.noop
        ),
    ]
