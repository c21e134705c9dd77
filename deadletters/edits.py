"""An operator edits a payload with its secrets masked; the secrets must come through unseen."""

import difflib
import json
from collections.abc import Callable
from os.path import commonprefix
from typing import Any

from deadletters.kinds import StoppedRun
from deadletters.plans import Options
from deadletters.unmasking import unmask
from evidence.errors import Invalid
from evidence.masking import mask
from evidence.models import Step
from evidence.receipts import Rejected
from evidence.values import same_json, storable_text

CONTEXT = 300  # characters that a diff shows on each side of a change in a large payload


def checked(stopped: StoppedRun, options: Options) -> Options:
    """`options` with the edited payload unmasked and validated, or without it if it is no edit."""
    step = stopped.editable_step()
    if not options.edits or step is None:
        return options
    payload = changed_payload(step, options.payload, stopped.validated_edit)
    return options.model_copy(update={"payload": payload})


def changed_payload(step: Step, typed: Any, validated: Callable[[Step, Any], Any]) -> Any:
    """What a person typed, unmasked and validated. None if it is the step's own payload."""
    payload = unmask(typed, original=step.payload)
    if not same_json(payload, step.payload):
        try:
            payload = validated(step, payload)
        except Rejected as error:
            problem, *_ = mask([str(error), step.payload, payload])  # it may quote their secrets
            raise Invalid("payload", problem) from None
    if same_json(payload, step.payload):
        return None
    return payload


def pretty(value: Any) -> str:
    """JSON as a person reads and edits it."""
    return storable_text(json.dumps(value, indent=2, ensure_ascii=False))


def diff_of(stopped: StoppedRun, options: Options) -> list[str]:
    """The lines that an edit changes."""
    step = stopped.editable_step()
    if not options.edits or step is None:
        return []
    return diff(step.payload, options.payload)


def diff(stored: Any, changed: Any) -> list[str]:
    """The lines in which two payloads differ, masked, each after a -, a + or a space."""
    old, new = mask([stored, changed])
    before, after = _around_the_change(pretty(old), pretty(new))
    lines = difflib.unified_diff(before.splitlines(), after.splitlines(), lineterm="", n=2)
    without_header = list(lines)[2:]
    changes = [line for line in without_header if not line.startswith("@@")]
    return changes or ["+ (a masked value)"]


def _around_the_change(old: str, new: str) -> tuple[str, str]:
    """Without a long start and end that they share, in which the change would be lost."""
    start = _shared_start(old, new) - CONTEXT
    if start > CONTEXT:
        old = "…" + old[start:]
        new = "…" + new[start:]
    end = _shared_start(old[::-1], new[::-1]) - CONTEXT
    if end > CONTEXT:
        old = old[:-end] + "…"
        new = new[:-end] + "…"
    return old, new


def _shared_start(old: str, new: str) -> int:
    return len(commonprefix([old, new]))  # noqa: RUF071, as these are texts and no paths
