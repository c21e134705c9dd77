"""An operator edits a payload with its secrets masked; the secrets must come through unseen."""

import difflib
import json
from typing import Any

from deadletters.cases import Case, ReportedCase
from deadletters.plans import Options, Plan, editable_step
from evidence.catalog import catalog
from evidence.errors import Invalid
from evidence.masking import MASK, mask
from evidence.receipts import Rejected
from evidence.values import dumps, storable_text

_ABSENT = object()


def checked(case: Case, options: Options) -> Options:
    """`options` with the edited payload unmasked and validated, or without it if it is no edit."""
    step = editable_step(case)
    if options.payload is None or step is None:
        return options
    payload = _unmask(options.payload, step.payload, mask(step.payload), "payload")
    if _same(payload, step.payload):
        return options.model_copy(update={"payload": None})
    if isinstance(case, ReportedCase):  # its plan asks the source
        return options.model_copy(update={"payload": payload})
    try:
        payload = catalog().action(case.run.workflow, step.tool, payload)[1]
    except Rejected as error:
        raise Invalid("payload", mask([str(error), step.payload, payload])[0]) from None
    return options.model_copy(update={"payload": None if _same(payload, step.payload) else payload})


def pretty(value: Any) -> str:
    return storable_text(json.dumps(value, indent=2, ensure_ascii=False))


def diff_of(plan: Plan) -> list[str]:
    """The lines that a plan's edit changes, masked, each after a -, a + or a space."""
    step = editable_step(plan.case)
    if plan.options.payload is None or step is None:
        return []
    old, new = (pretty(value).splitlines() for value in mask([step.payload, plan.options.payload]))
    lines = list(difflib.unified_diff(old, new, lineterm="", n=2))[2:]
    return [line for line in lines if not line.startswith("@@")] or ["+ (a masked value)"]


def _unmask(edited: Any, original: Any, shown: Any, place: str) -> Any:
    """Wherever `edited` still reads as it was `shown`, put back the `original`."""
    if shown is not _ABSENT and _same(edited, shown):
        return original
    if isinstance(edited, dict):
        same_shape = isinstance(shown, dict) and len(shown) == len(original)
        keys = dict(zip(shown, original, strict=True)) if same_shape else {}
        restored = {}
        for key, part in edited.items():
            if key in keys:
                restored[keys[key]] = _unmask(
                    part, original[keys[key]], shown[key], f"{place}.{key}"
                )
            else:
                new_key = _unmask(key, _ABSENT, _ABSENT, place)
                restored[new_key] = _unmask(part, _ABSENT, _ABSENT, f"{place}.{key}")
        return restored
    if isinstance(edited, list):
        pairs = list(zip(original, shown, strict=True)) if isinstance(shown, list) else []
        return [
            _unmask(part, *_counterpart(at, edited, pairs), f"{place}.{at}")
            for at, part in enumerate(edited)
        ]
    if isinstance(edited, str) and MASK in edited:
        raise Invalid(place, f"holds {MASK} where no hidden value belongs; type the whole value")
    return edited


def _counterpart(at: int, edited: list[Any], pairs: list[tuple[Any, Any]]) -> tuple[Any, Any]:
    """The original of a list's item. A secret must never end up on a neighbour."""
    in_place = len(edited) == len(pairs)
    if in_place and _same(edited[at], pairs[at][1]):
        return pairs[at]
    moved = [pair for pair in pairs if _same(edited[at], pair[1])]
    if moved:
        return moved[0] if len(moved) == 1 else (_ABSENT, _ABSENT)
    changed = sum(not _same(part, pair[1]) for part, pair in zip(edited, pairs, strict=False))
    return pairs[at] if in_place and changed == 1 else (_ABSENT, _ABSENT)


def _same(one: Any, other: Any) -> bool:
    return one == other and dumps(one) == dumps(other)  # to Python, 1 == 1.0 == True
