"""The campaign's workflow, as its workers import it."""

import os

from evidence import workflow
from evidence.engine import policy

STEPS = ["reserve", "charge", "mail"]

if os.environ.get("CAMPAIGN_GUARD_OFF"):  # resend whatever may have happened, as a plain queue does
    policy.may_send = lambda *_: True


def payload(step, run_id):
    if step == "mail":
        return {"to": "ana@example.com", "subject": run_id, "body": "Thank you."}
    return {"order": run_id}


@workflow("order")
def order(run, _):
    for step in STEPS:
        run.step(step, step, payload(step, run.run_id))
