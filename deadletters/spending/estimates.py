"""What replays would spend: the tokens that their calls took before, at the present prices."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any, Self

from django.db.models import QuerySet
from django.utils import timezone

from deadletters.kinds import StoppedRun
from deadletters.models import BatchAction, ModelCall
from deadletters.plans import Plan
from deadletters.spending import calls, prices
from deadletters.spending.amounts import SMALLEST_SHOWN, Spend, dollars
from deadletters.spending.calls import Reading
from deadletters.spending.prices import Tariff, Tokens
from evidence.models import Attempt

USUAL = 20  # so many of a tool's latest calls stand in for a step that has no usage of its own
MOST_TOOLS = 100  # for which those are looked up

Place = tuple[str, str]  # a workflow and a tool


@dataclass
class Estimate:
    """One try of each model step that would be called."""

    spend: Spend
    reused: int = 0  # model steps whose stored answers cost nothing
    open_ended: bool = False  # the code may go on to steps that no plan shows

    @property
    def words(self) -> str:
        """The amount, marked as the guess that it is."""
        spend = self.spend
        if spend.known_usd < SMALLEST_SHOWN:
            return spend.words
        about = f"about {dollars(spend.known_usd)}"
        return f"{about} or more" if spend.unknown else about

    def as_json(self) -> dict[str, Any]:
        """As the API gives it, and as a batch keeps it."""
        return self.spend.as_json() | {"reused": self.reused, "open_ended": self.open_ended}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """The reverse of `as_json`."""
        return cls(Spend.from_json(stored), stored["reused"], stored["open_ended"])


class Estimator:
    """Gathers the model steps of any number of plans, and prices them in three queries."""

    def __init__(self) -> None:
        self._tools = calls.llm_tools()
        self._called: dict[int, Place] = {}  # by the steps' ids
        self._reused = 0
        self._open_ended = False

    def add(self, stopped: StoppedRun, plan: Plan) -> None:
        """Take in one plan."""
        if plan.action != BatchAction.REPLAY:
            return
        self._open_ended |= stopped.open_ended or stopped.run.open
        for line in plan.lines:
            step = line.step
            if not (step.is_turn or step.tool in self._tools):
                continue
            if line.tool:
                self._called[step.pk] = (stopped.run.workflow, step.tool)
            elif step.accepted:
                self._reused += 1

    def estimate(self) -> Estimate | None:
        """None if the plans have no model step."""
        if not self._called and not self._reused:
            return None
        last = self._last_usage()
        alike: dict[tuple[Place, Tariff], list[Reading]] = defaultdict(list)
        for step, reading in last.items():
            alike[self._called[step], reading.tariff].append(reading)
        spend = Spend()
        for readings in alike.values():
            spend.add(self._like(readings, times=len(readings)))

        without_usage = Counter(place for step, place in self._called.items() if step not in last)
        usual = _usual_calls([place for place, _ in without_usage.most_common(MOST_TOOLS)])
        for place, count in without_usage.items():
            spend.add(self._like(usual[place], times=count))
        return Estimate(spend, self._reused, self._open_ended)

    def _last_usage(self) -> dict[int, Reading]:
        """Of each step, the latest call that reported its tokens."""
        tried = calls.giving_tokens().filter(step__in=list(self._called)).order_by("number")
        return {one.attempt.step_id: one for one in calls.read(tried) if one.reported}

    def _like(self, readings: list[Reading], *, times: int) -> Spend:
        """So many calls of the mean size of these, with the model of the last."""
        if not readings:
            return Spend(calls=times, no_usage=times)
        columns = zip(*(reading.tokens for reading in readings), strict=True)
        mean = Tokens(*(sum(counts) // len(readings) for counts in columns))
        usd = prices.cost(mean, self._tariff_now(readings[-1]), timezone.now())
        return Spend.alike(times, mean, usd)

    def _tariff_now(self, reading: Reading) -> Tariff:
        """The tool may have been given another model since."""
        tool = self._tools.get(reading.attempt.step__tool)
        if tool and tool.model != reading.tariff.asked:
            return Tariff(asked=tool.model, answered=tool.model, endpoint=tool.url)
        return reading.tariff


def of(stopped: StoppedRun, plan: Plan) -> Estimate | None:
    """What one plan would spend. None if it has no model step, or cannot be carried out."""
    if plan.blocker:
        return None
    estimator = Estimator()
    estimator.add(stopped, plan)
    return estimator.estimate()


def _usual_calls(places: list[Place]) -> dict[Place, list[Reading]]:
    usual: dict[Place, list[Reading]] = defaultdict(list)
    if not places:
        return usual
    first, *others = map(_latest, places)
    ids = list(first.union(*others, all=True) if others else first)
    for reading in calls.read(Attempt.objects.filter(pk__in=ids).order_by("pk")):
        usual[reading.attempt.step__run__workflow, reading.attempt.step__tool].append(reading)
    return usual


def _latest(place: Place) -> QuerySet[Any]:
    workflow, tool = place
    known = ModelCall.objects.filter(workflow=workflow, tool=tool, no_usage=0)
    reported = known.exclude(input_tokens=0, output_tokens=0)  # those never ran
    return reported.order_by("-pk").values_list("pk", flat=True)[:USUAL]
