"""A step's id is often a model's call id, of any shape. Its key must be short and unambiguous."""

import re

from evidence.values import digest

LONGEST_GIVEN = 8192  # some gateways carry a model's signature in the id
UNDO = ":undo"  # ends the id of a step that undoes another

_LONGEST_STORED = 100
_FIT_FOR_A_KEY = re.compile(r"[A-Za-z0-9_.()-]{1,64}")  # the ids of Nixie's own steps have brackets


def stored(given: str) -> str:
    """The id as it was given, unless that is too long or could be taken for an undo's."""
    if given.endswith(UNDO):
        return _hashed(given)
    return shortened(given)


def shortened(given: str) -> str:
    """The id as it was given, unless that is too long."""
    if len(given) > _LONGEST_STORED:
        return _hashed(given)
    return given


def in_key(step_id: str) -> str:
    """The id as a key has it, where a colon parts it from the run and the generation."""
    if _FIT_FOR_A_KEY.fullmatch(step_id):
        return step_id
    return _hashed(step_id)


def _hashed(step_id: str) -> str:
    """An id with a tilde is itself hashed for its key, so no two ids share a key."""
    readable = re.sub(r"[^A-Za-z0-9_.-]", "_", step_id[:40])
    return f"{readable}~{digest(step_id)[:20]}"
