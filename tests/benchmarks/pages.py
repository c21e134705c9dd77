"""Every page on a history of two sizes, and the engine's rate on the larger."""

from tests.deployment import deployed  # isort: skip

import argparse
import gc
import time
from datetime import timedelta
from statistics import median, quantiles

from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from dashboard.models import User
from tests.benchmarks import history
from tests.benchmarks.contenders import Nixie
from tests.benchmarks.engine import rate

PAGES = """
/ /dead-letters/ /dead-letters/?status=replayed /dead-letters/?status=replayed&cursor=5000
/dead-letters/?status=replayed&reason=crashed /dead-letters/?status=replayed&stage=llm_call
/dead-letters/?status=replayed&doubt=yes /dead-letters/?workflow=flow-1 /dead-letters/?provider=mail
/dead-letters/?status=replayed&since={day}&until={day} /dead-letters/?q=c999@example.com
/dead-letters/?q=nothing /dead-letters/?status=replayed&q=E17 /dead-letters/?run_id=order-5000
/dead-letters/{newest}/ /dead-letters/5000/ /causes/ /causes/1/ /causes/200/ /batches/ /batches/1/
/runs/ /runs/?cursor=5000 /runs/?status=discarded
/runs/?q=order-5000 /runs/?q=flow-3 /runs/?q=nothing
/runs/order-5000/ /search/?q=c999@example.com /search/?q=id_20001 /providers/
/search/?q=C0@Example.com /search/?q=nobody@example.com
/audit/ /audit/?cursor=5000 /audit/?actor=rare /audit/?action=provider. /audit/?q=nothing
/audit/?since={day}&until={day} /audit/?run_id=order-5000
/measures/?range=1h /measures/?range=24h /measures/?range=30d&workflow=flow-1
/measures/backlog/?range=7d /measures/retry_rate/rows/ /measures/backlog/rows/
/models/ /models/?range=30d /models/spend/calls/
/alerts/ /rules/ /reports/ /reports/last-day/
/admin/deadletters/letter/ /admin/evidence/step/
"""
PREVIEW = "a preview of 10,000 letters"


def timed(ask, times):
    """The 95th percentile in milliseconds, and the number of queries."""
    with CaptureQueriesContext(connection) as queries:
        assert ask().status_code in (200, 302)
    count, took = len(queries), []
    while len(took) < times and (len(took) < 2 or sum(took) < 10_000):
        started = time.perf_counter()
        ask()
        took.append(1000 * (time.perf_counter() - started))
    return quantiles(took, n=20, method="inclusive")[-1], count


def measure(letters):
    client = Client(headers={"Host": "localhost"})
    user = User.objects.get_or_create(username="ana", role="admin")[0]
    client.force_login(user, "django.contrib.auth.backends.ModelBackend")
    client.get("/")
    gc.freeze()  # as `nixie web` does
    facts = {"newest": letters * 5 // 2, "day": timezone.localdate() - timedelta(200)}
    found = {
        page: timed(lambda page=page: client.get(page.format(**facts)), 20)
        for page in PAGES.split()
    }
    form = {"action": "replay", "of": "matching", "filter": "cause=1"}
    return found | {PREVIEW: timed(lambda: client.post("/batches/preview/", form), 3)}


def engine_rate(stack):
    nixie = Nixie(stack, workers=2, concurrency=100)
    rate(nixie, 100)
    figure = median(rate(nixie, 2000) for _ in range(5))
    for process in nixie.processes:
        stack.kill(process)
    return figure


def main(letters):
    with deployed() as (_, stack):
        empty, sizes = engine_rate(stack), []
        for size in (letters, 10 * letters):
            history.generate(size)
            sizes.append(measure(size))
        print(f"Milliseconds at p95, and queries, with {letters:,} and {10 * letters:,} letters")
        for page in sizes[0]:
            (small, few), (large, many) = (size[page] for size in sizes)
            print(f"{small:6.0f}{large:6.0f}  ×{large / small:<5.1f}{few:3}{many:3}  {page}")
        print(f"{history.bytes_per_step():.0f} bytes a step, with its attempt, run and indexes")
        print(f"Steps a second: {empty:.0f} when empty, {engine_rate(stack):.0f} with the history")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--letters", type=int, default=100_000, help="in the smaller history")
    main(**vars(parser.parse_args()))
