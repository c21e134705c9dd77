"""The account of whole runs, or of some steps, whichever kind of run they are in."""

from collections import defaultdict
from collections.abc import Iterable

from django.db.models import QuerySet

from deadletters.effects import from_reports, from_steps
from deadletters.effects.account import Effect
from deadletters.models import Letter
from evidence import bulk
from evidence.models import Run, Step


def of_steps(steps: Iterable[Step]) -> dict[int, Effect]:
    """The account of each of these steps, by its row's id."""
    effects = from_steps.read(list(steps))
    # A row without a tool ran elsewhere, and its source may have undone it since.
    elsewhere = [effect.run for effect in effects.values() if not effect.tool]
    for completed in from_reports.read(elsewhere).values():
        for effect in completed:
            if effect.step and effect.step.pk in effects:
                effects[effect.step.pk] = effect
    return effects


def of_runs(runs: list[Run], steps: Iterable[Step] | None = None) -> dict[int, list[Effect]]:
    """Each run's effects, in its order, by the run's id. `steps` narrows those that have rows."""
    if steps is None:
        steps = bulk.read(rows_of(runs), *from_steps.HEAVY_FIELDS)
    effects: dict[int, list[Effect]] = defaultdict(list)
    completed = from_reports.read(runs)
    listed = set()
    for run in runs:
        effects[run.pk] = list(completed.get(run.pk, []))
        listed |= {effect.step.pk for effect in effects[run.pk] if effect.step}
    for effect in from_steps.read([step for step in steps if step.pk not in listed]).values():
        effects[effect.run.pk].append(effect)
    return effects


def of_run(run: Run) -> list[Effect]:
    """One run's effects, in its order."""
    return of_runs([run])[run.pk]


def untraced(runs: list[Run]) -> list[Run]:
    """Those whose sources did not say which steps were completed, so that any may have been."""
    letters = Letter.objects.filter(run__in=[run.pk for run in runs], trace_known=False)
    ids = set(letters.values_list("run", flat=True))
    return [run for run in runs if run.pk in ids]


def rows_of(runs: list[Run]) -> QuerySet[Step]:
    """The steps that change the world, without those that were replaced before any call."""
    steps = Step.objects.filter(run__in=[run.pk for run in runs]).exclude(effect="none")
    return steps.exclude(superseded=True, attempts=0)
