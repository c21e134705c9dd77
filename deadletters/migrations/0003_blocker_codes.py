"""Batches store why they hold a letter back as a code and its facts, and no longer in words."""

from typing import Any

from django.db import migrations

import evidence.fields

CODES = {
    "by doubt": "doubt",
    "past the deadline": "expired",
    "without payloads": "emptied",
    "without a source": "no_source",
    "by an unfit payload": "unfit_payload",
    "partly undone": "partly_undone",
    "with nothing to undo": "nothing_to_undo",
    "as the trace is not known": "untraced",
    "as an effect would repeat": "would_repeat",
}


def blocker(words: str) -> dict[str, Any]:
    """The blocker that these words stood for."""
    if words.startswith("already "):
        return {"code": "wrong_status", "facts": {"status": words.removeprefix("already ")}}
    if words.startswith("claimed by "):
        return {"code": "claimed", "facts": {"claimant": words.removeprefix("claimed by ")}}
    return {"code": CODES[words], "facts": {}}


def words_to_codes(apps: Any, schema_editor: Any) -> None:
    """In each batch's totals, and in each item that is held back."""
    for batch in apps.get_model("deadletters", "Batch").objects.only("totals").iterator():
        held = batch.totals["held"]
        batch.totals["held"] = [blocker(words) | {"count": count} for words, count in held.items()]
        batch.save(update_fields=["totals"])
    items = apps.get_model("deadletters", "BatchItem").objects.filter(state="held")
    for words in list(items.values_list("refusal", flat=True).distinct()):
        items.filter(refusal=words).update(blocker=blocker(words), refusal="")


class Migration(migrations.Migration):
    dependencies = [("deadletters", "0002_append_only_audit")]

    operations = [
        migrations.RenameField("batchitem", old_name="note", new_name="refusal"),
        migrations.AddField("batchitem", "blocker", evidence.fields.ExactJSONField(null=True)),
        migrations.RunPython(words_to_codes),
    ]
