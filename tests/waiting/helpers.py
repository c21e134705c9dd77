from datetime import timedelta

from django.db.models.functions import Now
from django.utils import timezone

from deadletters import approvals, cancellations
from evidence import catalog, start_run
from evidence.models import Approval, Run, Step
from tests.support import ANA, act, drain, plan_of

LARGE = {"approve_if": {"properties": {"cents": {"minimum": 10_000}}}}


def start(function, run_id="r", **options):
    catalog.python_workflows["flow"] = function
    catalog.catalog.cache_clear()
    start_run(run_id, "flow", **options)
    drain()


def shown(run_id="r"):
    return Run.objects.get(run_id=run_id).shown_status


def asked(run_id="r"):
    return Approval.objects.get(step__run__run_id=run_id, status="pending")


def approve(run_id="r", **details):
    approvals.approve(asked(run_id).pk, actor=ANA, **details)
    drain()


def decline(run_id="r"):
    approvals.decline(asked(run_id).pk, actor=ANA, reason="too much")
    drain()


def cancel(run_id="r"):
    cancellations.cancel(run_id, actor=ANA, reason="wrong customer")


def replay(run_id="r", **options):
    act("replay", run_id, plan_hash=plan_of(run_id, **options).hash, **options)
    drain()


def let_the_deadlines_pass():
    """As if each wait had begun long ago. No worker has looked yet."""
    past = timezone.now() - timedelta(seconds=1)
    timed = Step.objects.filter(waiting=True).exclude(wake_at=None)
    Run.objects.filter(steps__in=timed.filter(declared=None), lease=None).update(due_at=Now())
    Approval.objects.filter(status="pending").exclude(deadline=None).update(deadline=past)
    timed.update(wake_at=past)
