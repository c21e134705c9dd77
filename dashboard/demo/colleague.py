"""Customers who complain, and a colleague who has dealt with some of their runs."""

from collections.abc import Callable
from contextlib import suppress

from django.db import transaction

from deadletters import approvals, cancellations
from evidence.access import Actor, Role
from evidence.errors import Refusal
from evidence.models import Approval
from evidence.requests import SignalRequest
from evidence.submissions import find_run
from evidence.waiting import signals

COLLEAGUE = Actor("colleague", Role.OPERATOR, "the demo")
SMALL = 1500
LARGE = 24_000  # a credit that needs a yes


class Colleague:
    """Answers a run's first call that waits for approval, where the story has it so."""

    def __init__(self) -> None:
        self._to_do: dict[str, Callable[[Approval], None]] = {}

    def stage(self, start_complaint: Callable[[], str]) -> None:
        """Start runs that between them wait in every way, are declined and are cancelled."""
        start_complaint()  # its customer does not reply
        _reply(start_complaint(), LARGE)
        _reply(start_complaint(), SMALL)
        for cents, answer in [(SMALL, _approve), (LARGE, _decline), (SMALL, _cancel)]:
            run_id = start_complaint()
            _reply(run_id, cents)
            self._to_do[run_id] = answer

    def look(self) -> None:
        """Deal with what has come up since the last look."""
        if not self._to_do:
            return
        asked = Approval.objects.answerable().filter(step__run__run_id__in=list(self._to_do))
        for approval in asked:
            with suppress(Refusal):  # a visitor was quicker
                self._to_do.pop(approval.step.run.run_id)(approval)


@transaction.atomic
def _reply(run_id: str, cents: int) -> None:
    data = {"text": "We could not sign in for most of Tuesday.", "cents": cents}
    request = SignalRequest(signal_id=f"reply-to-{run_id}", name="reply", data=data)
    signals.receive(find_run(run_id, lock=True), request, sender="inbound-mail")


def _approve(approval: Approval) -> None:
    approvals.approve(approval.pk, actor=COLLEAGUE, reason="A good customer")


def _decline(approval: Approval) -> None:
    approvals.decline(approval.pk, actor=COLLEAGUE, reason="That is more than they have ever paid")


def _cancel(approval: Approval) -> None:
    reason = "The complaint was about another company"
    cancellations.cancel(approval.step.run.run_id, actor=COLLEAGUE, reason=reason)
