"""Puts hidden values back into a text that was edited around them, such as a mail with a link.

A mask is known by its setting: the name before it, and the hosts that its word names. So a link's
path may be corrected, but its token never follows it to another host.
"""

import re
from collections import defaultdict
from typing import NamedTuple

from evidence.masking import MASK, mask_text

MOST_MASKS = 1000  # in one text
_REACH = 2000  # characters on each side of a mask that may belong to its word
_HOST = re.compile(r"://[^/?#\"'<>]*")
_LAST_NAME = re.compile(r"[\w-]*\W{0,4}\Z")


class _Mask(NamedTuple):
    start: int
    word: str  # the text around it, as far as the nearest white space
    setting: tuple[str, ...]


def restore(edited: str, *, original: str, shown: str) -> str | None:
    """`edited` with the hidden value for each mask, or None unless each is certain."""
    if max(edited.count(MASK), shown.count(MASK)) > MOST_MASKS:
        return None
    hidden = _hidden_values(original, shown)
    if not hidden:
        return None
    before = _by_setting(shown)
    value_of = dict(zip(_masks(shown), hidden, strict=True))
    values = {}
    for setting, masks in _by_setting(edited).items():
        lookalikes = before[setting]
        in_order = _stretch(edited, masks) == _stretch(shown, lookalikes)
        for place, mask in enumerate(masks):
            candidates = [old for old in lookalikes if old.word == mask.word] or lookalikes
            if in_order and lookalikes[place] in candidates:
                candidates = [lookalikes[place]]
            possible = {value_of[old] for old in candidates}
            if len(possible) != 1:
                return None
            values[mask.start] = possible.pop()
    restored = re.sub(re.escape(MASK), lambda match: values[match.start()], edited)
    if mask_text(restored).count(MASK) < len(values):  # a page would show one of them
        return None
    return restored


def _hidden_values(original: str, shown: str) -> list[str] | None:
    """What each mask stands for, if reading from either end gives the same."""
    forwards = _gaps(original, shown.split(MASK))
    backwards = _gaps(original[::-1], shown[::-1].split(MASK[::-1]))
    if forwards != [value[::-1] for value in reversed(backwards)]:
        return None
    return forwards


def _gaps(text: str, pieces: list[str]) -> list[str]:
    """What `text` has between these pieces of it."""
    if len(pieces) < 2:
        return []
    gaps = []
    position = len(pieces[0])
    for piece in pieces[1:-1]:
        found = text.find(piece, position + 1)
        gaps.append(text[position:found])
        position = found + len(piece)
    return [*gaps, text[position : len(text) - len(pieces[-1])]]


def _masks(text: str) -> list[_Mask]:
    masks = []
    for match in re.finditer(re.escape(MASK), text):
        left = text[max(match.start() - _REACH, 0) : match.start()]
        right = text[match.start() : match.end() + _REACH]
        word = re.split(r"\s", left)[-1] + re.split(r"\s", right)[0]
        name = _LAST_NAME.findall(left[-60:])[0]
        masks.append(_Mask(match.start(), word, setting=(name, *_HOST.findall(word))))
    return masks


def _by_setting(text: str) -> defaultdict[tuple[str, ...], list[_Mask]]:
    by_setting = defaultdict(list)
    for mask in _masks(text):
        by_setting[mask.setting].append(mask)
    return by_setting


def _stretch(text: str, masks: list[_Mask]) -> str:
    """The text from the first of these masks to the last."""
    if not masks:
        return ""
    return text[masks[0].start : masks[-1].start + len(MASK)]
