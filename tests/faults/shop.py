"""The campaign's workflow, as its workers import it."""

import os

from evidence import policy, workflow
from evidence.engine import run_threads
from tests.faults.orders import STEPS, payload

if os.environ.get("CAMPAIGN_GUARD_OFF"):  # resend whatever may have happened, as a plain queue does
    policy.may_send = lambda *_: True

if os.environ.get("CAMPAIGN_ENGINE_BUG"):  # it harms no run, so the ledger cannot show it
    real_carry = run_threads.carry

    def carry_and_fail(executor):
        real_carry(executor)
        raise RuntimeError("A bug in the engine")

    run_threads.carry = carry_and_fail


@workflow("order")
def order(run, _):
    for step in STEPS:
        run.step(step, step, payload(step, run.run_id))
