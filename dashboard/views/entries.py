"""Audit entries in sentences. The log itself keeps codes, which are never rewritten."""

from typing import Any

from deadletters.models import AuditEntry
from evidence.values import storable_text

# What the actor did to the entry's target, which follows these words.
_DID = {
    "letter.replay": "replayed",
    "letter.resolve": "gave a verdict on",
    "letter.match": "compared two calls of",
    "letter.compensate": "began to compensate",
    "letter.compensated": "finished compensating",
    "letter.compensation_failed": "could not compensate",
    "letter.discard": "discarded",
    "letter.restore": "took back the discard of",
    "letter.evidence": "recorded evidence on",
    "letter.contradicted": "recorded evidence against a verdict on",
    "letter.look_up": "asked the provider about",
    "letter.join": "reported a further failure on",
    "letter.attach": "gave a source to",
    "letter.no_report": "got no report on",
    "letter.skip": "left out",
    "cause.assign": "changed the owner or ticket of",
    "approval.approve": "gave",
    "approval.expire": "got no answer in time to",
    "batch.request": "asked for approval of",
    "batch.halt": "halted",
    "batch.done": "finished",
    "rule.on": "switched on",
    "rule.off": "switched off",
    "alert.test": "sent a test of",
    "alert.dismiss": "dismissed the delivery failures of",
    "database.hold": "held the restored",
    "person.erase": "erased",
    "audit.redact": "erased text from the",
    "retention.empty": "dropped the payloads of old",
    "retention.remove": "removed old",
    "retention.purge": "removed test",
    "user.sign_in": "signed in as",
    "user.no_group": "found no mapped group for",
    "user.link": "made a sign-in link for",
    "user.connect": "connected to single sign-on:",
    "worker.forget": "forgot one of the",
}
# Likewise, by the second half of an action's code.
_VERBS = {
    "add": "added",
    "approve": "approved",
    "cancel": "cancelled",
    "change": "changed",
    "claim": "claimed",
    "decline": "declined",
    "import": "imported",
    "note": "wrote a note on",
    "pause": "paused",
    "release": "released",
    "remove": "removed",
    "resume": "resumed",
    "review": "reviewed",
    "revoke": "revoked",
    "send": "sent",
    "start": "started",
    "stop": "stopped",
    "withdraw": "withdrew",
}
# Facts that make a sentence of their own, by their name and value. `{step}` is the entry's.
_SENTENCES: dict[tuple[str, Any], str] = {
    ("outcome", "accepted"): "{step} happened",
    ("outcome", "rejected"): "{step} did not happen",
    ("verdict", "same"): "The call is the same as {step}",
    ("verdict", "new"): "The call is a new one, and not {step}",
    ("then", "continue"): "The run may go on",
    ("then", "hold"): "The run stays stopped",
    ("resumed", True): "The run went on",
    ("closed", True): "The run was closed",
    ("edited", True): "The payload was edited",
    ("password_set", True): "The password was set",
    ("password_set", False): "",
    ("active", True): "",
    ("active", False): "The account is switched off",
}
_LABELS = {
    "approved_by": "Approved by",
    "cannot_undo": "Cannot be undone:",
    "code": "Error code:",
    "completed": "Also completed:",
    "does": "Action:",
    "edited": "Edited step:",
    "expires_at": "New deadline:",
    "from_step": "From the step",
    "needs_approval_because": "Needs approval:",
    "provider_message_id": "The provider's id:",
    "rate": "Letters a second:",
    "resent": "Sent again under the same key:",
    "taken_from": "Taken over from",
    "unknown": "Also in doubt:",
}
_NOT_FOR_PEOPLE = ("plan_hash", "note", "digests")


def did(entry: AuditEntry) -> str:
    """The words between the actor and the target."""
    verb = entry.action.partition(".")[2]
    return _DID.get(entry.action) or _VERBS.get(verb) or f"{verb.replace('_', ' ')}:"


def particulars(entry: AuditEntry) -> str:
    """The entry's facts, as one short line."""
    facts = {name: value for name, value in entry.detail.items() if name not in _NOT_FOR_PEOPLE}
    if entry.action == "batch.done":  # it counts the letters in every state
        facts = {state: count for state, count in facts.items() if count}
    step = ""
    if "outcome" in facts or "verdict" in facts:
        step = facts.pop("step", "The step")
    last = {name: facts.pop(name) for name in ("provider_message_id", "then") if name in facts}
    parts = [_in_words(name, value, step) for name, value in (facts | last).items()]
    return storable_text(" · ".join(filter(None, parts)), limit=400)


def _in_words(name: str, value: Any, step: str) -> str:
    if isinstance(value, str | bool) and (name, value) in _SENTENCES:
        return _SENTENCES[name, value].format(step=step)
    label = _LABELS.get(name) or f"{name.replace('_', ' ').capitalize()}:"
    return f"{label} {_plain(value)}"


def _plain(value: Any) -> str:
    if value is True:
        return "yes"
    if value is False:
        return "no"
    if isinstance(value, float):
        return str(value).removesuffix(".0")
    if isinstance(value, list):
        return ", ".join(_plain(item) for item in value)
    if isinstance(value, dict):
        return ", ".join(f"{name} {_plain(item)}" for name, item in value.items())
    return str(value)
