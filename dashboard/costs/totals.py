"""Reads the rollups of cost: by workflow, by prompt and model, and by cause."""

from dataclasses import dataclass
from typing import Any

from django.db.models import F, FloatField, Q, QuerySet, Sum
from django.db.models.functions import Cast

from dashboard.costs.cells import OTHER_CAUSES
from dashboard.measures.series import Span
from dashboard.models import FOR_GOOD, CauseRollup, PromptRollup
from deadletters.models import CallOutcome, Cause
from deadletters.spending.amounts import Spend, sums
from evidence.masking import mask_text

MOST_ROWS = 50
# A prompt stands out once so many of its calls or runs have failed, and so large a share of them.
SEVERAL = 3
HIGH_SHARE = 20  # percent

FAILED_CALLS = ~Q(outcome=CallOutcome.ANSWERED)


@dataclass(frozen=True)
class Share:
    """Some of a number of calls or runs."""

    part: int
    whole: int

    @property
    def percent(self) -> float | None:
        """None where there is nothing to take a share of."""
        return 100 * self.part / self.whole if self.whole else None

    @property
    def is_high(self) -> bool:
        """Whether it deserves a look."""
        return self.part >= SEVERAL and (self.percent or 0) >= HIGH_SHARE


@dataclass(frozen=True, kw_only=True)
class WorkflowRow:
    """What a workflow spent, and what its failures cost."""

    workflow: str
    spend: Spend
    failures: Spend


@dataclass(frozen=True, kw_only=True)
class PromptRow:
    """How one prompt version did with one model, in one workflow."""

    workflow: str
    model: str
    prompt_version: str
    spend: Spend
    failed: Share  # of its calls
    invalid: Share  # of its calls; they are among the failed
    failed_runs: Share

    @property
    def name(self) -> str:
        """What a person knows it as."""
        return prompt_name(self.model, self.prompt_version)


@dataclass(frozen=True, kw_only=True)
class CauseRow:
    """What the runs of one cause's letters had spent when they failed."""

    cause: int | None  # None for the causes that share a row
    title: str
    letters: int
    spend: Spend


def overall(span: Span) -> dict[str, Spend]:
    """All calls, those that failed, and those of runs that then failed."""
    calls = span.cells_in(PromptRollup)
    return {
        "total": Spend.summed(calls.aggregate(**sums())),
        "failed_calls": Spend.summed(calls.filter(FAILED_CALLS).aggregate(**sums())),
        "failed_runs": Spend.summed(span.cells_in(CauseRollup).aggregate(**sums())),
    }


def by_workflow(span: Span) -> list[WorkflowRow]:
    """The dearest first."""
    groups = _dearest(span.cells_in(PromptRollup), "workflow")
    failed = span.cells_in(CauseRollup).filter(workflow__in=[row["workflow"] for row in groups])
    failures = {row["workflow"]: Spend.summed(row) for row in _dearest(failed, "workflow")}
    return [
        WorkflowRow(
            workflow=group["workflow"],
            spend=Spend.summed(group),
            failures=failures.get(group["workflow"], Spend()),
        )
        for group in groups
    ]


def by_prompt(span: Span) -> list[PromptRow]:
    """The worst first. A share counts for less while it rests on few calls or runs."""
    groups = span.cells_in(PromptRollup).values("workflow", "model", "prompt_version")
    groups = groups.annotate(
        **sums("runs", "failed_runs"),
        failed=Sum("calls", filter=FAILED_CALLS, default=0),
        invalid=Sum("calls", filter=Q(outcome=CallOutcome.INVALID), default=0),
    )
    badness = _cautious("failed", "all_calls") + _cautious("all_failed_runs", "all_runs")
    worst_first = groups.order_by(badness.desc(), "-all_calls", "workflow", "prompt_version")
    return [
        PromptRow(
            workflow=group["workflow"],
            model=mask_text(group["model"]),
            prompt_version=mask_text(group["prompt_version"]),
            spend=Spend.summed(group),
            failed=Share(group["failed"], group["all_calls"]),
            invalid=Share(group["invalid"], group["all_calls"]),
            failed_runs=Share(group["all_failed_runs"], group["all_runs"]),
        )
        for group in worst_first[:MOST_ROWS]
    ]


def suspect_prompts(span: Span) -> list[PromptRow]:
    """Those with much invalid output, or whose runs fail while those of another prompt do not.

    An outage fails the runs of every prompt alike, and so makes none a suspect.
    """
    rows = by_prompt(span)
    sound = {
        row.workflow
        for row in rows
        if row.failed_runs.whole >= SEVERAL and (row.failed_runs.percent or 0) < HIGH_SHARE
    }
    return [
        row
        for row in rows
        if row.invalid.is_high or (row.failed_runs.is_high and row.workflow in sound)
    ]


def by_cause(span: Span) -> list[CauseRow]:
    """The dearest first."""
    groups = _dearest(span.cells_in(CauseRollup), "cause", "letters")
    titles = cause_titles([group["cause"] for group in groups])
    return [
        CauseRow(
            cause=group["cause"] or None,
            title=titles[group["cause"]],
            letters=group["all_letters"],
            spend=Spend.summed(group),
        )
        for group in groups
    ]


def of_cause(cause: Cause) -> CauseRow:
    """Over all time, also the letters that retention has removed."""
    group = CauseRollup.objects.filter(grain=FOR_GOOD, cause=cause.pk).aggregate(**sums("letters"))
    return CauseRow(
        cause=cause.pk, title=cause.title, letters=group["all_letters"], spend=Spend.summed(group)
    )


def cause_titles(ids: list[int]) -> dict[int, str]:
    """The words for each of these causes."""
    titles = {pk: f"cause {pk}" for pk in ids}
    titles |= {cause.pk: cause.title for cause in Cause.objects.filter(pk__in=ids)}
    return titles | {OTHER_CAUSES: "Other causes"}


def prompt_name(model: str, prompt_version: str) -> str:
    """A prompt version with its model, in words."""
    return f"{prompt_version or 'no prompt version'} · {model or 'unnamed model'}"


def _dearest(cells: QuerySet[Any], by: str, *also: str) -> list[dict[str, Any]]:
    groups = cells.values(by).annotate(**sums(*also))
    return list(groups.order_by("-all_known_usd", "-all_calls", by)[:MOST_ROWS])


def _cautious(part: str, whole: str) -> Any:
    return Cast(part, FloatField()) / (Cast(F(whole), FloatField()) + SEVERAL)
