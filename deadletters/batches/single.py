"""An action on one letter. One that needs a second operator becomes a batch of one."""

from deadletters import actions, edits, stopped_runs
from deadletters.actions import Planned
from deadletters.batches import controls, previews
from deadletters.models import Batch, BatchStatus, ItemState
from deadletters.plans import Options
from evidence.access import Actor
from evidence.errors import Conflict


def act(
    action: str,
    letter_id: int,
    *,
    actor: Actor,
    reason: str,
    options: Options | None = None,
    plan_hash: str | None = None,
    steps_hash: str | None = None,
    version: int | None = None,
) -> Batch | None:
    """Act now or, where that needs a second operator, return the request.

    `steps_hash` stands in for a `plan_hash` that was shown before the last change to an edit.
    """
    actor.require("settle letters")
    with stopped_runs.locked(letter_id, version) as stopped:
        options = edits.checked(stopped, options or Options())
        planned = Planned(stopped, stopped.plan(action, options))
        if steps_hash and steps_hash == planned.plan.steps_hash:
            plan_hash = planned.plan.hash
        recorded = actions.check(planned.plan, actor=actor, reason=reason, plan_hash=plan_hash)
        if planned.plan.needs_approval:
            return _request_approval(planned, actor=actor, reason=reason)
        actions.perform([planned], actor=actor, reason=recorded)
    return None


def _request_approval(planned: Planned, *, actor: Actor, reason: str) -> Batch:
    plan = planned.plan
    same_request = plan.letter.batch_items.filter(
        plan_hash=plan.hash, state=ItemState.WAITING, batch__status=BatchStatus.AWAITING_APPROVAL
    ).first()
    if same_request:
        raise Conflict(f"{same_request.batch.owner} has asked for this in {same_request.batch}.")
    batch = previews.freeze(
        plan.action,
        [(planned, None)],
        actor=actor,
        scope=str(plan.letter),
        options=plan.options,
        single=True,
    )
    return controls.confirm(batch.pk, actor=actor, reason=reason)
