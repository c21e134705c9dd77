"""The workflow, as workers import it. Its charge needs a person's yes."""

from evidence import workflow
from tests.faults.orders import payload

WAIT = 2  # seconds, for the approval and for the signal


@workflow("careful-order")
def careful_order(run, seconds):
    run.step("reserve", "reserve", payload("reserve", run.run_id))
    run.step("charge", "charge", payload("charge", run.run_id), raise_refusal=True)
    reply = run.wait_for("reply", "reply", timeout=seconds)
    run.step("mail", "mail", payload("mail", run.run_id))
    return reply
