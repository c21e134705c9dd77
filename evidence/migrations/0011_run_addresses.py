"""Runs are found by the addresses in their input, and by their subject in any letter case."""

from typing import Any

import django.contrib.postgres.fields
import django.contrib.postgres.indexes
from django.db import migrations, models
from django.db.models.functions import Cast, Lower

from evidence.steps import addresses_in

CHUNK = 200  # an input may have a megabyte


def note_addresses(apps: Any, schema_editor: Any) -> None:
    runs = apps.get_model("evidence", "Run").objects.order_by("pk")
    written = runs.alias(text=Cast("input", models.TextField())).filter(text__contains="@")
    last = 0
    while chunk := list(written.filter(pk__gt=last).values_list("pk", "input")[:CHUNK]):
        last = chunk[-1][0]
        with schema_editor.connection.cursor() as cursor:
            cursor.executemany(
                "UPDATE evidence_run SET addresses = %s WHERE id = %s",
                [(addresses_in(given), pk) for pk, given in chunk],
            )


class Migration(migrations.Migration):
    dependencies = [
        ("evidence", "0010_approvals_and_waits"),
    ]

    operations = [
        migrations.AddField(
            model_name="run",
            name="addresses",
            field=django.contrib.postgres.fields.ArrayField(
                base_field=models.TextField(), db_default=[], default=list
            ),
        ),
        migrations.RunPython(note_addresses, migrations.RunPython.noop),
        migrations.AddIndex(
            model_name="run",
            index=django.contrib.postgres.indexes.GinIndex(
                condition=models.Q(("addresses", []), _negated=True),
                fields=["addresses"],
                name="run_addresses",
            ),
        ),
        migrations.RemoveIndex(model_name="run", name="run_subject"),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(Lower("subject"), name="run_subject"),
        ),
    ]
