"""A call before it is made, as its recipient would see it. Secrets are masked."""

from dataclasses import dataclass, field
from typing import Any

from dashboard.views import values
from deadletters.edits import pretty
from evidence.catalog import catalog
from evidence.masking import mask
from evidence.models import Step
from evidence.tools.mail import MailTool
from evidence.values import storable_text

_HEADERS = {"from": "From", "to": "To", "cc": "Cc", "bcc": "Bcc", "reply_to": "Reply to"}
# Goes before a mail's HTML, in a frame that runs no script: nothing is fetched, and no link opens.
_INERT = (
    '<!DOCTYPE html><meta http-equiv="Content-Security-Policy" '
    "content=\"default-src 'none'; style-src 'unsafe-inline'; img-src data:\">"
    '<base target="_blank">'
    "<style>body { font: 14px/1.5 system-ui, sans-serif; overflow-wrap: anywhere }</style>"
)


@dataclass
class Mail:
    """What a mail program would show."""

    subject: str
    body: str
    headers: dict[str, str]
    document: str  # its HTML version, for a sandboxed frame
    attachments: list[str]


@dataclass
class Call:
    """What `mail` does not show of a payload is in `fields`, so that none is approved unseen."""

    mail: Mail | None = None
    fields: list[tuple[str, str]] = field(default_factory=list)
    cut: bool = False


def shown(step: Step, payload: Any, *, whole: bool = True) -> Call:
    """The step's call with this payload. Unless it is `whole`, long parts are cut short."""
    if whole:
        _, payload = mask([step.payload, payload])  # an edit may quote a secret of the original
    else:
        [payload] = values.previews([payload])
    call = Call(cut=not whole and values.CUT in pretty(payload))
    if not isinstance(payload, dict):
        call.fields = [("Payload", _text(payload))]
        return call
    rest = dict(payload)
    if _is_a_mail(rest):
        call.mail = _take_mail(rest, step)
    call.fields = [(storable_text(name), _text(value)) for name, value in rest.items()]
    return call


def _is_a_mail(payload: dict[str, Any]) -> bool:
    """By its shape, as an agent's own tool may send one too."""
    return "to" in payload and all(isinstance(payload.get(n), str) for n in ("subject", "body"))


def _take_mail(payload: dict[str, Any], step: Step) -> Mail:
    """Removes from `payload` what the mail shows."""
    headers = {}
    tool = catalog().tool_of(step)
    if isinstance(tool, MailTool):
        headers["From"] = tool.sender
    for name, label in _HEADERS.items():
        if name in payload:
            headers[label] = _addresses(payload.pop(name))
    document = ""
    if isinstance(payload.get("html"), str):
        document = _INERT + storable_text(payload.pop("html"))
    attachments = []
    if isinstance(tool, MailTool):
        attachments = [_text(file.get("filename")) for file in payload.pop("attachments", [])]
    return Mail(
        subject=_text(payload.pop("subject")),
        body=_text(payload.pop("body")),
        headers=headers,
        document=document,
        attachments=attachments,
    )


def _addresses(given: Any) -> str:
    if isinstance(given, list):
        return ", ".join(_text(address) for address in given)
    return _text(given)


def _text(value: Any) -> str:
    if isinstance(value, str):
        return storable_text(value)
    return pretty(value)
