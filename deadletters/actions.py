"""Replay, compensate, discard and undo a discard. Pages, the API and batches all call these.

Each takes a locked run, and raises any refusal before its first write.
"""

from collections import defaultdict
from typing import Any, NamedTuple

from deadletters import audit, queue_messages, transitions, wording
from deadletters.blockers import Blocker, Code
from deadletters.kinds.base import Facts, Retries, StoppedRun
from deadletters.models import BatchAction, Letter, LetterStatus
from deadletters.plans import Options, Plan
from deadletters.wording import Blocked
from evidence.access import Actor
from evidence.transitions import runs


class Planned(NamedTuple):
    """A stopped run, and what is to be done with it."""

    stopped: StoppedRun
    plan: Plan


def check(plan: Plan, *, actor: Actor, reason: str, plan_hash: str | None) -> str:
    """Refuse a plan that may not be carried out. Approval is the caller's to get.

    `plan_hash` is of the plan that was shown. Returns the reason as it is recorded.
    """
    reason = admit(plan.letter, LetterStatus.PENDING_REVIEW, actor=actor, reason=reason)
    if plan_hash and plan_hash != plan.hash:
        raise wording.lost_race(Blocker(Code.PLAN_CHANGED), plan.letter)
    if plan.blocker:
        raise Blocked(plan.blocker)
    # Apart from the plan, as a batch plans a whole group before its first message has gone.
    if plan.action == BatchAction.REPLAY and (blocker := queue_messages.order_blocker(plan.letter)):
        raise Blocked(blocker)
    if plan.repeats and not plan_hash:
        raise Blocked(Blocker(Code.WOULD_REPEAT, {"steps": [line.name for line in plan.repeats]}))
    return reason


def perform(checked: list[Planned], *, actor: Actor, reason: str, approved_by: str = "") -> None:
    """Carry out plans of one action, with few statements for them all."""
    action = checked[0].plan.action
    hashes = [plan.hash for _, plan in checked]  # before the action changes what they cover
    all_facts = _ACTIONS[action](checked)
    for (_, plan), plan_hash, facts in zip(checked, hashes, all_facts, strict=True):
        facts |= {"plan_hash": plan_hash, "approved_by": approved_by}
        record(plan.letter, actor, action, reason=reason, **facts)


def undo_discard(stopped: StoppedRun, *, actor: Actor, reason: str) -> None:
    """Bring a discarded letter back to review. Routes and the audit log call this `restore`."""
    reason = admit(stopped.letter, LetterStatus.DISCARDED, actor=actor, reason=reason)
    if stopped.run.erased:
        raise Blocked(Blocker(Code.ERASED))
    if blocker := stopped.undo_discard_blocker():
        raise Blocked(blocker)
    runs.undo_discard(stopped.run)
    transitions.undo_discard(stopped)
    record(stopped.letter, actor, "restore", reason=reason)


def start_compensation(stopped_runs: list[StoppedRun]) -> None:
    """Have the undo steps of these runs carried out."""
    runs.start_compensation(*(stopped.run for stopped in stopped_runs))
    for stopped in stopped_runs:
        transitions.start_compensation(stopped)


def admit(letter: Letter, status: LetterStatus, *, actor: Actor, reason: str) -> str:
    """What every action asks: the right, a reason, and the letter's status. Returns the reason."""
    actor.require("settle letters")
    reason = audit.checked_reason(reason)
    if letter.status != status:
        raise wording.lost_race(Blocker(Code.WRONG_STATUS, {"status": letter.status}), letter)
    return reason


def record(letter: Letter, actor: Actor, action: str, *, reason: str = "", **facts: Any) -> None:
    """Put something that was done to a letter on record."""
    audit.record(
        actor,
        f"letter.{action}",
        target=letter.audit_target,
        run_id=letter.run.run_id,
        reason=reason,
        **facts,
    )


def _replay(checked: list[Planned]) -> list[Facts]:
    retries = Retries()
    facts = [stopped.prepare_replay(plan, retries) for stopped, plan in checked]
    retries.write()
    runs_by_changes = defaultdict(list)
    for stopped, plan in checked:
        runs_by_changes[frozenset(_run_changes(plan.options).items())].append(stopped.run)
    for changes, alike in runs_by_changes.items():
        runs.resume(*alike, **dict(changes))
    transitions.replay([stopped.letter for stopped, _ in checked])
    return facts


def _run_changes(options: Options) -> dict[str, Any]:
    changes: dict[str, Any] = {"hold": None}  # an agent that was only cut off must start anew
    if options.expires_at:
        changes["expires_at"] = options.expires_at
    if options.close:
        changes["open"] = False
    return changes


def _compensate(checked: list[Planned]) -> list[Facts]:
    facts = [stopped.prepare_compensation(plan) for stopped, plan in checked]
    start_compensation([stopped for stopped, _ in checked])
    return facts


def _discard(checked: list[Planned]) -> list[Facts]:
    runs.discard(*(stopped.run for stopped, _ in checked))
    transitions.discard([stopped.letter for stopped, _ in checked])
    return [_left_behind(stopped) for stopped, _ in checked]


def _left_behind(stopped: StoppedRun) -> Facts:
    return {
        "left_standing": [step.step_id for step in stopped.standing],
        "left_in_doubt": ", ".join(step.step_id for step in stopped.doubts),
    }


_ACTIONS = {
    BatchAction.REPLAY: _replay,
    BatchAction.COMPENSATE: _compensate,
    BatchAction.DISCARD: _discard,
}
