"""Runs whose steps are all rows: a list that was given at the start, or that an agent adds to."""

from dataclasses import replace
from typing import Any

from django.utils import timezone

from deadletters.blockers import Blocker, Code
from deadletters.kinds.base import AfterVerdict, Facts, Retries, StoppedRun
from deadletters.models import BatchAction
from deadletters.plans import (
    EditFate,
    Line,
    Options,
    Plan,
    Treatment,
    resend_safe_until,
    step_ids,
    undo_tool,
)
from evidence import recovery
from evidence.catalog import catalog
from evidence.masking import safe_text, secrets_in
from evidence.models import EventKind, Step, StepStatus, StopReason
from evidence.receipts import Rejected
from evidence.steps import (
    next_position,
    undo_declaration,
    undo_stand_in,
    undo_step,
    validated_payload,
)
from evidence.tools.base import Tool
from evidence.transitions import approvals, steps


class StepList(StoppedRun):
    """A replay takes the stored steps in order, and a compensation undoes them, latest first."""

    def editable_step(self) -> Step | None:
        """The failed step, if it certainly did not happen."""
        step = self.failed
        if step is None or not step.is_forward or step.is_wait or catalog().tool_of(step) is None:
            return None
        if step.status not in (StepStatus.REJECTED, StepStatus.PENDING):
            return None
        return step

    def validated_edit(self, step: Step, payload: Any) -> Any:
        """As the step's tool would take it."""
        return validated_payload(step, payload)

    # Replay

    def _plan_replay(self, options: Options) -> tuple[list[Line], Blocker | None]:
        start = self._start_of(options)
        stood_before = {step.step_id for step in self.steps if step.superseded and step.stands}
        lines = []
        for past_start, step in enumerate(self.forward, start=-start):
            line = self._replay_line(
                step, options, past_start=past_start, stood_before=stood_before
            )
            edited_anew = options.edits and step == self.failed
            if step.edited and line.tool and not step.doubt and not edited_anew:
                line = replace(line, edit=self._fate_of_edit(step, past_start=past_start))
            lines.append(line)
        return lines, self._replay_blocker(options, lines, start) or self._must_fail(options, lines)

    def _fate_of_edit(self, step: Step, *, past_start: int) -> EditFate:
        return EditFate.KEPT

    def _must_fail(self, options: Options, lines: list[Line]) -> Blocker | None:
        """Why this replay is certain to stop where the run did."""
        step = self.failed
        if self.letter.reason != StopReason.INVALID_ACTION or options.edits:
            return None
        if step is None or not step.is_forward or step.accepted:
            return None
        try:
            self.validated_edit(step, step.payload)
        except Rejected as error:
            problem = safe_text(str(error), 500, secrets_in(step.payload)).rstrip(".")
            return Blocker(Code.STILL_INVALID, {"step": step.step_id, "problem": problem})
        return None

    def _replay_line(
        self, step: Step, options: Options, *, past_start: int, stood_before: set[str]
    ) -> Line:
        """`past_start` is the step's place, counted from where the replay starts."""
        if step.status == StepStatus.UNKNOWN:
            if options.resend and resend_safe_until(step):
                return Line(step, Treatment.RESENDS, step.tool)
            return Line(step, Treatment.BLOCKED, step.tool)
        if step.accepted and past_start < 0:
            return Line(step, Treatment.REUSED)
        if options.edits and step == self.failed and _rests_on_a_verdict(step):
            treatment = Treatment.MAY_REPEAT
        elif step.had_effect or step.step_id in stood_before:
            treatment = Treatment.REPEATS
        else:
            treatment = Treatment.RUNS
        return Line(step, treatment, step.tool, again=step.accepted)

    def _replay_blocker(self, options: Options, lines: list[Line], start: int) -> Blocker | None:
        rewinds = any(line.step.accepted for line in lines[start:])
        if self.doubts and (rewinds or not _resends_all_doubt(lines)):
            return Blocker(Code.DOUBT)
        if undone := self._first_undone(before=start):
            return Blocker(Code.PARTLY_UNDONE, {"step": undone.step_id})
        if options.edits and (rewinds or not self.editable_step()):
            return Blocker(Code.NOT_EDITABLE)
        deadline = options.expires_at or self.run.expires_at
        if deadline and deadline <= timezone.now():
            return Blocker(Code.EXPIRED)
        return None

    def _first_undone(self, *, before: int) -> Step | None:
        undone_rows = {undo.undoes_id for undo in self.undoing if undo.accepted}
        if not undone_rows:
            return None
        undone = {step.step_id for step in self.steps if step.pk in undone_rows}
        return next((step for step in self.forward[:before] if step.step_id in undone), None)

    def prepare_replay(self, plan: Plan, retries: Retries) -> Facts:
        """An edit or a repeat gets a new row; a step that failed keeps its own."""
        options = plan.options
        edited = None
        if options.edits:
            edited = self.editable_step()
        rewinds = plan.rewinds
        if rewinds:  # what a person said yes to rested on the steps that are now made again
            approvals.revoke([line.step for line in plan.lines if not line.step.accepted])
        for line in plan.lines:
            if line.step == edited:
                steps.supersede(line.step, payload=options.payload, edited=True, provisional=False)
            elif line.treatment == Treatment.KEPT:
                retries.kept.append(line.step)
            elif line.treatment not in (Treatment.REUSED, Treatment.REFUSED):
                self._prepare_line(line, retries, rewinds=rewinds)
        _retire(self.undoing)
        return {
            "from_step": options.from_step,
            "repeats": step_ids(plan.repeats),
            "kept": step_ids(plan.treated(Treatment.KEPT)),
            "resent": step_ids(plan.treated(Treatment.RESENDS)),
            "edited": edited and edited.step_id,
            "may_lose_edits": step_ids(plan.losing_edits),
            "expires_at": options.expires_at and options.expires_at.isoformat(),
            "closed": options.close or None,
        }

    def _prepare_line(self, line: Line, retries: Retries, *, rewinds: bool) -> None:
        if line.again:
            steps.supersede(line.step, provisional=False)
        elif line.step.status != StepStatus.PENDING:
            retries.firm.append(line.step)

    # Compensation

    def _plan_compensation(self) -> tuple[list[Line], Blocker | None]:
        lines = [Line(step, Treatment.BLOCKED) for step in self.doubts]
        latest_first = sorted(self.standing, key=_when_accepted, reverse=True)
        for step in latest_first:
            if tool := undo_tool(step):
                lines.append(Line(step, Treatment.UNDOES, tool))
            else:
                lines.append(Line(step, Treatment.STANDS))
        return lines, self._compensation_blocker(lines)

    def _compensation_blocker(self, lines: list[Line]) -> Blocker | None:
        if self.doubts:
            return Blocker(Code.DOUBT)
        if self.undoing or any(line.tool for line in lines):
            return None
        if lines:
            return Blocker(Code.CANNOT_BE_UNDONE)
        return Blocker(Code.NOTHING_TO_UNDO)

    def _compensation_after_a_restore(
        self, lines: list[Line], blocker: Blocker | None
    ) -> tuple[list[Line], Blocker | None]:
        """The run may have gone on since the backup, or have been compensated already."""
        extended = []
        for step in self.forward:
            if not step.accepted and not step.doubt and self._may_have_run(step):
                extended.append(Line(step, Treatment.MAY_HAVE_RUN))
        for line in lines:
            extended.append(line)
            if line.treatment != Treatment.UNDOES:
                continue
            undo = undo_stand_in(line.step, line.tool)
            if self._may_have_run(undo):
                label = f"the undo of {line.name}"
                extended.append(Line(undo, Treatment.MAY_HAVE_RUN, label=label))
        if blocker and blocker.code == Code.NOTHING_TO_UNDO:
            blocker = Blocker(Code.NOTHING_KNOWN_TO_UNDO)
        return extended, blocker

    def _may_have_run(self, step: Step) -> bool:
        tool = catalog().tool_of(step)
        return tool is not None and recovery.may_have_run(self.run, step.step_id, tool)

    def prepare_compensation(self, plan: Plan) -> Facts:
        """An undo that was begun before is tried again under its own key."""
        begun = {undo.undoes_id: undo for undo in self.undoing if not undo.accepted}
        to_undo = plan.treated(Treatment.UNDOES)
        for position, line in enumerate(to_undo, start=next_position(self.run)):
            if undo := begun.pop(line.step.pk, None):
                _try_undo_again(undo, line.tool, position)
            else:
                undo_step(line.step, line.tool, position).save()
        _retire(list(begun.values()))  # begun with a tool that the configuration no longer names
        return {
            "undoes": step_ids(to_undo),
            "cannot_undo": step_ids(plan.treated(Treatment.STANDS)),
        }

    # Verdicts

    def go_on_blocker(self, step: Step) -> Blocker | None:
        """Going on must not be a way around a compensation or an approval."""
        if step.undoes_id:
            whole = self.plan(BatchAction.COMPENSATE)
        elif self.undoing:
            return Blocker(Code.COMPENSATION_BEGUN)
        else:
            whole = self.plan(BatchAction.REPLAY)
        rest = [line for line in whole.lines if line.step.pk not in (step.pk, step.undoes_id)]
        return replace(whole, lines=rest).needs_approval

    def left_behind_by(self, step: Step) -> list[Step]:
        """Those that were in flight beside it, and certainly did not happen."""
        rejected = [other for other in self.forward if other.status == StepStatus.REJECTED]
        return [other for other in rejected if other.pk != step.pk and not other.refused]

    def after_verdict(self, step: Step) -> AfterVerdict:
        """Whatever was under way goes on, once nothing else waits for a verdict."""
        if self.doubts or self.divergence or not self.verdict_can_resume(step):
            return AfterVerdict.STAY
        if step.undoes_id:
            return AfterVerdict.RESUME_COMPENSATION
        return AfterVerdict.RESUME


class OpenRun(StepList):
    """Once its stored steps are replayed, it is open to its agent again."""

    has_agent = True

    def _further_tools(self, options: Options) -> list[Tool]:
        if options.close:
            return []
        return catalog().workers_tools()


def _resends_all_doubt(lines: list[Line]) -> bool:
    treatments = {line.treatment for line in lines}
    return Treatment.RESENDS in treatments and Treatment.BLOCKED not in treatments


def _rests_on_a_verdict(step: Step) -> bool:
    """Were the verdict wrong, the old key would stop a repeat. An edit goes under a new one."""
    return step.effect == "idempotent" and step.events.filter(kind=EventKind.VERDICT).exists()


def _when_accepted(step: Step) -> tuple[Any, int]:
    return step.closed_at, step.pk


def _try_undo_again(undo: Step, tool: str, position: int) -> None:
    undo.position = position  # late evidence may have added an effect to undo before it
    undo.save(update_fields=["position"])
    if undo.tool == tool:
        steps.try_again(undo)
    else:
        assert undo.undoes
        steps.supersede(undo, tool=tool, declared=undo_declaration(undo.undoes, tool))


def _retire(unwanted: list[Step]) -> None:
    if unwanted:
        steps.retire(Step.objects.filter(pk__in=[step.pk for step in unwanted]))
