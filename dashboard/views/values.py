"""Payloads and results as pages show them: bounded, and with their secrets masked."""

from itertools import islice
from typing import Any

from deadletters.edits import pretty
from evidence.masking import mask, secrets_in
from evidence.values import storable_text

CUT = "… (cut short)"  # stands wherever a preview leaves something out
LONGEST_TEXT = 30_000
GIST_FIELDS = 3
WHOSE = ("to", "email", "customer", "customer_id", "user", "user_id", "account")  # these come first


def shown(value: Any) -> str:
    """One value as text."""
    [preview] = previews([value])
    return text(preview)


def previews(values: list[Any]) -> list[Any]:
    """Cut generously, masked together, then cut to size, so that no half of a secret shows."""
    masked = mask([_clip(value, longest=16_000) for value in values])
    return [_clip(value, longest=4000) for value in masked]


def text(preview: Any) -> str:
    """A preview as indented JSON."""
    indented = pretty(preview)
    if len(indented) > LONGEST_TEXT:
        return indented[:LONGEST_TEXT] + CUT
    return indented


def whole(value: Any, *, beside: Any = None) -> str:
    """All of a value as indented JSON. The secrets of what stands `beside` it are masked too."""
    return pretty(mask(value, secrets_in(beside)))


def gist(payload: Any) -> str:
    """A line that says which mail, or which charge."""
    if isinstance(payload, dict) and payload.keys() == {"payload", "result"}:  # an undo
        payload = payload["payload"]
    if not isinstance(payload, dict):
        return ""
    parts = []
    for key, value in sorted(payload.items(), key=lambda item: item[0] not in WHOSE):
        if isinstance(value, list):
            value = ", ".join(str(item) for item in value)
        if value in (None, "") or isinstance(value, dict) or key in ("body", "html"):
            continue
        parts.append(f"{storable_text(key, 30)} {storable_text(str(value), 60)}")
    return " · ".join(parts[:GIST_FIELDS])


def _clip(value: Any, *, longest: int, most: int = 200) -> Any:
    """With at most `longest` characters in a string, and `most` parts at the top."""
    fewer = max(most // 2, 10)
    if isinstance(value, dict):
        kept = islice(value.items(), most)
        fields = {key: _clip(part, longest=longest, most=fewer) for key, part in kept}
        if len(value) > most:
            fields["…"] = CUT
        return fields
    if isinstance(value, list):
        items = [_clip(part, longest=longest, most=fewer) for part in value[:most]]
        if len(value) > most:
            items.append(CUT)
        return items
    if isinstance(value, str) and len(value) > longest:
        return value[:longest] + CUT
    return value
