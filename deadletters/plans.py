"""What an action would do to the world, worked out before anyone confirms it.

Each kind of run, in `deadletters.kinds`, makes its own plans out of these parts.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import Literal, NamedTuple

from django.db.models import TextChoices
from pydantic import BaseModel, ConfigDict

from deadletters.blockers import Blocker, Code
from deadletters.models import BatchAction, Letter
from evidence.catalog import catalog
from evidence.config import config
from evidence.models import ApprovalStatus, Step
from evidence.policy import may_send
from evidence.requests import Moment, Payload
from evidence.tools.base import Tool
from evidence.values import digest


class Treatment(TextChoices):
    """What a plan does with one step. The API calls it `mark`."""

    REUSED = "reused", "Reused"
    KEPT = "kept", "Kept as it was sent"
    RUNS = "runs", "Runs"
    REFUSED = "refused_again", "Its refusal is reused"
    REPEATS = "repeats_effect", "Repeats an effect"
    MAY_REPEAT = "may_repeat", "May repeat an effect"
    BLOCKED = "blocked_by_doubt", "Blocked by doubt"
    RESENDS = "resends", "Resent under its key"
    MAY_HAVE_RUN = "may_have_run", "May have run since the backup"
    UNDOES = "undoes", "Will be undone"
    STANDS = "stands", "Cannot be undone"
    HAPPENED = "happened", "Happened"
    DID_NOT_HAPPEN = "did_not_happen", "Did not happen"


class EditFate(TextChoices):
    """What a replay does with an edit that a person made earlier."""

    KEPT = "kept", "Keeps the edit"
    AT_RISK = "may_be_lost", "May lose the edit"  # unless the code asks for the very same call
    LOST = "lost", "Loses the edit"


class Options(BaseModel):
    """How to replay."""

    model_config = ConfigDict(extra="forbid")

    from_step: str | None = None
    payload: Payload = None  # replaces the failed step's
    resend: bool = False  # send a step in doubt again, where its provider drops repeats
    may_repeat: bool = False  # in a batch: take letters whose trace is not known
    keep_sent: bool = False  # let finished steps stand that the code now asks for differently
    expires_at: Moment | None = None
    close: bool = False  # take no more steps from the run's outside agent

    @property
    def edits(self) -> bool:
        """Whether a person has changed the payload."""
        return self.payload is not None


@dataclass(frozen=True)
class Line:
    """One step in a plan."""

    step: Step
    treatment: Treatment
    tool: str = ""  # the one that would be called, if any
    again: bool = False  # it was accepted, and its row gives way to a new one
    label: str = ""  # where the step's id would mean nothing to a person
    edit: EditFate | None = None  # of an edited step that would be called

    @property
    def name(self) -> str:
        """What a person knows the step as."""
        return self.label or self.step.step_id

    @property
    def called(self) -> Tool | None:
        """The tool that would be called, if Nixie knows it."""
        if self.tool == self.step.tool:
            return catalog().tool_of(self.step)
        return catalog().tools.get(self.tool)


class Verdict(NamedTuple):
    """What a batch is to say of one step in doubt."""

    step_id: str
    outcome: Literal["accepted", "rejected"]
    provider_message_id: str = ""
    then: Literal["continue", "hold"] = "hold"


@dataclass(frozen=True)
class Plan:
    """One action on one letter, step by step."""

    action: BatchAction
    letter: Letter
    lines: list[Line]
    blocker: Blocker | None = None  # why it may not be carried out
    options: Options = field(default_factory=Options)
    verdicts: list[Verdict] = field(default_factory=list)  # of a batch that settles doubt
    may_reach: list[str] = field(default_factory=list)  # sensitive tools, beyond its lines
    misfit: Step | None = None  # where the run stops again, unless its code has been put back

    @property
    def goes_on(self) -> bool:
        """Whether its verdicts let the run go on."""
        return any(verdict.then == "continue" for verdict in self.verdicts)

    def treated(self, *treatments: Treatment) -> list[Line]:
        """The lines with one of these treatments."""
        return [line for line in self.lines if line.treatment in treatments]

    @property
    def repeats(self) -> list[Line]:
        """The lines whose effect may happen a second time."""
        return self.treated(Treatment.REPEATS, Treatment.MAY_REPEAT)

    @property
    def blocked_at(self) -> str:
        """The id of the step that its blocker is about, if that is about one."""
        if self.blocker is None:
            return ""
        return self.blocker.facts.get("step", "")

    @property
    def losing_edits(self) -> list[Line]:
        """The lines that may be sent without a person's correction."""
        return [line for line in self.lines if line.edit in (EditFate.AT_RISK, EditFate.LOST)]

    @cached_property
    def rewinds(self) -> bool:
        """Whether it takes a step again that the run had gone past, with a result or a refusal."""
        for line in self.lines:
            caught = line.step.refused and line.step.pk != self.letter.step_id
            if line.again or (caught and line.step.step_id == self.options.from_step):
                return True
        return False

    @cached_property
    def will_ask(self) -> list[Line]:
        """The lines whose call will first wait for a person's yes."""
        if self.action != BatchAction.REPLAY:
            return []
        return [line for line in self.lines if line.tool and self._asks(line)]

    def _asks(self, line: Line) -> bool:
        """An earlier yes holds only for the same row, and not through a rewind."""
        tool = line.called
        if tool is None or not (tool.approve or tool.approve_if is not None):
            return False
        step = line.step
        if self.options.edits and step.pk == self.letter.step_id:
            return tool.needs_approval(self.options.payload)
        if not tool.needs_approval(step.payload):
            return False
        if self.rewinds or step.key_spent:
            return True
        return not step.approvals.filter(status=ApprovalStatus.APPROVED, revoked=False).exists()

    @property
    def sensitive(self) -> list[str]:
        """The tools marked `sensitive` that it would call, undo or give a verdict on."""
        tools = []
        for line in self.lines:
            if line.tool:
                tools += [line.called, catalog().tool_of(line.step)]
        for line in self.treated(Treatment.HAPPENED, Treatment.DID_NOT_HAPPEN):
            tools.append(catalog().tool_of(line.step))
        return sorted({tool.name for tool in tools if tool and tool.sensitive})

    @property
    def needs_approval(self) -> Blocker | None:
        """Why a second operator must agree, if one must."""
        return approval_needed(
            repeats=len(self.repeats), sensitive=self.sensitive, may_reach=self.may_reach
        )

    @property
    def hash(self) -> str:
        """Binds a confirmation to what was shown. Batches store it, so its recipe is fixed."""
        lines = [(line.step.pk, line.step.status, line.treatment, line.tool) for line in self.lines]
        return digest(
            [self.action, self.letter.pk, self.letter.version, lines, self.options.payload]
        )

    @property
    def steps_hash(self) -> str:
        """As `hash`, but for any edit: a person who types one needs no page to show it to them."""
        return replace(self, options=Options()).hash


def approval_needed(
    *, repeats: int, sensitive: list[str], may_reach: list[str], letters: int = 1
) -> Blocker | None:
    """What `[approvals]` in nixie.toml says about a plan or a batch with these totals."""
    rules = config().approvals
    if rules.repeats and repeats:
        return Blocker(Code.APPROVE_REPEAT)
    if rules.sensitive and sensitive:
        return Blocker(Code.APPROVE_SENSITIVE, {"tools": sensitive})
    if rules.sensitive and may_reach:
        return Blocker(Code.APPROVE_MAY_REACH, {"tools": may_reach})
    if rules.larger_than is not None and letters > rules.larger_than:
        return Blocker(Code.APPROVE_SIZE, {"limit": rules.larger_than})
    return None


def sensitive_within(workflow: str, tools: Iterable[Tool]) -> list[str]:
    """The names of those tools that are sensitive, and that this workflow may use."""
    names = {tool.name for tool in tools if tool.sensitive}
    allowed = config().tools_of(workflow)
    if allowed is not None:
        names &= set(allowed)
    return sorted(names)


def step_ids(lines: list[Line]) -> list[str]:
    """The ids of these lines' steps."""
    return [line.step.step_id for line in lines]


def undo_tool(step: Step) -> str:
    """The name of the tool that undoes this step, if it has one."""
    tool = catalog().tool_of(step)
    if tool is None:
        return ""
    return tool.compensate_with or ""


def resend_safe_until(step: Step) -> datetime | None:
    """While this is ahead, the provider drops a second call under the key of a step in doubt."""
    tool = catalog().tool_of(step)
    if tool is None or not step.doubt or not may_send(step, tool):
        return None
    return tool.resend_safe_until(step.first_called_at)
