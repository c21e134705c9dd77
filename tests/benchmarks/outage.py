"""Settles an outage's letters in one batch, while fresh runs go on arriving."""

from tests.deployment import HOME, client, deployed  # isort: skip

import argparse
import os
import statistics
import time
from collections import Counter
from pathlib import Path

from django.db import transaction

from deadletters.batches.controls import MAX_RATE
from deadletters.models import Letter
from evidence import start_run
from evidence.models import Run
from tests.servers import Reply, WebServer
from tests.support import until

CONFIG = """
[tools.charge]
kind = "http"
url = "{url}/charge"

[tools.mail]
kind = "http"
url = "{url}/mail"
max_attempts = 1
breaker_cooldown = 1
"""
STEPS = [{"step_id": name, "tool": name, "payload": {}} for name in ("charge", "mail")]


def processor_seconds(process):
    user, system = Path(f"/proc/{process.pid}/stat").read_text().split()[13:15]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def outage(letters, rate):
    down = Reply(429, {"message": "Try again later."})
    with (
        WebServer(lambda asked: down if asked.path == "/mail" else Reply()) as provider,
        deployed() as (_, stack),
    ):
        (HOME / "nixie.toml").write_text(CONFIG.format(url=provider.url))
        stack.start(parts=["web", "scheduler", "worker", "worker"])
        worker = stack.processes[-2]
        for first in range(0, letters, 100):
            with transaction.atomic():
                for number in range(first, min(first + 100, letters)):
                    start_run(f"order-{number}", "order", steps=STEPS)
        until(lambda: time.sleep(1) or Letter.objects.count() == letters, 900)
        stack.kill(stack.worker)  # one is left, as under `nixie up`
        time.sleep(1)
        provider.answer, before = lambda _: Reply(), len(provider.requests)

        api, started = client(stack, "ana", "operator"), time.monotonic()
        asked = {"action": "replay", "filter": {"workflow": "order"}}
        batch = f"/batches/{api.post('/batches', json=asked).json()['id']}"
        previewed, fresh = time.monotonic(), 0
        spent = processor_seconds(worker)
        api.post(f"{batch}/confirm", json={"reason": "The provider is back.", "rate": rate})
        while (now := api.get(batch).json())["status"] == "running":
            api.post("/runs", json={"run_id": f"fresh-{fresh}", "workflow": "new", "steps": STEPS})
            fresh += 1
            time.sleep(0.5)
        ended = time.monotonic()
        spent = processor_seconds(worker) - spent

        until(lambda: not Run.objects.filter(status="running").exists())
        waits = [
            (r.ended_at - r.created_at).total_seconds() for r in Run.objects.filter(workflow="new")
        ]
        keys = Counter(asked.key for asked in provider.requests[before:] if "order" in asked.key)
        print(f"preview: {previewed - started:.1f} s")
        print(f"batch: {now['status']} in {ended - previewed:.0f} s, {now['progress']}")
        print(f"the worker's processor time: {spent:.1f} s")
        print(f"calls: {dict(Counter(key.split(':')[1] for key in keys.elements()))}")
        print(
            f"{fresh} fresh runs: median {statistics.median(waits):.2f} s, max {max(waits):.2f} s"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--letters", type=int, default=10_000)
    parser.add_argument("--rate", type=float, default=MAX_RATE, help="letters a second, at most")
    outage(**vars(parser.parse_args()))
