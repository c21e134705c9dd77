"""The account of steps that ran elsewhere, and that Nixie knows by name.

Each failure of a task is a run, and its report names all that is completed by then. So a name
that comes again is the same effect, unless that was undone or a replay chose to repeat it.
"""

from collections import defaultdict
from dataclasses import dataclass, field

from deadletters.effects import details, from_steps
from deadletters.effects.account import Effect, State, Witness, Word
from deadletters.kinds.reported import OWN_STEPS, UNDO
from deadletters.models import AuditEntry, Letter
from evidence import bulk
from evidence.models import Run, RunStatus, Step
from evidence.steps import addresses_in


@dataclass
class Report:
    """One run of a task, as its latest letter has it."""

    letter: Letter
    rows: dict[str, Effect] = field(default_factory=dict)  # of steps once in doubt, and the undo
    repeated: list[str] = field(default_factory=list)  # by its replay


def read(runs: list[Run]) -> dict[int, list[Effect]]:
    """The completed effects of the reported runs among these, by run. A task's runs share them."""
    task_ids = {run.task_id for run in runs if run.task_id}
    if not task_ids:
        return {}
    standing: dict[tuple[str, str], list[Effect]] = defaultdict(list)
    effects = {}
    for report in _reports(task_ids):
        run = report.letter.run
        so_far = standing[run.source, run.task_id]
        effects[run.pk] = _completed(report, so_far)
        standing[run.source, run.task_id] = _left_standing(report, so_far + effects[run.pk])
    return effects


def _reports(task_ids: set[str]) -> list[Report]:
    """Those of all the runs of these tasks, oldest first."""
    runs = Run.objects.reported().filter(task_id__in=task_ids).defer("input", "result").in_bulk()
    reports = {}
    for letter in bulk.read(Letter.objects.filter(run__in=list(runs)).order_by("pk"), "traceback"):
        letter.run = runs[letter.run_id]
        reports[letter.run_id] = Report(letter)
    rows = Step.objects.filter(run__in=list(reports)).current()
    for effect in from_steps.read(bulk.read(rows, *from_steps.HEAVY_FIELDS)).values():
        if effect.name == UNDO or (effect.happened and effect.name not in OWN_STEPS):
            reports[effect.run.pk].rows[effect.name] = effect
    by_run_id = {report.letter.run.run_id: report for report in reports.values()}
    replays = AuditEntry.objects.filter(run_id__in=list(by_run_id), action="letter.replay")
    for run_id, detail in replays.order_by("pk").values_list("run_id", "detail"):
        by_run_id[run_id].repeated = detail.get("repeats", [])
    return sorted(reports.values(), key=lambda report: report.letter.run.created_at)


def _completed(report: Report, so_far: list[Effect]) -> list[Effect]:
    letter = report.letter
    known = defaultdict(list)
    for effect in reversed(so_far):
        known[effect.name].append(effect)

    def effect_named(name: str) -> Effect:
        if known[name]:
            return known[name].pop()
        return report.rows.get(name) or _reported(letter, name)

    earlier = [effect_named(name) for name in letter.traced("earlier_effects")]
    no_effects = {*letter.traced("read_steps"), UNDO}
    names = dict.fromkeys([*letter.completed_steps, *report.rows])
    completed = [effect_named(name) for name in names if name not in no_effects]
    undone = set(letter.traced("undone_steps"))
    detailed = {given["step"]: given for given in (letter.effect_trace or {}).get("details", [])}
    for effect in completed:
        if effect.name in detailed and effect.step is None:
            details.add(effect, detailed[effect.name])
        if effect.name in undone:
            effect.undo = _reported(letter, UNDO)
            effect.undo.at = letter.settled_at or letter.created_at
    for effect in earlier + completed:
        if not effect.tool:  # all that is known of it is its task
            effect.addresses = sorted({*letter.run.addresses, *addresses_in(letter.run.subject)})
        if effect.stands:
            effect.undo = report.rows.get(UNDO, effect.undo)
    return list(dict.fromkeys(earlier + completed))


def _reported(letter: Letter, name: str) -> Effect:
    run = letter.run
    word = Word(Witness.SOURCE, run.source, run.created_at)
    return Effect(run, name, State.DONE, at=run.created_at, at_is_latest=True, word=word)


def _left_standing(report: Report, effects: list[Effect]) -> list[Effect]:
    """Those that the task's next report may name again."""
    if report.letter.run.status == RunStatus.SUCCEEDED:
        return []
    return [
        effect
        for effect in dict.fromkeys(effects)
        if effect.stands and effect.name not in report.repeated
    ]
