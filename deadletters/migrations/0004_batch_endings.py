"""A batch stores how it ended, and a letter that was resent is no longer in doubt."""

from typing import Any

from django.db import migrations, models
from django.db.models import Exists, OuterRef, Q, Value
from django.db.models.functions import Concat


def fill_in_batches(apps: Any, schema_editor: Any) -> None:
    """From each batch's items and audit entries."""
    batches = apps.get_model("deadletters", "Batch").objects
    items = apps.get_model("deadletters", "BatchItem").objects.filter(batch=OuterRef("pk"))
    batches.filter(scope__regex=r"^letter \d+$").update(single=True)

    done = batches.filter(status="done")
    taken_up = items.exclude(state__in=["held", "skipped"])
    done.filter(~Exists(taken_up)).update(ending="all_skipped")
    done.filter(Exists(items.filter(state="failed"))).update(ending="failures")
    done.filter(Exists(items.filter(state="doubt"))).update(ending="doubt")

    own_stop = apps.get_model("deadletters", "AuditEntry").objects.filter(
        action="batch.stop",
        target=Concat(Value("batch "), OuterRef("pk"), output_field=models.TextField()),
        actor=OuterRef("owner"),
    )
    never_started = batches.filter(status="stopped", started_at=None)
    never_started.update(ending="declined")
    never_started.filter(Exists(own_stop)).update(ending="withdrawn")


def clear_resent_doubt(apps: Any, schema_editor: Any) -> None:
    """The doubt went with the run: it is settled, or on the run's next letter."""
    in_doubt = apps.get_model("evidence", "Step").objects.filter(run=OuterRef("run"), doubt=True)
    resent = apps.get_model("deadletters", "Letter").objects.filter(status="replayed", doubt=True)
    resent.filter(~Exists(in_doubt) | Q(next__isnull=False)).update(doubt=False)


class Migration(migrations.Migration):
    dependencies = [("deadletters", "0003_blocker_codes")]

    operations = [
        migrations.AddField(
            "batch",
            "ending",
            models.CharField(
                blank=True,
                choices=[
                    ("declined", "Declined"),
                    ("withdrawn", "Withdrawn"),
                    ("failures", "Ended with failures"),
                    ("doubt", "Ended with doubt"),
                    ("all_skipped", "Nothing done"),
                ],
                db_default="",
                default="",
                max_length=20,
            ),
        ),
        migrations.AddField(
            "batch", "single", models.BooleanField(db_default=False, default=False)
        ),
        migrations.RunPython(fill_in_batches),
        migrations.RunPython(clear_resent_doubt),
    ]
