"""What one customer has had, across runs, with the rest of those runs set apart."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from deadletters import search
from deadletters.effects import from_steps, reading
from deadletters.effects.account import Effect
from deadletters.filters import Page, page
from deadletters.models import OPEN, Letter
from evidence import bulk
from evidence.models import Run, Step
from evidence.steps import addresses_in

RUNS_PER_PAGE = 25
MOST_THEIRS = 100  # steps of one run; the latest are kept
MOST_OTHERS = 10
MOST_LETTERS = 20


@dataclass
class Had:
    """The effects in one page of the runs that concern a customer, newest first."""

    customer: str
    runs: Page
    effects: list[Effect] = field(default_factory=list)
    rest: list[Effect] = field(default_factory=list)  # someone else's, or it is not known whose
    cut_short: list[Run] = field(default_factory=list)  # they have more effects than are listed
    untraced: list[Run] = field(default_factory=list)  # their sources did not say what they did
    open_letters: list[Letter] = field(default_factory=list)


class _Outline(NamedTuple):
    """Enough of a step to tell whose it is."""

    pk: int
    run: int
    step_id: str
    tool: str
    addresses: list[str]
    undoes: int | None


def customer_of(run: Run) -> str:
    """What to give `had_by` for this run: its subject, its only address, or else its own id."""
    if run.subject:
        return run.subject
    addresses = set(run.addresses)
    for of_one_step in run.steps.current().values_list("addresses", flat=True):
        addresses.update(of_one_step)
    if len(addresses) == 1:
        return addresses.pop()
    return run.name


def had_by(customer: str, *, cursor: str | None = None, limit: int = RUNS_PER_PAGE) -> Had:
    """`customer` is an address, a subject, a run's id, a key or a provider's id."""
    # The ids are fetched first, or PostgreSQL may walk through all runs from the newest.
    matching = search.runs_about(customer)
    candidates = Run.objects.filter(pk__among=matching).defer("input", "result")
    had = Had(customer, page(candidates, cursor, limit))
    runs = had.runs.items
    theirs, others = _divide(had)
    shown = Step.objects.filter(pk__in=theirs | others)
    by_run = reading.of_runs(runs, bulk.read(shown, *from_steps.HEAVY_FIELDS))
    effects = list(dict.fromkeys(effect for run in runs for effect in reversed(by_run[run.pk])))
    # A task's later reports name its effects again. Each is listed on the page of its first.
    on_other_pages = matching - {run.pk for run in runs}
    address = search.address_in(customer)
    for effect in sorted(effects, key=lambda effect: effect.at, reverse=True):
        if effect.run.pk in on_other_pages:
            continue
        if _is_theirs(effect, customer, others):
            effect.recipient = address
            had.effects.append(effect)
        else:
            had.rest.append(effect)
    had.untraced = reading.untraced(runs)
    still_open = Letter.objects.filter(run__among=matching, status__in=OPEN)
    named = still_open.select_related("run").only("run__run_id", "run__task_id")
    had.open_letters = list(named.order_by("-pk")[:MOST_LETTERS])
    return had


def _is_theirs(effect: Effect, customer: str, others: set[int]) -> bool:
    """`others` are the rows that were found not to be. An effect without one is judged here."""
    if effect.step:
        return effect.step.pk not in others
    address = search.address_in(customer)
    if not address or customer == effect.run.name:
        return True
    if effect.addresses:
        return address in effect.addresses
    return {*effect.run.addresses, *addresses_in(effect.run.subject)} <= {address}


def _divide(had: Had) -> tuple[set[int], set[int]]:
    """The ids of the steps to list: the customer's, and the others."""
    outlines = defaultdict(list)
    for row in reading.rows_of(had.runs.items).values_list(*_Outline._fields):
        outline = _Outline(*row)
        outlines[outline.run].append(outline)
    named = search.steps_named(had.customer).filter(run__in=had.runs.items)
    named_ids = set(named.values_list("pk", flat=True))
    theirs: set[int] = set()
    others: set[int] = set()
    for run in had.runs.items:
        own = _theirs(had.customer, run, outlines[run.pk], named_ids)
        rest = [step.pk for step in outlines[run.pk] if step.pk not in own]
        theirs.update(sorted(own)[-MOST_THEIRS:])
        others.update(rest[-MOST_OTHERS:])
        if len(own) > MOST_THEIRS or len(rest) > MOST_OTHERS:
            had.cut_short.append(run)
    return theirs, others


def _theirs(customer: str, run: Run, steps: list[_Outline], named_ids: set[int]) -> set[int]:
    if customer in (run.run_id, run.task_id):
        return {step.pk for step in steps}
    is_subject = customer.casefold() == run.subject.casefold()
    if address := search.address_in(customer):
        own = _for_address(address, run, steps, is_subject=is_subject)
    elif is_subject:
        own = {step.pk for step in steps}
    else:
        own = set()
    if any(step.pk in named_ids for step in steps):  # a Message-ID only looks like an address
        own = {step.pk for step in steps if step.pk in named_ids}
    return own | {step.pk for step in steps if step.undoes in own}


def _for_address(address: str, run: Run, steps: list[_Outline], *, is_subject: bool) -> set[int]:
    """A step without an address is theirs only where it can hardly be anyone else's."""
    own = {step.pk for step in steps if address in step.addresses}
    company = {address}  # with those who share a step with them, as in a cc
    everyone = {*run.addresses, *addresses_in(run.subject)}
    for step in steps:
        everyone.update(step.addresses)
        if step.pk in own:
            company.update(step.addresses)
    unaddressed = [step for step in steps if not step.addresses and step.undoes is None]
    uses = Counter(tool for tool, _ in {(step.tool, step.step_id) for step in unaddressed})
    for step in unaddressed:
        ran_elsewhere = not step.tool  # so all that is known of it is its task's payload
        if everyone <= company or ran_elsewhere or (is_subject and uses[step.tool] == 1):
            own.add(step.pk)
    return own
