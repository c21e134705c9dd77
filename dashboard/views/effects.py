"""Effects as pages list them: each one's account, with a colour and a line from its payload."""

from dataclasses import dataclass
from typing import Any

from django.db.models import TextField
from django.db.models.functions import Cast, Length

from dashboard.views import values
from deadletters import effects
from deadletters.effects import Effect, Had, State
from evidence.models import Run, Step

LATEST = 12  # of the effects that a run has had
LARGEST_READ = 20_000  # bytes of a payload

_TONES = {
    State.NOT_STARTED: "quiet",
    State.WAITING: "busy",
    State.IN_FLIGHT: "busy",
    State.WILL_BE_RETRIED: "busy",
    State.NO_RESULT: "quiet",
    State.DID_NOT_HAPPEN: "bad",
    State.IN_DOUBT: "doubt",
    State.NOT_KNOWN: "doubt",
    State.DONE: "ok",
    State.HANDED_BACK: "busy",
    State.DELAYED: "doubt",
    State.DELIVERED: "ok",
    State.PARTLY_DELIVERED: "bad",
    State.NOT_DELIVERED: "bad",
    State.UNDO_IN_DOUBT: "doubt",
    State.UNDONE: "quiet",
}


@dataclass(frozen=True)
class Badge:
    """An effect's state, as it is shown."""

    tone: str
    words: str


@dataclass(frozen=True)
class Listed:
    """One line of a list of effects."""

    effect: Effect
    gist: str

    @property
    def state(self) -> Badge:
        """What became of it."""
        return badge(self.effect)

    @property
    def whom(self) -> list[str]:
        """The addresses that it concerns, unless the gist names them all."""
        addresses = self.effect.addresses
        if all(address in self.gist.lower() for address in addresses):
            return []
        return addresses


@dataclass(frozen=True)
class Customer:
    """What templates/parts/customer.html shows."""

    had: Had
    theirs: list[Listed]
    rest: list[Listed]


def badge(effect: Effect) -> Badge:
    """The colour and the words for what became of an effect."""
    state = effect.state
    if effect.contradicted and state != State.IN_DOUBT:
        return Badge("bad", f"{state.label}, disputed")
    if state == State.DONE and effect.final:
        return Badge("ok", "Done, cannot be undone")
    return Badge(_TONES[state], state.label)


def customer(text: str, **paging: Any) -> Customer:
    """What this customer has had. `paging` is as for `effects.had_by`."""
    had = effects.had_by(text, **paging)
    return Customer(had, theirs=listed(had.effects), rest=listed(had.rest))


def so_far(run: Run) -> dict[str, Any]:
    """For templates/parts/happened.html: the run's latest effects, and all that need a look."""
    own = [effect for effect in effects.of_run(run) if not effect.is_undo or effect.unsettled]
    known = [effect for effect in own if effect.happened or effect.unsettled]
    troubled = [effect for effect in known if badge(effect).tone in ("bad", "doubt")]
    kept = {*known[-LATEST:], *troubled[-LATEST:]}
    return {
        "lines": listed([effect for effect in known if effect in kept]),
        "more": len(known) - len(kept),
    }


def listed(shown: list[Effect]) -> list[Listed]:
    """These effects as lines."""
    steps = Step.objects.filter(pk__in=[effect.step.pk for effect in shown if effect.step])
    small = steps.alias(size=Length(Cast("payload", TextField()))).filter(size__lte=LARGEST_READ)
    payloads = values.previews([list(row) for row in small.values_list("pk", "payload")])
    gists = {pk: values.gist(payload) for pk, payload in payloads}
    return [Listed(effect, gists.get(effect.step and effect.step.pk, "")) for effect in shown]
