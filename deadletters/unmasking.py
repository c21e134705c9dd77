"""Puts the hidden values back into a payload that was edited with its secrets masked."""

from collections import defaultdict
from typing import Any, NamedTuple

from deadletters import masked_text
from evidence.errors import Invalid
from evidence.masking import MASK, mask
from evidence.values import dumps, same_json


class _Before(NamedTuple):
    """A part of the payload before the edit: as it is stored, and as the operator saw it."""

    original: Any
    shown: Any


def unmask(edited: Any, *, original: Any) -> Any:
    """`edited`, with the original's value wherever it still reads as it was shown.

    A mask that stands where no hidden value belongs is `Invalid`.
    """
    return _restore(edited, _Before(original, shown=mask(original)), place="payload")


def _restore(edited: Any, before: _Before | None, place: str) -> Any:
    """`before` is None for a part that has no counterpart in the original."""
    if before is not None and same_json(edited, before.shown):
        return before.original
    if isinstance(edited, dict):
        return _restore_object(edited, before, place)
    if isinstance(edited, list):
        return _restore_list(edited, before, place)
    if isinstance(edited, str) and MASK in edited:
        return _restore_text(edited, before, place)
    return edited


def _restore_text(edited: str, before: _Before | None, place: str) -> str:
    restored = None
    if before is not None and isinstance(before.original, str):
        restored = masked_text.restore(edited, original=before.original, shown=before.shown)
    if restored is None:
        raise Invalid(place, f"holds {MASK} where no hidden value belongs; type the whole value")
    return restored


def _restore_object(edited: dict[str, Any], before: _Before | None, place: str) -> dict[str, Any]:
    original_keys = _original_keys(before)
    restored = {}
    for key, value in edited.items():
        if before is not None and key in original_keys:
            restored_key = original_keys[key]
            value_before = _Before(before.original[restored_key], shown=before.shown[key])
        else:
            restored_key = _restore(key, before=None, place=place)
            value_before = None
        restored[restored_key] = _restore(value, value_before, place=f"{place}.{key}")
    return restored


def _original_keys(before: _Before | None) -> dict[str, str]:
    """Each key as it was shown, with the key that it stands for: keys are masked too."""
    if before is None or not isinstance(before.shown, dict):
        return {}
    if len(before.shown) != len(before.original):  # masking made two keys alike
        return {}
    return dict(zip(before.shown, before.original, strict=True))


def _restore_list(edited: list[Any], before: _Before | None, place: str) -> list[Any]:
    items_before = []
    if before is not None and isinstance(before.shown, list):
        for original, shown in zip(before.original, before.shown, strict=True):
            items_before.append(_Before(original, shown))
    restored = []
    counterparts = _counterparts(edited, items_before)
    for index, (item, item_before) in enumerate(zip(edited, counterparts, strict=True)):
        restored.append(_restore(item, item_before, place=f"{place}.{index}"))
    return restored


def _counterparts(edited: list[Any], items_before: list[_Before]) -> list[_Before | None]:
    """What each item of a list was, if that is certain. A secret must never reach a neighbour."""
    by_look = defaultdict(list)
    for before in items_before:
        by_look[dumps(before.shown)].append(before)
    unchanged = set()
    same_length = len(edited) == len(items_before)
    if same_length:
        pairs = enumerate(zip(edited, items_before, strict=True))
        unchanged = {index for index, (item, before) in pairs if same_json(item, before.shown)}
    one_is_edited = same_length and len(unchanged) == len(edited) - 1

    def counterpart(index: int) -> _Before | None:
        if index in unchanged:
            return items_before[index]
        lookalikes = by_look[dumps(edited[index])]
        if len(lookalikes) == 1:  # it has only moved
            return lookalikes[0]
        if one_is_edited and not lookalikes:
            return items_before[index]
        return None

    return [counterpart(index) for index in range(len(edited))]
