"""Replaces the English in stored reports' facts with codes.

`settled_as` needs no change: the label of each settled status, in lower case, is its code."""

from typing import Any

from django.db import migrations

ACTIONS = {
    "replayed": "letter.replay",
    "gave a verdict on": "letter.resolve",
    "cleared the doubt of": "letter.evidence",
    "compensated": "letter.compensate",
    "discarded": "letter.discard",
    "restored": "letter.restore",
}
SECTIONS = {
    "Top causes": "top",
    "New causes": "new",
    "Open doubt": "in_doubt",
    "The oldest letters": "oldest",
}


def to_codes(apps: Any, schema_editor: Any) -> None:
    _translate(apps, actions=ACTIONS, sections=SECTIONS)


def to_words(apps: Any, schema_editor: Any) -> None:
    _translate(apps, actions=_inverse(ACTIONS), sections=_inverse(SECTIONS))


def _inverse(table: dict[str, str]) -> dict[str, str]:
    return {code: words for words, code in table.items()}


def _translate(apps: Any, *, actions: dict[str, str], sections: dict[str, str]) -> None:
    for report in apps.get_model("dashboard", "Report").objects.iterator(chunk_size=200):
        facts = report.facts
        for act in facts.get("acts", []):
            act["did"] = actions.get(act["did"], act["did"])
        for part in facts.keys() & {"causes", "letters"}:
            facts[part] = {sections.get(name, name): rows for name, rows in facts[part].items()}
        report.save(update_fields=["facts"])


class Migration(migrations.Migration):
    dependencies = [("dashboard", "0002_broker")]

    operations = [migrations.RunPython(to_codes, to_words)]
