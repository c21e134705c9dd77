"""Groups letters by cause, and says in plain words what the facts suggest."""

import re
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Any

from django.contrib.postgres.expressions import ArraySubquery
from django.contrib.postgres.fields import ArrayField
from django.db.models import Case, Exists, Func, IntegerField, OuterRef, Q, QuerySet, Subquery, When
from django.db.models.expressions import RawSQL
from django.utils import timezone

from deadletters import tallies
from deadletters.models import Cause, Letter, LetterStatus
from evidence import policy, providers
from evidence.engine import last_resort
from evidence.errors import NotFound
from evidence.letters import (
    EXPIRED,
    NOT_REPORTED,
    NOT_RESENT,
    RESTORED,
    RESULT_NOT_KEPT,
    VERDICT_CONTRADICTED,
    Failure,
)
from evidence.models import SAID_NO, Run, RunStatus, StopReason
from evidence.values import digest

TREND_HOURS = 24
LATEST_REPLAYS = 20
RECENT_FAILURE = timedelta(seconds=30)
# Reasons that end when the provider recovers.
OUTAGE = (StopReason.EXHAUSTED, StopReason.CIRCUIT_OPEN)
# The codes of doubt that does not come from a provider's failure to answer.
_OTHER_DOUBT = (
    policy.WORKER_LOST,
    policy.AGENT_LOST,
    last_resort.ENGINE_FAILED,
    last_resort.CODE_TIMEOUT,
    NOT_RESENT,
    RESTORED,
    VERDICT_CONTRADICTED,
    NOT_REPORTED,
    EXPIRED,
)
# The letters that a failing provider leaves behind, in doubt or not.
OF_AN_OUTAGE = Q(cause__reason__in=OUTAGE) | (
    Q(cause__reason=StopReason.UNKNOWN_OUTCOME, step__isnull=False)
    & ~Q(cause__error_code__in=_OTHER_DOUBT)
)

_VARYING = {
    "‹address›": r"<?[^\s<>@'\"(),;]{1,64}@[\w.-]*\w>?",
    "‹url›": r"\bhttps?://[^\s'\"<>]+",
    # One mark for numbers and ids, as a hex id may happen to be all digits: a number or a time,
    # a word with a digit in it, a prefixed id such as cus_QxTbWmKa, or a run of hex letters.
    "‹n›": r"(?<![\w.-])\d+(?:[.,:/T -]\d+)*Z?(?![\w-])"
    r"|\b(?=[\w-]*\d)\w[\w-]*|\b[a-z]{2,5}_(?=[a-z]*[A-Z])\w{8,}|\b[a-f]{8,}\b",
}

ADVICE = {
    StopReason.REJECTED: "The same input will be refused again, unless something changed at the "
    "provider. Correct it under Replay, or give the run up.",
    StopReason.INVALID_ACTION: "The same input will be refused again. Under Replay, change "
    "what is asked for.",
    StopReason.INVALID_OUTPUT: "The reply broke its schema. A model may answer better on a "
    "replay; an effect that was accepted is not repeated.",
    StopReason.UNKNOWN_OUTCOME: "Check with the provider whether the step happened, then "
    "resolve it.",
    StopReason.CRASHED: "Nothing is in doubt. Find out what ends the process, then replay.",
    StopReason.EXPIRED: "If the work is still wanted, replay it with a new deadline.",
    StopReason.WORKFLOW_ERROR: "The workflow's own code raised, or took too long. Replay once it "
    "has been mended.",
    StopReason.WORKFLOW_CHANGED: "The code no longer fits the stored steps. If only a finished "
    "step's payload differs, keep what was sent. Otherwise put the old code back as an earlier "
    "version, or let it ask anew for what has not happened yet; then replay.",
    StopReason.ABANDONED: "The agent went quiet. Check what it did outside Nixie, then replay.",
    StopReason.DIVERGED: "Compare the two calls, and say whether they are the same.",
    StopReason.CANCELLED: "A person stopped this run. Compensate to undo what it did, or discard "
    "it. Replay only if it should go on after all.",
    StopReason.DECLINED: "The call was not approved. Compensate to undo the earlier steps, or "
    "discard the run. A replay asks for approval again.",
    StopReason.REPORTED: "It failed elsewhere. Mend the cause there, then replay to hand it back.",
}
RESULT_LOST = (
    "The step happened, but the run cannot go on without its result. Finish the work by hand and "
    "discard the run, or compensate it."
)
ONLY_REWORDED = (
    "The code now words a finished step differently. If what was sent will do, keep it and go on."
)
NOT_KEEPABLE = (
    "The code no longer fits the stored steps. A replay lets it ask anew for what has not happened "
    "yet. If it differs at a finished step, first put the old code back as an earlier version."
)
NOTHING_TO_UNDO = (
    "The run was not meant to go on, and nothing can be undone. Discard it, or replay it if it "
    "should go on after all."
)
DOUBT_SETTLED = "The doubt is settled. Replay to go on, or compensate to undo what was done."


@lru_cache(maxsize=100)  # the messages of one queue mostly have the same error
def pattern_of(message: str) -> str:
    """An error message with marks in place of what varies: addresses, URLs, numbers and ids."""
    # A reply's leading status is part of the error, and no id.
    leading = re.match(r"(HTTP \d{3}:?|[245]\d\d( [245](\.\d{1,3}){2})?)(?= |$)", message)
    status = leading[0] if leading else ""
    pattern = " ".join(message[len(status) : 600].split())
    for mark, varying in _VARYING.items():
        pattern = re.sub(varying, mark, pattern)
    return f"{status} {pattern}".strip()[:300]


def get(cause_id: int) -> Cause:
    """One cause, or NotFound."""
    if cause := Cause.objects.filter(pk=cause_id).first():
        return cause
    raise NotFound(f"There is no cause {cause_id}.")


def cause_of(run: Run, failure: Failure) -> Cause:
    """The cause that a failure belongs to, made if it is the first of its kind."""
    return causes_of([(run, failure)])[0]


def causes_of(failures: list[tuple[Run, Failure]]) -> list[Cause]:
    """The cause of each failure, in order, in a few queries."""
    fingerprints = []
    facts_by_fingerprint = {}
    for run, failure in failures:
        facts = _facts(run, failure)
        fingerprint = _fingerprint(run.source, **facts)
        fingerprints.append(fingerprint)
        facts_by_fingerprint[fingerprint] = facts | {"source": run.source}

    causes = Cause.objects.in_bulk(set(fingerprints), field_name="fingerprint")
    # In order, so that two transactions that add the same causes cannot deadlock.
    missing = sorted(set(fingerprints) - set(causes))
    if missing:
        new = [Cause(fingerprint=key, **facts_by_fingerprint[key]) for key in missing]
        Cause.objects.bulk_create(new, ignore_conflicts=True)
        causes |= Cause.objects.in_bulk(missing, field_name="fingerprint")
    for key, cause in sorted(causes.items()):
        pattern = facts_by_fingerprint[key]["pattern"]
        if cause.pattern != pattern:  # it went with its earlier letters
            cause.pattern = pattern
            cause.save(update_fields=["pattern"])
    return [causes[fingerprint] for fingerprint in fingerprints]


@lru_cache(maxsize=1000, typed=True)
def _fingerprint(source: str, **facts: Any) -> str:
    """Failures that come together mostly share a few causes."""
    if source:  # a team may have one source and not another
        return digest([digest(facts), source])
    return digest(facts)


def _facts(run: Run, failure: Failure) -> dict[str, Any]:
    step = failure.step
    if step and step.is_wait and failure.differs_at:
        step = None  # the run merely woke there
    return {
        "workflow": run.workflow,
        "tool": step.tool if step else "",
        "provider": (step and step.provider) or run.source,
        "reason": failure.reason,
        "error_code": failure.code,
        "pattern": pattern_of(failure.message),
        "test": run.test,
    }


def advice(
    cause: Cause,
    failed_at: datetime,
    states: dict[str, providers.State],
    paused_workflows: list[str],
) -> str:
    """What to do about a letter of this cause, given how its provider has fared since."""
    if cause.reason in SAID_NO:
        return ADVICE[StopReason(cause.reason)]
    if cause.workflow in paused_workflows:
        return f"The workflow {cause.workflow} is paused. Replays will wait until it is resumed."
    state = states.get(cause.provider)
    if state and state.row.paused:
        return f"{cause.provider} is paused. Replayed steps will wait until it is resumed."
    if cause.error_code == RESULT_NOT_KEPT:
        return RESULT_LOST
    if cause.reason in ADVICE:
        return ADVICE[StopReason(cause.reason)]
    if state and state.barred:
        return f"{cause.provider} is still down: its breaker is open, so a replay would stop again."
    if state and _has_recovered(state, since=failed_at):
        return f"The provider has recovered: {cause.provider} has accepted calls since. Replay."
    if state and _is_still_failing(state, since=failed_at):
        return f"{cause.provider} is still failing. Wait before you replay."
    untested = f"No call to {cause.provider} has succeeded since it last failed."
    return f"{untested} Replay one letter first to test it."


def _is_still_failing(state: providers.State, *, since: datetime) -> bool:
    """An old failure says nothing about now: a provider that nobody calls recovers unseen."""
    if not state.row.failures or not state.last_failed:
        return False
    is_recent = state.last_failed > timezone.now() - RECENT_FAILURE
    return is_recent and state.last_failed > since + timedelta(seconds=5)


def _has_recovered(state: providers.State, *, since: datetime) -> bool:
    if state.row.failures or not state.last_accepted:
        return False
    return state.last_accepted > since


@dataclass
class Summary:
    """A cause with the figures that its row and its page show."""

    cause: Cause
    first_seen: datetime | None
    last_seen: datetime | None
    replays_succeeded: int  # of the latest
    replays_failed: int
    trend: list[int]  # new letters an hour, oldest first
    advice: str
    count: int  # letters to review, as are `effects` and `doubt`
    effects: int
    doubt: int


def open_causes(limit: int = 100) -> list[Summary]:
    """The largest groups of letters to review."""
    return _summaries(tallies.largest(limit))


def summarise(cause_id: int) -> Summary:
    """One cause, which need not have a letter to review."""
    return _summaries({cause_id: tallies.of_causes([cause_id])})[0]


def _summaries(counts: dict[int, tallies.ToReview]) -> list[Summary]:
    """Reads the last day's letters and the latest replays, however long the history is."""
    if not counts:
        return []
    causes = _with_history(list(counts))
    states = providers.states()
    paused = providers.paused_workflows()
    summaries = []
    for pk, to_review in counts.items():
        cause = causes[pk]
        summary = Summary(
            cause,
            count=to_review.letters,
            effects=to_review.with_effects,
            doubt=to_review.in_doubt,
            first_seen=cause.first,
            last_seen=cause.last,
            replays_succeeded=cause.replays.count(True),
            replays_failed=cause.replays.count(False),
            trend=cause.trend,
            advice=advice(cause, cause.last, states, paused) if cause.last else "",
        )
        if cause.reason == StopReason.UNKNOWN_OUTCOME and not summary.doubt:
            summary.advice = DOUBT_SETTLED
        summaries.append(summary)
    return summaries


def _with_history(cause_ids: list[int]) -> dict[int, Any]:
    """The causes by id, with the times of their `first` and `last` letters, `trend` and `replays`.

    Each of the latest replays is True if it worked, False if it failed, and None until then.
    """
    letters = Letter.objects.filter(cause=OuterRef("pk"))
    times = letters.order_by("created_at").values("created_at")
    failures = Letter.objects.exclude(reason__in=SAID_NO)
    failed_again = Exists(failures.filter(previous=OuterRef("pk")))
    succeeded = Exists(Run.objects.filter(pk=OuterRef("run"), status=RunStatus.SUCCEEDED))
    worked = Case(When(failed_again, then=False), When(succeeded, then=True))
    replayed = letters.filter(status=LetterStatus.REPLAYED).order_by("-pk")
    return Cause.objects.annotate(
        first=Subquery(times[:1]),
        last=Subquery(times.reverse()[:1]),
        trend=_trend(letters),
        replays=ArraySubquery(replayed.values(worked=worked)[:LATEST_REPLAYS]),
    ).in_bulk(cause_ids)


def _trend(letters: QuerySet[Letter]) -> Func:
    """How many of these came in each of the latest hours, oldest first.

    A count for each hour reads only the index, and is several times as quick as a GROUP BY.
    """
    now = timezone.now()
    in_the_hour = letters.filter(
        created_at__gt=RawSQL("%s - (age + 1) * interval '1 hour'", [now]),
        created_at__lte=RawSQL("%s - age * interval '1 hour'", [now]),
    )
    count = in_the_hour.values(count=Func(template="count(*)", output_field=IntegerField()))
    ages = f"generate_series({TREND_HOURS - 1}, 0, -1) age"
    return Func(
        Subquery(count),
        template=f"ARRAY(SELECT %(expressions)s FROM {ages})",
        output_field=ArrayField(IntegerField()),
    )
