"""Causes, batches, rules and audit entries say whose they are."""

from typing import Any

import django.contrib.postgres.fields
from django.db import migrations, models

import evidence.fields
from evidence.values import digest

# A cause whose letters came from several sources keeps none, and is found by its workflow alone.
SOURCES = """
    SELECT cause_id, min(run.source) FROM deadletters_letter letter
    JOIN evidence_run run ON run.id = letter.run_id
    GROUP BY cause_id HAVING min(run.source) = max(run.source) AND min(run.source) <> ''
"""
WORK = """
    UPDATE deadletters_batch batch SET work = (
        SELECT json_agg(its) FROM (
            SELECT DISTINCT run.workflow, run.source FROM deadletters_batchitem item
            JOIN deadletters_letter letter ON letter.id = item.letter_id
            JOIN evidence_run run ON run.id = letter.run_id
            WHERE item.batch_id = batch.id
        ) its
    )
"""


def give_causes_their_sources(apps: Any, schema_editor: Any) -> None:
    """With the fingerprint that their next letter will have."""
    causes = apps.get_model("deadletters", "Cause").objects
    with schema_editor.connection.cursor() as cursor:
        cursor.execute(SOURCES)
        sources = dict(cursor.fetchall())
    changed = list(causes.filter(pk__in=sources).only("fingerprint"))
    for cause in changed:
        cause.source = sources[cause.pk]
        cause.fingerprint = digest([cause.fingerprint, cause.source])
    causes.bulk_update(changed, ["source", "fingerprint"], batch_size=500)


class Migration(migrations.Migration):
    dependencies = [
        ("deadletters", "0014_cause_owner_and_ticket"),
    ]

    operations = [
        migrations.AddField(
            model_name="auditentry",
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
            model_name="batch",
            name="work",
            field=evidence.fields.ExactJSONField(null=True),
        ),
        migrations.AddField(
            model_name="cause",
            name="source",
            field=models.CharField(blank=True, db_default="", default="", max_length=128),
        ),
        migrations.AddField(
            model_name="rule",
            name="teams",
            field=django.contrib.postgres.fields.ArrayField(
                base_field=models.CharField(max_length=128),
                blank=True,
                db_default=[],
                default=list,
                size=None,
            ),
        ),
        migrations.RunPython(give_causes_their_sources, migrations.RunPython.noop),
        migrations.RunSQL(WORK, migrations.RunSQL.noop),
    ]
