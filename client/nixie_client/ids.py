"""How steps are named, so that a resumed run arrives at the same id for the same call."""

import hashlib
import json
import re
import threading
from collections import defaultdict
from typing import Any

from nixie_client.errors import NixieError

LONGEST_ID = 64
LONGEST_RUN_ID = 128
DIGEST_LENGTH = 10
_VALID = re.compile("[A-Za-z0-9][A-Za-z0-9_.-]*")
_INVALID_CHARACTERS = re.compile("[^A-Za-z0-9_.-]+")


def digest(value: Any) -> str:
    """A SHA-256 in hex that does not depend on the order of keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def made_id(name: str, identity: Any) -> str:
    """The start of `name`, for people, and a digest of `identity`."""
    plain = _INVALID_CHARACTERS.sub("_", name).lstrip("_.-") or "step"
    return f"{plain[: LONGEST_ID - DIGEST_LENGTH - 1]}-{digest(identity)[:DIGEST_LENGTH]}"


def valid_id(text: str, longest: int = LONGEST_ID) -> str:
    """`text` itself if Nixie takes it as an id, and otherwise an id that stands for it."""
    if not isinstance(text, str) or not text:
        raise ValueError(f"An id is text that is not empty, and {text!r} is not.")
    if len(text) <= longest and _VALID.fullmatch(text):
        return text
    return made_id(text, text)


def require_run_id(run_id: str) -> None:
    """Refuse what Nixie would. It is never mended, as people look a run up by its id."""
    if not isinstance(run_id, str) or len(run_id) > LONGEST_RUN_ID or not _VALID.fullmatch(run_id):
        raise NixieError(
            f"{run_id!r:.150} is no run id. That is text of up to {LONGEST_RUN_ID} ASCII letters, "
            "digits, `_`, `-` and `.`, which starts with a letter or digit."
        )


class Occurrences:
    """Numbers the calls that are alike."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._next: dict[str, int] = defaultdict(int)
        self._returned: dict[str, list[int]] = defaultdict(list)

    def take(self, likeness: str) -> int:
        """The lowest number that no such call has."""
        with self._lock:
            if returned := self._returned.get(likeness):
                returned.sort()
                return returned.pop(0)
            number = self._next[likeness]
            self._next[likeness] += 1
            return number

    def give_back(self, likeness: str, number: int) -> None:
        """The call was not made, so the next one like it is the same step."""
        with self._lock:
            self._returned[likeness].append(number)
