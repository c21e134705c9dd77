"""Works out what a row says once a person is gone from it. Nothing here writes."""

import re
import secrets
from collections.abc import Callable
from enum import Enum, auto
from functools import partial
from typing import Any

from django.contrib.postgres.fields import ArrayField

from dashboard.erasure.columns import Table
from dashboard.erasure.person import Person
from deadletters.batches import totals
from evidence.values import ERASED, digest

_STAND_IN = "erased~"
_ID_IN_TEXT = re.compile(r"[\w@+~-]+(?:\.[\w@+~-]+)*")
_PLAIN_KEY = re.compile(r"[a-z_]+")


class Whose(Enum):
    """Whose run a row is in, which decides how little it takes for an id to mean the person."""

    THEIRS = auto()
    OTHERS = auto()
    NAMESAKES = auto()  # such as mary-ann@example.com's, whose ids only seem to hold ann@…


class Rewriter:
    """One erasure's changes to text."""

    def __init__(self, person: Person) -> None:
        self.person = person
        self.renamed: dict[str, str] = {}  # runs' new names, for the shared rows that quote them
        self._salt = secrets.token_hex(16)  # never stored, so no guess leads to a stand-in

    def changes(
        self, table: Table, row: dict[str, Any], whose: Whose, *, whole: bool
    ) -> dict[str, Any]:
        """The new values of the columns that change. A `whole` row loses all of its content."""
        as_id = partial(self.as_id, whose=whose)
        as_text = self.person.removed_from if table.run else self.as_shared_text
        changes = {}
        for column in table.erased:
            old = new = row[column]
            field = table.model._meta.get_field(column)
            if whole and column in table.content.split():
                new = _each_string(self._emptied(table, column, old), as_id, as_text)
            elif column in table.ids.split():
                new = _each_string(old, as_id, as_text)
            elif isinstance(field, ArrayField):
                new = old and [item for item in old if as_text(item) == item]
            elif column == "effect_trace":  # its names must stay those of the steps
                new = _each_string(old, as_id, as_text)
            else:
                new = _each_string(old, as_text, as_text)
            if isinstance(new, str):
                new = new[: getattr(field, "max_length", None)]
            if new != old:
                changes[column] = new
        return changes

    def as_id(self, name: str, whose: Whose) -> str:
        """The id, or a stand-in if it holds the person."""
        if name in self.renamed:
            return self.renamed[name]
        if name == ERASED or name.startswith(_STAND_IN):
            return name
        holds_them = self.person.removed_from(name) != name
        if whose != Whose.NAMESAKES:
            holds_them |= self.person.is_in_id(name)
        if whose == Whose.THEIRS:
            holds_them |= self.person.is_in_own_id(name)
        return self._stand_in(name) if holds_them else name

    def note_renamed(self, name: str, whose: Whose) -> None:
        """Note a run's new name. A bare number or word in a text need not be that run."""
        new = self.as_id(name, whose)
        if new != name and not (name.isdigit() or name.isalpha()):
            self.renamed[name] = new

    def as_shared_text(self, text: str) -> str:
        """Without the person, and with the new names of the runs that it quotes."""
        if text in self.renamed:
            return self.renamed[text]
        if self.quotes_a_run(text):
            text = _ID_IN_TEXT.sub(lambda found: self.renamed.get(found[0], found[0]), text)
        return self.person.removed_from(text)

    def quotes_a_run(self, text: str) -> bool:
        """Whether the text has the old name of a run that gets a new one."""
        return bool(self.renamed) and not self.renamed.keys().isdisjoint(_ID_IN_TEXT.findall(text))

    def _stand_in(self, name: str) -> str:
        if name.startswith(_STAND_IN):
            return name
        return _STAND_IN + digest([self._salt, name])[:16]

    def _emptied(self, table: Table, column: str, value: Any) -> Any:
        """Nothing of the content, but for what the account of an effect is worked out from."""
        if value is None:
            return None
        match column:
            case "subject":
                return ""
            case "addresses" | "metadata_pairs":
                return []
            case "detail":
                return self._bare_detail(value)
            case "effect_trace":
                details = [self._bare_effect(effect) for effect in value.get("details", [])]
                return value | {"details": details} if details else value
            case "blocker":
                return totals.without_problem(value, ERASED)
            case "totals":
                return totals.without_problems(value, ERASED)
            case "options":
                return {} if value.get("payload") is not None else value
        if table.model._meta.get_field(column).null:  # JSON
            return None
        return value and ERASED

    def _bare_detail(self, detail: Any) -> dict[str, Any] | None:
        """An attempt's figures, and how many recipients were refused."""
        if not isinstance(detail, dict):
            return None
        bare = {name: value for name, value in detail.items() if isinstance(value, int | float)}
        answers = detail.get("recipients")
        if not isinstance(answers, dict):
            return bare or None
        nameless = {
            self._stand_in(address): answer if answer == "accepted" else ERASED
            for address, answer in answers.items()
        }
        return bare | {"recipients": nameless}

    def _bare_effect(self, effect: dict[str, Any]) -> dict[str, Any]:
        """What a record said of an effect, without whom it went to."""
        bare = dict(effect)
        bare.pop("addresses", None)
        for name in effect.keys() & {"recipients", "delivered", "delayed"}:
            bare[name] = [self._stand_in(address) for address in effect[name]]
        if lost := effect.get("notDelivered"):
            bare["notDelivered"] = {self._stand_in(address): ERASED for address in lost}
        return bare


def _each_string(value: Any, change: Callable[[str], str], change_key: Callable[[str], str]) -> Any:
    """A JSON value with its strings changed, and a number too if it is the person's."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, list):
        return [_each_string(item, change, change_key) for item in value]
    if isinstance(value, dict):
        changed = {}
        for key, item in value.items():
            new_key = key if _PLAIN_KEY.fullmatch(key) else change_key(key)
            while new_key != key and (new_key in changed or new_key in value):
                new_key += "'"
            changed[new_key] = _each_string(item, change, change_key)
        return changed
    if isinstance(value, int) and change_key(str(value)) != str(value):
        return ERASED
    return value
