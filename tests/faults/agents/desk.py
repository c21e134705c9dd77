"""The operator, who looks a call up in the provider's ledger before saying what became of it."""

from contextlib import suppress

import httpx


def work(api, world, over):
    """Settle letters over the API until `over` is set."""
    while not over.wait(0.5):
        with suppress(httpx.HTTPError):  # Nixie is down
            for letter in _get(api, "/dead-letters?status=pending_review&limit=200")["items"]:
                _settle(api, world, letter)


def _settle(api, world, letter):
    """It does not hold back. Nixie must refuse "it did not happen" while the call may be made."""
    path = f"/dead-letters/{letter['id']}"
    why = {"reason": "campaign", "version": letter["version"]}
    if not letter["doubt"]:
        api.post(f"{path}/replay", json=why)
        return
    steps = _get(api, f"/runs/{letter['run_id']}")["steps"]
    for step in steps:
        if step["status"] == "unknown":
            outcome = "accepted" if world.ledger[letter["run_id"], step["tool"]] else "rejected"
            api.post(f"{path}/resolve", json=why | {"outcome": outcome, "step_id": step["step_id"]})
            return  # the letter has a new version now


def _get(api, path):
    return api.get(path).raise_for_status().json()
