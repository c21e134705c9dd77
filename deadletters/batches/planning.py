"""What a batch plans for one of its letters, the same at its preview and at the letter's turn."""

from dataclasses import replace

from deadletters.batches import settling
from deadletters.blockers import Blocker, Code
from deadletters.kinds import StoppedRun
from deadletters.models import Batch, BatchAction, BatchItem
from deadletters.plans import Options, Plan, Verdict


def among_many(stopped: StoppedRun, action: str, options: Options) -> Plan:
    """The plan for a letter that nobody has looked at by itself."""
    if options.expires_at and not stopped.run.expired:  # it keeps its deadline, or its lack of one
        options = options.model_copy(update={"expires_at": None})
    plan = stopped.plan(action, options)
    if action == BatchAction.DISCARD and stopped.doubts and not plan.blocker:
        return replace(plan, blocker=Blocker(Code.DOUBT))
    return plan


def in_batch(stopped: StoppedRun, batch: Batch, item: BatchItem, options: Options) -> Plan:
    """The letter's plan as it is now. `options` are the batch's, which the caller reads once."""
    if batch.action == BatchAction.RESOLVE:
        return settling.plan_of(stopped, verdicts_of(item))
    if batch.single:
        return stopped.plan(batch.action, options)
    return among_many(stopped, batch.action, options)


def verdicts_of(item: BatchItem) -> list[Verdict]:
    """What its batch is to say of the letter's steps in doubt."""
    return [Verdict(**stored) for stored in item.verdicts or []]
