"""Runs whose approval and signal come at about their deadlines, judged by the providers' ledger."""

from tests.deployment import client, deployed  # isort: skip

import argparse
import random
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime
from itertools import combinations_with_replacement
from threading import Event

import httpx

from deadletters.models import AuditEntry
from evidence.models import Run
from tests.faults import judge as ledger_judge
from tests.faults.answers import judge
from tests.faults.answers.shop import WAIT
from tests.faults.campaign import SECONDS_TO_SETTLE, report
from tests.faults.chaos import Chaos
from tests.faults.people import Operator
from tests.faults.providers import Providers

AT_ONCE = 24  # runs
EVERY_PAIR = list(combinations_with_replacement(["approve", "decline", "cancel", "signal"], 2))
PAIRS = {  # by the step that waits; enough say yes for many runs to reach the second
    "charge": EVERY_PAIR + [("approve", "approve")] * 8,
    "reply": [("signal", "signal"), ("signal", "cancel")],
}
NEAR = 0.03  # seconds on either side of a deadline


class Race:
    """One run. At each wait two requests come together, half of the time at its deadline."""

    def __init__(self, api, run_id, seed):
        self.answers = Counter()
        self._api = api
        self._run_id = run_id
        self._dice = random.Random(f"{seed} {run_id}")

    def play(self):
        body = {"run_id": self._run_id, "workflow": "careful-order", "input": WAIT}
        self._send("POST", "/runs", json=body)
        give_up = time.monotonic() + SECONDS_TO_SETTLE
        while time.monotonic() < give_up:
            run = self._send("GET", f"/runs/{self._run_id}").json()
            if run["status"] in ("succeeded", "compensated", "discarded"):
                break
            for step in run["steps"]:
                if step["waiting"]:
                    self._race_at(step)
            time.sleep(0.2)
        return self.answers

    def _race_at(self, step):
        pair = self._dice.choice(PAIRS[step["step_id"]])
        approvals = self._send("GET", f"/approvals?run_id={self._run_id}").json()["items"]
        if self._dice.random() < 0.5:
            deadline = datetime.fromisoformat(step["wake_at"]).timestamp()
            time.sleep(max(deadline + self._dice.uniform(-NEAR, NEAR) - time.time(), 0))
        with ThreadPoolExecutor(2) as pool:
            self.answers.update(pool.map(lambda what: self._say(what, approvals), pair))

    def _say(self, what, approvals):
        path = f"/runs/{self._run_id}/cancel"
        body = {"reason": "campaign"}
        if what == "signal":
            path = f"/runs/{self._run_id}/signals"
            body = {"signal_id": "s", "name": "reply", "data": self._run_id}
        elif what != "cancel":
            if not approvals:  # its deadline has passed already
                return None
            path = f"/approvals/{approvals[0]['id']}/{what}"
        return self._send("POST", path, json=body).status_code

    def _send(self, method, path, **body):
        while True:
            with suppress(httpx.TransportError):
                answer = self._api.request(method, path, **body)
                if answer.status_code < 500:  # or else the database is restarting
                    return answer
            time.sleep(0.1)


def campaign(runs, seed):
    started = time.monotonic()
    over = Event()
    run_ids = [f"order-{number}" for number in range(runs)]
    with Providers(seed) as providers, deployed() as (cluster, stack):
        config = providers.config().replace("faults.shop", "faults.answers.shop")
        rule = f"approve = true\napprove_within = {WAIT}"
        config = config.replace("[tools.charge]", f"[tools.charge]\n{rule}")
        stack.start(config, parts=["web", "scheduler"])
        chaos = Chaos(cluster, stack, providers, seed)
        api = client(stack, "racer", "operator")
        operator = Operator(client(stack, "a", "operator"), providers, seed)
        with ThreadPoolExecutor(AT_ONCE + 1) as pool:
            try:
                shift = pool.submit(operator.work, over, 4)
                races = [pool.submit(Race(api, run_id, seed).play) for run_id in run_ids]
                while not all(race.done() for race in races):
                    chaos.strike(chaos.done["worker SIGKILLs"])
            finally:
                over.set()
        shift.result()
        on_record = Counter(AuditEntry.objects.values_list("action", flat=True))
        facts = {
            "seed": seed,
            "runs acknowledged": runs,
            **chaos.done,
            **{action: on_record[action] for action in ["approval.approve", *judge.A_NO]},
            "replays": on_record["letter.replay"],
            "requests that lost a race": sum(race.result()[409] for race in races),
            "runs at the end": dict(Counter(Run.objects.values_list("status", flat=True))),
            "seconds": round(time.monotonic() - started),
        }
        violations = ledger_judge.violations(run_ids, providers.ledger) | judge.violations()
        violations["failures of the engine"] = ledger_judge.engine_failures(stack.log())
        return report(facts, {}, violations)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=300)
    parser.add_argument("--seed", type=int, default=1)
    sys.exit(campaign(**vars(parser.parse_args())))
