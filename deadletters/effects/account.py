"""What can be said of an effect."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum

from django.db.models import TextChoices

from evidence.models import Run, Step

SOMEONE = "a recipient"  # whom a provider's event did not name


class State(TextChoices):
    """What became of an effect in the world."""

    NOT_STARTED = "not_started", "Not started"
    WAITING = "waiting", "Waiting"  # for an approval, a time or a signal
    IN_FLIGHT = "in_flight", "In flight"
    WILL_BE_RETRIED = "will_be_retried", "Will be retried"
    NO_RESULT = "no_result", "No result"  # it failed in its agent, and no worker will try it again
    DID_NOT_HAPPEN = "did_not_happen", "Did not happen"
    IN_DOUBT = "in_doubt", "In doubt"
    NOT_KNOWN = "not_known", "Not known"
    DONE = "done", "Done"
    HANDED_BACK = "handed_back", "Handed back"
    DELAYED = "delayed", "Sent, delivery delayed"
    DELIVERED = "delivered", "Delivered"
    PARTLY_DELIVERED = "partly_delivered", "Not delivered to all"
    NOT_DELIVERED = "not_delivered", "Not delivered"
    UNDO_IN_DOUBT = "undo_in_doubt", "Done, undo in doubt"
    UNDONE = "undone", "Undone"


_HAPPENED = (
    State.DONE,
    State.HANDED_BACK,
    State.DELAYED,
    State.DELIVERED,
    State.PARTLY_DELIVERED,
    State.NOT_DELIVERED,
    State.UNDO_IN_DOUBT,
    State.UNDONE,
)
_UNSETTLED = (State.IN_FLIGHT, State.IN_DOUBT, State.NOT_KNOWN)


class Witness(StrEnum):
    """Who says so."""

    PROVIDER = "provider"  # in a receipt, a look-up or a delivery event
    AGENT = "agent"  # which made the call in its own process
    SOURCE = "source"  # of a reported task
    PERSON = "person"  # in a verdict


@dataclass(frozen=True)
class Word:
    """On whose word something is known, and when that was given."""

    witness: Witness
    name: str
    at: datetime | None


@dataclass
class Mailing:
    """What became of a mail, by recipient. Of one who is only in `recipients`, nothing is known."""

    recipients: list[str] = field(default_factory=list)
    delivered: set[str] = field(default_factory=set)
    delayed: set[str] = field(default_factory=set)
    not_delivered: dict[str, str] = field(default_factory=dict)  # with the reason

    def state(self, only: str = "") -> State:
        """For the whole mail, or for `only` one recipient."""
        recipients = set(self.recipients) | self.not_delivered.keys()
        if only in recipients and SOMEONE not in self.not_delivered:
            recipients = {only}
        if failed := recipients & self.not_delivered.keys():
            if failed == recipients:
                return State.NOT_DELIVERED
            return State.PARTLY_DELIVERED
        if recipients & self.delayed:
            return State.DELAYED
        if recipients and recipients <= self.delivered:
            return State.DELIVERED
        return State.DONE


@dataclass(eq=False)
class Effect:
    """The account of one step that changes the world, or was meant to."""

    run: Run
    name: str
    outcome: State  # of its call, whatever came after
    at: datetime  # of the call, however much later its outcome was learnt
    at_is_latest: bool = False  # the time is not known, only that it was no later
    step: Step | None = None  # none if its source gave only its name
    tool: str = ""
    provider_message_id: str = ""
    addresses: list[str] = field(default_factory=list)  # whom it concerns, by its payload
    word: Word | None = None  # none while there is no outcome, or if no call was made
    contradicted: bool = False  # evidence speaks against a verdict, and awaits review
    final: bool = False  # it stands, and its tool has no undo
    mailing: Mailing = field(default_factory=Mailing)
    undo: "Effect | None" = None
    recipient: str = ""  # set to tell of a mail as this one of its recipients got it

    @property
    def state(self) -> State:
        """All that is known of it, in a word."""
        if self.outcome != State.DONE:
            return self.outcome
        if self.undo and self.undo.happened:
            return State.UNDONE
        if self.undo and self.undo.unsettled:
            return State.UNDO_IN_DOUBT
        return self.mailing.state(self.recipient)

    @property
    def happened(self) -> bool:
        """Whether the call was applied, even if it was undone or its mail was lost since."""
        return self.outcome in _HAPPENED

    @property
    def unsettled(self) -> bool:
        """Whether it may have happened, and may not."""
        return self.outcome in _UNSETTLED

    @property
    def stands(self) -> bool:
        """Whether it happened, and is not known to be undone."""
        return self.happened and self.state != State.UNDONE

    @property
    def undo_word(self) -> Word | None:
        """On whose word it is undone, if it is."""
        if self.undo and self.undo.happened:
            return self.undo.word
        return None

    @property
    def is_undo(self) -> bool:
        """Whether it takes back another step."""
        return self.step is not None and self.step.undoes_id is not None
