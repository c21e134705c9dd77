"""Alerts, reports and rollups say whose they are."""

import django.contrib.postgres.fields
from django.db import migrations, models

SOURCES = """
    UPDATE dashboard_rollup SET source = cause.source FROM deadletters_cause cause
    WHERE measure IN ('letters_in', 'letters_out', 'backlog')
        AND line = cause.id::text AND cause.source <> ''
"""


class Migration(migrations.Migration):
    dependencies = [
        ("deadletters", "0015_work_of_teams"),
        ("dashboard", "0007_alert_runbooks"),
    ]

    operations = [
        migrations.RemoveConstraint(
            model_name="alert",
            name="alert_one_open",
        ),
        migrations.RemoveConstraint(
            model_name="rollup",
            name="rollup_cell",
        ),
        migrations.AddField(
            model_name="alert",
            name="team",
            field=models.CharField(blank=True, db_default="", default="", max_length=128),
        ),
        migrations.AddField(
            model_name="delivery",
            name="team",
            field=models.CharField(blank=True, db_default="", default="", max_length=128),
        ),
        migrations.AddField(
            model_name="report",
            name="teams",
            field=django.contrib.postgres.fields.ArrayField(
                base_field=models.CharField(max_length=128),
                blank=True,
                db_default=[],
                default=list,
                size=None,
            ),
        ),
        migrations.AddField(
            model_name="rollup",
            name="source",
            field=models.CharField(blank=True, db_default="", default="", max_length=128),
        ),
        migrations.AddField(
            model_name="schedule",
            name="teams",
            field=django.contrib.postgres.fields.ArrayField(
                base_field=models.CharField(max_length=128),
                blank=True,
                db_default=[],
                default=list,
                size=None,
            ),
        ),
        migrations.AddConstraint(
            model_name="alert",
            constraint=models.UniqueConstraint(
                condition=models.Q(("closed_at", None)),
                fields=("key", "team"),
                name="alert_one_open",
            ),
        ),
        migrations.AddConstraint(
            model_name="rollup",
            constraint=models.UniqueConstraint(
                fields=("grain", "measure", "start", "workflow", "source", "provider", "line"),
                name="rollup_cell",
            ),
        ),
        migrations.RunSQL(SOURCES, migrations.RunSQL.noop),
    ]
