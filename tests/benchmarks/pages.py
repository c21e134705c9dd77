"""Every page on a history of two sizes, and the engine's rate on the larger."""

from tests.deployment import HOME, deployed  # isort: skip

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
from evidence.config import config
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
TEAMS = f"""
teams.all = {{ workflows = {[f"flow-{number}" for number in range(8)]}, sources = ["queue"] }}
teams.one = {{ workflows = ["flow-1"] }}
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


def signed_in(name, teams=()):
    client = Client(headers={"Host": "localhost"})
    user = User.objects.get_or_create(username=name, role="admin", teams=list(teams))[0]
    client.force_login(user, "django.contrib.auth.backends.ModelBackend")
    client.get("/")
    gc.freeze()  # as `nixie web` does
    return client


def facts_of(letters):
    return {"newest": letters * 5 // 2, "day": timezone.localdate() - timedelta(200)}


def measure(letters):
    client = signed_in("ana")
    facts = facts_of(letters)
    found = {
        page: timed(lambda page=page: client.get(page.format(**facts)), 20)
        for page in PAGES.split()
    }
    form = {"action": "replay", "of": "matching", "filter": "cause=1"}
    return found | {PREVIEW: timed(lambda: client.post("/batches/preview/", form), 3)}


def in_turns(clients, address, times):
    """Each client's median in milliseconds, or None if the page is another team's."""
    took = {client: [] for client in clients if client.get(address).status_code == 200}
    for turn in range(times):
        for client in list(took)[:: 1 if turn % 2 else -1]:
            started = time.perf_counter()
            client.get(address)
            took[client].append(1000 * (time.perf_counter() - started))
    return [median(took[client]) if client in took else None for client in clients]


def cost_of_teams(letters, times):
    """A team that has all the work gets the same rows, so the difference is the scoping alone."""
    (HOME / "nixie.toml").write_text(TEAMS)
    config.cache_clear()
    connection.close()  # the next is set up for teams
    clients = [signed_in("ana"), signed_in("ben", ["all"]), signed_in("cem", ["one"])]
    print(f"Median milliseconds with {letters:,} letters: in no team, in a team that has")
    print("all eight workflows, and in a team that has one")
    ratios = []
    for page in PAGES.split():
        plain, *scoped = in_turns(clients, page.format(**facts_of(letters)), times)
        cells = [f"{took:6.1f} ×{took / plain:<5.2f}" if took else " " * 13 for took in scoped]
        print(f"{plain:6.1f} {' '.join(cells)} {page}", flush=True)
        ratios.append(scoped[0] / plain)
    over = sum(ratio > 1.1 for ratio in ratios)
    print(f"For the same rows: ×{median(ratios):.2f} at the median, ×{max(ratios):.2f} at most")
    print(f"Pages that scoping costs more than a tenth: {over} of {len(ratios)}")


def engine_rate(stack):
    nixie = Nixie(stack, workers=2, concurrency=100)
    rate(nixie, 100)
    figure = median(rate(nixie, 2000) for _ in range(5))
    for process in nixie.processes:
        stack.kill(process)
    return figure


def main(letters, teams, times):
    with deployed() as (_, stack):
        if teams:
            history.generate(letters)
            cost_of_teams(letters, times)
            return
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
        cost_of_teams(10 * letters, times)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--letters", type=int, default=100_000, help="in the smaller history")
    parser.add_argument("--teams", action="store_true", help="only what scoping by team costs")
    parser.add_argument("--times", type=int, default=21, help="turns of each page, for that")
    main(**vars(parser.parse_args()))
