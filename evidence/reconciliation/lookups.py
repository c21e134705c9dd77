"""Asks providers about steps in doubt: often at first, and then ever more rarely."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from functools import partial

from django.db import connection
from django.db.models import OuterRef, QuerySet, Subquery
from django.utils import timezone

from evidence import calls, heartbeats, lanes
from evidence.catalog import catalog
from evidence.database import brief_transaction, persistently
from evidence.models import Attempt, EventKind, Step, StepStatus
from evidence.receipts import Outcome, Receipt
from evidence.reconciliation import deliveries, events
from evidence.signals import announce_agent_work

ASKED = "asked"  # the code of a look-up that an agent has yet to answer
LOOK_UP_FOR = timedelta(days=7)
SHORTEST_PAUSE = timedelta(seconds=2)
LONGEST_PAUSE = timedelta(hours=1)


def can_ask(step: Step) -> bool:
    """Whether the step is in doubt, and its tool has a look-up."""
    tool = catalog().tool_of(step)
    return step.status == StepStatus.UNKNOWN and tool is not None and tool.can_look_up


def ask_provider(step: Step, *, keep_miss: bool = False) -> Receipt:
    """Look the step up now. Call it outside any transaction."""
    if step.guarded:
        return _ask_its_agent(step)
    receipt = calls.look_up(catalog().tools[step.tool], step)
    if receipt.outcome == Outcome.ACCEPTED:
        events.add(step, events.of_receipt(step, EventKind.LOOKUP, receipt))
    elif keep_miss:
        miss = Receipt(Outcome.UNKNOWN, message=receipt.message)
        events.add(step, events.of_receipt(step, EventKind.LOOKUP, miss))
    return receipt


def has_work() -> bool:
    """Whether `sweep` would do anything."""
    return deliveries.unmatched().exists() or _due_doubts().exists()


def sweep(tools: list[str] | None = None) -> None:
    """Match early delivery events to their steps, and look into the doubts that are due.

    A worker that calls only some `tools` gives them."""
    deliveries.match_early_events()
    while steps := _claim_doubts(but_for=_left_to_others(tools)):
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(_look_into, steps))


def _ask_its_agent(step: Step) -> Receipt:
    """Only the agent has the look-up's code. Its answer comes later, as an event."""
    Step.objects.filter(pk=step.pk).update(look_up_wanted=True)
    announce_agent_work()
    asked = "Its agent has been asked to look. The answer will show in the sequence."
    return Receipt(Outcome.UNKNOWN, ASKED, asked)


def _left_to_others(tools: list[str] | None) -> list[str]:
    """The tools with a look-up that this worker may not call, and those that only others know."""
    names = []
    for lane in heartbeats.known_to_workers() - lanes.known_here():
        if lane.startswith(lanes.TOOL_PREFIX):
            names.append(lane.removeprefix(lanes.TOOL_PREFIX))
    for name, tool in catalog().tools.items():
        if tool.can_look_up and tools is not None and name not in tools:
            names.append(name)
    return names


def _due_doubts() -> QuerySet[Step]:
    return Step.objects.filter(status=StepStatus.UNKNOWN, look_up_at__lte=timezone.now())


@brief_transaction()
def _claim_doubts(*, but_for: list[str]) -> list[Step]:
    """Some that are due. Each is given its next time now, so that no other worker takes it."""
    now = timezone.now()
    attempts = Attempt.objects.filter(step=OuterRef("pk")).order_by("-number")
    due = _due_doubts().exclude(tool__in=but_for, declared=None)
    due = due.annotate(called_at=Subquery(attempts.values("started_at")[:1]))
    locked = due.order_by("look_up_at").select_for_update(skip_locked=True, no_key=True)
    steps = list(locked.prefetch_related("run")[:64])
    for step in steps:
        age = now - (step.called_at or now)
        step.look_up_at = None
        if can_ask(step) and age < LOOK_UP_FOR:
            step.look_up_at = now + min(max(age / 2, SHORTEST_PAUSE), LONGEST_PAUSE)
    Step.objects.bulk_update(steps, ["look_up_at"])
    return list(steps)


def _look_into(step: Step) -> None:
    try:
        persistently(partial(events.weigh_again, step))
        if can_ask(step):
            ask_provider(step)
    finally:
        connection.close()
