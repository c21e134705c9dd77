"""Work that ran elsewhere, and goes back to its source."""

from operator import attrgetter
from typing import Any

from django.db.models import Q

from deadletters.blockers import Blocker, Code
from deadletters.kinds.base import AfterVerdict, Facts, Retries, StoppedRun
from deadletters.models import Letter
from deadletters.plans import Line, Options, Plan, Treatment, resend_safe_until, step_ids
from evidence.catalog import catalog
from evidence.masking import MASK
from evidence.models import LIVE, Run, Step, StepStatus
from evidence.redaction import holds_mask
from evidence.steps import own_step
from evidence.tools.sources.base import PREFIX, UNDO_REQUEST, Source
from evidence.transitions import steps
from evidence.values import digest

# Nixie's own steps in a reported run
REPLAY = "(replay)"  # the call that hands the task back
UNDO = "(compensation)"  # the call that undoes its effects; after UNDO_REQUEST, its outcome
OUTCOME = "(outcome)"  # what became of a replay at the source
OWN_STEPS = (REPLAY, UNDO_REQUEST, UNDO, OUTCOME)

THE_TASK = "the task"


class ReportedTask(StoppedRun):
    """Its completed steps are only names, on the letter.

    Rows are kept for the steps in doubt, and for Nixie's own calls to the source.
    """

    starts_from_input = True
    plans_read_input = True
    steps_have_rows = False
    can_be_cancelled = False
    verdict_takes_receipt = False

    @property
    def source(self) -> Source | None:
        """Where it goes back to, if nixie.toml says."""
        return catalog().source(self.run.source)

    @property
    def completed_elsewhere(self) -> list[str]:
        """Those that were reported, and those that a verdict has added."""
        names = list(self.letter.completed_steps)
        for step in self.steps:
            if step.accepted and step.step_id not in OWN_STEPS and step.step_id not in names:
                names.append(step.step_id)
        return names

    @property
    def forward(self) -> list[Step]:
        """Stand-ins for the completed steps. Each is an effect, unless its record says "read"."""
        reads = set(self.letter.traced("read_steps"))
        return [
            steps.completed_elsewhere(name, read=name in reads) for name in self.completed_elsewhere
        ]

    @property
    def undoing(self) -> list[Step]:
        """The call that asks the source to undo its work."""
        return list(filter(None, [self._row(UNDO_REQUEST), self._row(UNDO)]))

    @property
    def standing(self) -> list[Step]:
        """The source undoes all of them, or none."""
        if self._accepted(UNDO):
            return []
        names = self.letter.standing_among(self.completed_elsewhere)
        return [steps.completed_elsewhere(name) for name in names]

    @property
    def payload(self) -> Any:
        """The original, or a person's edit of it."""
        sent = self._last_sent()
        if sent and sent.edited and sent.payload:
            return sent.payload["originalPayload"]
        return self.run.input

    def editable_step(self) -> Step | None:
        """A stand-in for the whole task."""
        if self.source is None or self.doubts or self._lasting_problem(self.source):
            return None
        return Step(step_id=THE_TASK, tool=PREFIX + self.run.source, payload=self.payload)

    def validated_edit(self, step: Step, payload: Any) -> Any:
        """As it is: the plan asks the source whether it would take it."""
        return payload

    def undo_discard_blocker(self) -> Blocker | None:
        """A task has one open letter at a time."""
        live = Run.objects.filter(LIVE, task_id=self.run.task_id, source=self.run.source)
        later = Letter.objects.filter(Q(previous=self.letter) | Q(run__in=live))
        if latest := later.order_by("pk").last():
            return Blocker(Code.REPORTED_AGAIN, {"letter": latest.pk})
        return None

    def search_terms(self) -> dict[str, str]:
        """The id that its source knows it by."""
        return {"Task": self.run.task_id}

    # Verdicts

    def go_on_blocker(self, step: Step) -> Blocker | None:
        """None, since going on sends nothing."""
        return None

    def verdict_takes_result(self, step: Step) -> bool:
        """A replay hands it to the task in place of what the step would have returned."""
        return step.step_id not in OWN_STEPS and bool(self.source and self.source.keeps_results)

    def verdict_can_resume(self, step: Step) -> bool:
        """On the task's own steps a verdict only corrects the trace: handing back is a replay."""
        return step.step_id in OWN_STEPS

    def after_verdict(self, step: Step) -> AfterVerdict:
        """It depends on which of Nixie's own steps was in doubt."""
        if not self.verdict_can_resume(step) or self.doubts:
            return AfterVerdict.STAY
        if step.step_id in (UNDO, UNDO_REQUEST):
            return AfterVerdict.RESUME_COMPENSATION
        if step.step_id == OUTCOME:
            return AfterVerdict.SUCCEED
        return AfterVerdict.RESUME

    # Plans

    def _plan_replay(self, options: Options) -> tuple[list[Line], Blocker | None]:
        """The source is told which steps to skip. A last line stands for the call, and the rest."""
        start = self._start_of(options)
        completed = self.forward
        lines = [Line(step, Treatment.REUSED) for step in completed[:start]]
        for step in completed[start:]:
            lines.append(Line(step, Treatment.REPEATS if step.had_effect else Treatment.RUNS))
        for step in self.steps:
            if step.doubt and step.step_id != REPLAY:
                lines.append(Line(step, Treatment.BLOCKED))
        lines.append(self._call_line(REPLAY, self._treatment_of_task(options), label=THE_TASK))
        return lines, self._replay_blocker(options, lines)

    def _treatment_of_task(self, options: Options) -> Treatment:
        doubt = self.first_doubt
        if doubt and doubt.step_id == REPLAY:
            unchanged = not options.from_step and not options.edits
            if options.resend and unchanged and resend_safe_until(doubt):
                return Treatment.RESENDS
            return Treatment.BLOCKED
        if self._accepted(OUTCOME) or (self._accepted(REPLAY) and not self._row(OUTCOME)):
            return Treatment.REPEATS
        if self.letter.trace_known or (self.source and self.source.safe_to_repeat):
            return Treatment.RUNS
        return Treatment.MAY_REPEAT

    def _replay_blocker(self, options: Options, lines: list[Line]) -> Blocker | None:
        if self.source is None:
            return Blocker(Code.NO_SOURCE)
        if any(line.treatment == Treatment.BLOCKED for line in lines):
            return Blocker(Code.DOUBT)
        if self._is_being_undone():
            return Blocker(Code.UNDONE_AT_SOURCE)
        if problem := self._lasting_problem(self.source):
            return Blocker(Code.NOT_WHOLE, {"problem": problem})
        if problem := self._payload_problem(self.source, options):
            return Blocker(Code.UNFIT_PAYLOAD, {"problem": problem})
        return None

    def _is_being_undone(self) -> bool:
        """In whole or in part; or an undo is queued, and nobody has said that it did nothing."""
        if self._accepted(UNDO) or self.letter.traced("undone_steps") or self._undo_so_far():
            return True
        return self._accepted(UNDO_REQUEST) and not self._row(UNDO)

    def _undo_so_far(self) -> dict[str, Any]:
        """The trace of the latest undo task that completed steps of its own and then failed."""
        requests = [step for step in self.steps if step.step_id == UNDO_REQUEST]
        for request in sorted(requests, key=attrgetter("generation"), reverse=True):
            if request.result:
                return request.result
        return {}

    def _lasting_problem(self, source: Source) -> str:
        return source.lasting_problem(self.run.input, self.letter.payload_problem)

    def _payload_problem(self, source: Source, options: Options) -> str:
        if self.letter.payload_problem and not self._is_edited(options):
            return self.letter.payload_problem
        payload = self._payload_for(options)
        if not source.allow_masks and holds_mask(payload):
            return f"It holds {MASK} in place of a secret."
        if options.edits and (problem := source.edit_problem(self.run.input, payload)):
            return problem
        return source.problem(payload)

    def _plan_compensation(self) -> tuple[list[Line], Blocker | None]:
        lines = [Line(step, Treatment.UNDOES) for step in reversed(self.standing)]
        is_queued = self.source and self.source.reports_undo and not self._accepted(UNDO)
        lines.append(self._call_line(UNDO_REQUEST if is_queued else UNDO, Treatment.RUNS))
        return lines, self._compensation_blocker()

    def _compensation_blocker(self) -> Blocker | None:
        if self.source is None:
            return Blocker(Code.NO_SOURCE)
        if not self.source.can_compensate:
            return Blocker(Code.SOURCE_CANNOT_UNDO)
        if self.letter.trace_known and not self.standing and not self.steps:
            return Blocker(Code.NOTHING_TO_UNDO)
        if self.doubts:
            return Blocker(Code.DOUBT)
        if problem := self.source.undo_problem(self.payload):
            return Blocker(Code.UNFIT_PAYLOAD, {"problem": problem})
        return None

    def _call_line(self, name: str, treatment: Treatment, *, label: str = "") -> Line:
        tool = PREFIX + self.run.source
        return Line(Step(step_id=name, tool=tool), treatment, tool, label=label)

    # Actions

    def prepare_replay(self, plan: Plan, retries: Retries) -> Facts:
        """Leave the run one step to take: the call that hands it back."""
        return self._prepare_call(plan)

    def prepare_compensation(self, plan: Plan) -> Facts:
        """Leave the run one step to take: the call that asks the source to undo it."""
        return self._prepare_call(plan)

    def _prepare_call(self, plan: Plan) -> Facts:
        call = plan.lines[-1]
        envelope = self._envelope(plan)
        kept = self._row_to_keep(call, envelope)
        over = self.run.steps.filter(~Q(status=StepStatus.ACCEPTED) | Q(step_id__in=OWN_STEPS))
        if kept is None:
            steps.retire(over)
            self._add_call(call, envelope, plan.options)
        else:
            steps.retire(over.exclude(pk=kept.pk))
            if not kept.accepted:
                steps.try_again(kept)
        return {
            "source": self.run.source,
            "from_step": plan.options.from_step,
            "repeats": step_ids(plan.repeats),
            "undoes": step_ids(plan.treated(Treatment.UNDOES)),
            "edited": plan.options.edits or None,
        }

    def _row_to_keep(self, call: Line, envelope: dict[str, Any]) -> Step | None:
        """An earlier row of this call, if it should keep its key."""
        earlier = self._row(call.step.step_id)
        if earlier is None or call.treatment == Treatment.RESENDS:
            return earlier
        if earlier.accepted:  # a replay may be repeated, but nothing is undone twice
            awaits_report = earlier.step_id == UNDO_REQUEST and not self._row(UNDO)
            keep = earlier.step_id == UNDO or awaits_report
        else:
            keep = earlier.fingerprint == digest(envelope)
        if keep:
            return earlier
        return None

    def _add_call(self, call: Line, envelope: dict[str, Any], options: Options) -> None:
        name = call.step.step_id
        step = own_step(self.run, name, tool=call.tool, payload=envelope)
        step.fingerprint = digest(envelope)
        step.edited = name == REPLAY and self._is_edited(options)
        step.save()

    def _envelope(self, plan: Plan) -> dict[str, Any]:
        completed = self.completed_elsewhere
        checkpoint = self.letter.last_checkpoint or None
        if plan.options.from_step:
            completed = completed[: completed.index(plan.options.from_step)]
            checkpoint = next(reversed(completed), None)
        trace: dict[str, Any] = {}
        if completed or self.letter.trace_known:
            trace["completedSteps"] = completed
        trace["lastCheckpoint"] = checkpoint
        if results := self._results_of(completed):
            trace["stepResults"] = results
        envelope = {
            "type": plan.action.value,
            "taskId": self.run.task_id,
            "workflow": self.run.workflow,
            "originalPayload": self._payload_for(plan.options),
            "executionTrace": trace,
        }
        if undone := self._undo_so_far():
            envelope["undoTrace"] = undone
        return envelope

    def _results_of(self, completed: list[str]) -> dict[str, Any]:
        """As reported, or as a verdict gave them. One that an export has masked is none."""
        results = dict(self.run.result or {})
        for step in self.steps:
            if step.accepted and step.step_id in completed and step.result is not None:
                results[step.step_id] = step.result
        return {
            name: results[name]
            for name in completed
            if name in results and not holds_mask(results[name])
        }

    # Its rows

    def _checkpoint(self) -> str:
        return self.letter.last_checkpoint  # the source's own word

    def _payload_for(self, options: Options) -> Any:
        if options.edits:
            return options.payload
        return self.payload

    def _is_edited(self, options: Options) -> bool:
        sent = self._last_sent()
        return options.edits or (sent is not None and sent.edited)

    def _last_sent(self) -> Step | None:
        """The latest call that handed the task back, even if a compensation has retired it."""
        calls = [step for step in self.steps if step.step_id == REPLAY]
        return max(calls, key=attrgetter("generation"), default=None)

    def _row(self, name: str) -> Step | None:
        for step in self.steps:
            if step.step_id == name and not step.superseded:
                return step
        return None

    def _accepted(self, name: str) -> bool:
        step = self._row(name)
        return step is not None and step.accepted
