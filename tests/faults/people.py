"""The campaign's agent and operators, who reach Nixie only through its HTTP API."""

import random
import time
from contextlib import suppress
from datetime import UTC, datetime

import httpx

from tests.faults.orders import STEPS, payload
from tests.faults.providers import TIMEOUT


def submit(api, run_id, coded):
    """Sends the run until it is acknowledged, as a careful agent does."""
    steps = [{"step_id": step, "tool": step, "payload": payload(step, run_id)} for step in STEPS]
    run = {"run_id": run_id, "workflow": "order"} | ({} if coded else {"steps": steps})
    while True:
        with suppress(httpx.TransportError):
            answer = api.post("/runs", json=run)
            if answer.status_code < 500:
                return answer.raise_for_status()
        time.sleep(0.1)


class Operator:
    """Acts on every letter that it sees, whoever else does, and never confirms a repeat."""

    def __init__(self, api, providers, seed):
        self.conflicts = 0
        self._api, self._providers, self._dice = api, providers, random.Random(seed)

    def work(self, over, together):
        while not over.is_set():
            with suppress(httpx.HTTPError):  # the database is restarting
                pending = self._get("/dead-letters?status=pending_review&limit=200")["items"]
                if self._dice.random() < 0.3:
                    self._batch([letter["id"] for letter in pending if not letter["doubt"]])
                for letter in pending:
                    self._settle(letter)
            over.wait(together - time.time() % together)  # all look again at the same moment

    def _batch(self, ids):
        if ids:
            batch = self._api.post("/batches", json={"action": "replay", "ids": ids})
            self._post(f"/batches/{batch.raise_for_status().json()['id']}/confirm")

    def _settle(self, letter):
        path = f"/dead-letters/{letter['id']}"
        if letter["doubt"]:
            steps = self._get(f"/runs/{letter['run_id']}")["steps"]
            for step in (step for step in steps if step["status"] == "unknown"):
                called = datetime.fromisoformat(step["evidence"][-1]["started_at"])
                # Search the provider's console, but not while the call could still be made.
                if (datetime.now(UTC) - called).total_seconds() > TIMEOUT + 6:
                    found = step["idempotency_key"] in self._providers.keys
                    outcome = "accepted" if found else "rejected"
                    self._post(f"{path}/resolve", outcome=outcome, version=letter["version"])
        else:
            (action,) = self._dice.choices(["replay", "compensate", "discard"], [7, 2.5, 0.5])
            self._post(f"{path}/{'compensate' if letter['compensation_error'] else action}")

    def _get(self, path):
        return self._api.get(path).raise_for_status().json()

    def _post(self, path, **body):
        answer = self._api.post(path, json={"reason": "campaign", **body})
        self.conflicts += answer.status_code == 409
