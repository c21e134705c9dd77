"""The words for each blocker, which pages, the API and the audit log share."""

from datetime import datetime
from typing import Any

from django.utils import timezone

from deadletters.blockers import Blocker, Code
from deadletters.models import AuditEntry, Letter
from deadletters.plans import Verdict
from evidence.errors import Conflict

SENTENCES = {
    Code.WRONG_STATUS: "This letter is {status_in_words}.",
    Code.LETTER_CHANGED: "This letter changed after you opened it.",
    Code.PLAN_CHANGED: "The plan has changed since it was shown.",
    Code.CLAIMED: "{claimant} has claimed this letter.",
    Code.REPORTED_AGAIN: "This task has been reported again since, in letter {letter}.",
    Code.DOUBT: "A step may or may not have happened. Settle that doubt first.",
    Code.EXPIRED: "The run's deadline has passed. Give it one that lies ahead.",
    Code.ERASED: "A person's data was erased from this run, so it cannot go on.",
    Code.EMPTIED: "Retention has dropped this run's payloads, so no step can be sent.",
    Code.NO_SOURCE: "nixie.toml has no source for this letter, so there is nowhere to send it.",
    Code.UNFIT_PAYLOAD: "Its payload cannot be sent as it stands. {problem}",
    Code.NOT_WHOLE: "It cannot be replayed whole, with or without an edit. {problem}",
    Code.NOT_EDITABLE: (
        "Only a step that certainly did not happen can be edited, from the checkpoint."
    ),
    Code.PARTLY_UNDONE: (
        "{step} was undone, so the run cannot go on from its checkpoint. "
        "Finish the compensation, or start again from {step}."
    ),
    Code.UNDONE_AT_SOURCE: "Its steps were undone. Finish the compensation.",
    Code.NOTHING_TO_UNDO: "Nothing is there to undo.",
    Code.CANNOT_BE_UNDONE: "Nothing that this run did can be undone.",
    Code.SOURCE_CANNOT_UNDO: (
        "Only a webhook source, or a Celery source with an undo_task, can undo its work."
    ),
    Code.WOULD_REPEAT: "This may repeat the effect of {steps}. Confirm it with its plan_hash.",
    Code.DIVERGED: "Say first whether the call that the agent asks for is the same or a new one.",
    Code.RESULT_LOST: (
        "The result of {step} could not be stored, so a replay would stop there again. "
        "Start again from {step}, which repeats it, or compensate or discard the run."
    ),
    Code.STILL_INVALID: (
        "{step} would be refused again: {problem}. "
        "Edit its payload or mend the configuration, or else give the run up."
    ),
    Code.NO_WORKFLOW: (
        "No workflow is named {workflow}, or not in this run's version, so a replay would stop. "
        "Deploy it again and restart Nixie, or else give the run up."
    ),
    Code.EDIT_MISFIT: (
        "The code no longer asks for {step} as it was before the edit, so a replay would stop "
        "there again. Start from {step}, with no new edit: the code then asks for it anew."
    ),
    Code.NOTHING_KNOWN_TO_UNDO: (
        "The backup knows of nothing to undo. What the run did after it was made is not known: "
        "check with the provider."
    ),
    Code.OUT_OF_ORDER: (
        "An earlier message of its FIFO group has not gone back yet. "
        "Replay or discard letter {letter} first."
    ),
    Code.NOT_DIVERGED: "No call of this run waits to be called the same or new.",
    Code.NO_DOUBT: "No step of this run is in doubt.",
    Code.MAY_STILL_SEND: "A call that is not over could still send it, until {until} or later.",
    Code.COMPENSATION_BEGUN: (
        "This run's compensation has begun, so it cannot simply go on. Hold the run."
    ),
}

# These follow "held back".
HELD_BACK = {
    Code.WRONG_STATUS: "already {status}",
    Code.CLAIMED: "claimed by {claimant}",
    Code.DOUBT: "by doubt",
    Code.EXPIRED: "past the deadline",
    Code.ERASED: "erased",
    Code.EMPTIED: "without payloads",
    Code.NO_SOURCE: "without a source",
    Code.UNFIT_PAYLOAD: "by an unfit payload",
    Code.NOT_WHOLE: "as it cannot be replayed whole",
    Code.PARTLY_UNDONE: "partly undone",
    Code.UNDONE_AT_SOURCE: "partly undone",
    Code.NOTHING_TO_UNDO: "with nothing to undo",
    Code.CANNOT_BE_UNDONE: "with nothing to undo",
    Code.SOURCE_CANNOT_UNDO: "with nothing to undo",
    Code.WOULD_REPEAT: "as an effect would repeat",
    Code.DIVERGED: "as a call may be a repeat",
    Code.RESULT_LOST: "by a result that was not kept",
    Code.STILL_INVALID: "by an action that is still invalid",
    Code.NO_WORKFLOW: "without their workflow",
    Code.EDIT_MISFIT: "by an edit that no longer fits the code",
    Code.NOTHING_KNOWN_TO_UNDO: "with nothing known to undo",
    Code.UNTRACED: "as the trace is not known",
    Code.OUT_OF_ORDER: "behind an earlier message of its group",
    Code.POSSIBLE_COPY: "as it may be a second copy of a message",
    Code.NO_DOUBT: "with no step in doubt",
    Code.MAY_STILL_SEND: "as a call that has not ended could still send it",
    Code.NOT_LISTED: "as the list does not name it",
    Code.LISTED_AS: "as its status in the list is “{listed}”",
    Code.LISTED_TWICE: "as the list has it under two ids",
    Code.OTHER_PROVIDER: "as its doubt is at another provider",
    Code.NO_KEY: "as it ran elsewhere, under a key that Nixie does not know",
    Code.MAY_HAVE_HAPPENED: "by a sign that it did happen",
    Code.NEEDS_RESULT: "as its tool needs more of the provider's answer than the list has",
    Code.ID_OF_ANOTHER: "as its id in the list is that of another step",
    Code.DECIDED_BY_A_PERSON: "by a person's decision",
    Code.LEAVES_EFFECTS: "as effects would be left standing",
    Code.CAP_REACHED: "by the cap",
}

# These follow "because".
APPROVAL_BECAUSE = {
    Code.APPROVE_REPEAT: "it repeats an effect",
    Code.APPROVE_SENSITIVE: "it touches the sensitive tool {tools}",
    Code.APPROVE_MAY_REACH: "it may go on to the sensitive tool {tools}",
    Code.APPROVE_SIZE: "it acts on more than {limit:,} letters",
}

_WHAT_THEY_DID = {
    "letter.replay": "replayed it",
    "letter.resolve": "resolved its doubt",
    "letter.match": "settled its reworded call",
    "letter.compensate": "started its compensation",
    "letter.discard": "discarded it",
    "letter.restore": "restored it",
    "letter.attach": "gave it a source",
    "letter.evidence": "recorded new evidence",
    "letter.contradicted": "recorded evidence that contradicts a verdict",
    "letter.compensated": "finished its compensation",
    "letter.compensation_failed": "stopped its compensation",
}


class Blocked(Conflict):
    """The refusal of an action that has a blocker. `words` replace its usual sentence."""

    def __init__(self, blocker: Blocker, words: str = "") -> None:
        super().__init__(words or sentence(blocker))
        self.blocker = blocker
        self.code = blocker.code.value


def sentence(blocker: Blocker) -> str:
    """Why the action is not allowed, and what would help."""
    if blocker.code in APPROVAL_BECAUSE:
        return f"A second operator must approve this, because {because(blocker)}."
    return SENTENCES[blocker.code].format(**_in_words(blocker.facts))


def cannot_go_on(blocker: Blocker) -> str:
    """Why a verdict cannot let the run go on."""
    if blocker.code in APPROVAL_BECAUSE:
        return (
            f"Going on needs a second operator, because {because(blocker)}. Hold the run, then ask."
        )
    return sentence(blocker)


def held_back(blocker: Blocker) -> str:
    """Why a batch or a rule leaves a letter alone."""
    if blocker.code == Code.CLAIMED and not blocker.facts:  # a rule counts all claims together
        return "by a claim"
    return HELD_BACK[blocker.code].format(**blocker.facts)


def verdict(given: Verdict) -> str:
    """What a batch says of one step."""
    if given.outcome == "rejected":
        return f"Step {given.step_id} did not happen."
    words = f"Step {given.step_id} happened"
    if given.provider_message_id:
        words += f", as {given.provider_message_id}"
    if given.then == "continue":
        return f"{words}. The run goes on."
    return f"{words}."


def because(blocker: Blocker) -> str:
    """Why a second operator must approve."""
    return APPROVAL_BECAUSE[blocker.code].format(**_in_words(blocker.facts))


def with_last_action(words: str, letter: Letter) -> str:
    """`words`, and then who last acted on the letter, when and why."""
    return with_last_entry(words, letter.audit_target, _WHAT_THEY_DID)


def with_last_entry(words: str, target: str, deeds: dict[str, str]) -> str:
    """`words`, and then the latest of these deeds that is on record. They are keyed by action."""
    last = AuditEntry.objects.filter(target=target, action__in=deeds).order_by("id").last()
    if last is None:
        return words
    did = deeds[last.action]
    if last.via.startswith("batch"):
        did += f" in {last.via}"
    when = day_and_time(last.at)
    if not last.reason:
        return f"{words} {last.actor} {did} at {when}."
    return f"{words} {last.actor} {did} at {when}: “{last.reason}”"


def day_and_time(moment: datetime | None) -> str:
    """When somebody acted, in the reader's time zone: "03 May 14:05:09 UTC"."""
    return timezone.localtime(moment).strftime("%d %b %H:%M:%S %Z")


def lost_race(blocker: Blocker, letter: Letter) -> Blocked:
    """A refusal that tells the loser of a race who came first."""
    return Blocked(blocker, with_last_action(sentence(blocker), letter))


def _in_words(facts: dict[str, Any]) -> dict[str, Any]:
    words = dict(facts)
    for name, value in facts.items():
        if isinstance(value, list):
            words[name] = ", ".join(value)
    if "status" in facts:
        words["status_in_words"] = facts["status"].replace("_", " ")
    if "until" in facts:
        until = datetime.fromisoformat(facts["until"])
        words["until"] = timezone.localtime(until).strftime("%H:%M:%S %Z")
    return words
