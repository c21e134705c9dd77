"""The manual's recipes, and a payload for each."""

import tomllib

from evidence import start_run
from tests.docs.blocks import blocks
from tests.support import drain, step_of

PAYLOADS = {
    "charge": {"amount": 1900, "currency": "eur", "customer": "cus_1", "payment_method": "pm_1"},
    "text": {"to": "+14155550100", "text": "Größe & more = 5+"},
    "post": {"channel": "C1", "text": "Renewed"},
    "open_issue": {"title": "Renewal failed", "labels": ["billing"]},
    "open_ticket": {"subject": "Renewal", "text": "Hi", "name": "Ana", "email": "ana@example.com"},
}


def recipe(tool):
    """The block of TOML that declares this tool."""
    (text,) = [
        b
        for b in blocks("docs/guides/agents/recipes.md", "toml")
        if tool in tomllib.loads(b)["tools"]
    ]
    return text


def run(tool, *, run_id="r", then_fail=False, **changes):
    """The step of a run that calls the tool. One that then fails can be compensated."""
    steps = [{"step_id": "s", "tool": tool, "payload": PAYLOADS[tool] | changes}]
    if then_fail:
        steps.append({"step_id": "next", "tool": "missing", "payload": {}})
    start_run(run_id, "shop", steps=steps)
    drain()
    return step_of(run_id, "s")
