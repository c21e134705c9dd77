"""The steps of the campaigns' runs."""

STEPS = ["reserve", "charge", "mail"]


def payload(step, run_id):
    if step == "mail":
        return {"to": "ana@example.com", "subject": run_id, "body": "Thank you."}
    return {"order": run_id}
