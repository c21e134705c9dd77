"""What must hold of approvals, cancels and signals, in whatever order they came."""

from collections import Counter, defaultdict

from deadletters.models import AuditEntry
from evidence.models import Approval, Attempt, Run, Signal, Step

A_NO = ["run.cancel", "approval.decline", "approval.expire"]


def violations():
    return {
        "attempts after a cancel or a no, without a replay": _attempts_after_a_no(),
        "charges without a yes": _charges_without_a_yes(),
        "approvals with two answers": _answered_twice(),
        "waits whose result is not their signal": _wrong_replies(),
        "waits or approvals left over in a stopped run": _left_over(),
    }


def _attempts_after_a_no():
    words = defaultdict(list)
    for entry in AuditEntry.objects.filter(action__in=[*A_NO, "letter.replay"]).order_by("pk"):
        words[entry.run_id].append(entry)
    found = []
    attempts = Attempt.objects.filter(step__undoes=None)
    for run_id, started_at in attempts.values_list("step__run__run_id", "started_at"):
        before = [entry.action for entry in words[run_id] if entry.at < started_at]
        if before and before[-1] in A_NO:
            found.append(run_id)
    return found


def _charges_without_a_yes():
    approved = Approval.objects.filter(status="approved").order_by("-pk")
    first_yes = dict(approved.values_list("step", "ended_at"))
    charges = Attempt.objects.filter(step__tool="charge").select_related("step")
    return [
        attempt.step.idempotency_key
        for attempt in charges
        if attempt.step_id not in first_yes or attempt.started_at < first_yes[attempt.step_id]
    ]


def _answered_twice():
    answers = AuditEntry.objects.filter(action__startswith="approval.")
    counts = Counter(answers.values_list("target", flat=True))
    return [target for target, count in counts.items() if count > 1]


def _wrong_replies():
    taken = dict(Signal.objects.exclude(step=None).values_list("step", "data"))
    waits = Step.objects.current().filter(step_id="reply")
    return [step.idempotency_key for step in waits if step.result != taken.get(step.pk)]


def _left_over():
    stopped = Run.objects.exclude(status="running", stopping=None)
    waiting = Step.objects.filter(run__in=stopped, waiting=True)
    orphans = Step.objects.filter(approvals__status="pending", waiting=False)
    return [step.idempotency_key for step in [*waiting, *orphans]]
