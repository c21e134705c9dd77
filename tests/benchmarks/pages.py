"""Every page on a history of two sizes, and the engine's rate on the larger.

With BENCH_HOME=FOLDER there is only the larger history, which is generated once and kept there.
"""

from tests.deployment import HOME, KEPT, deployed, read_config_again  # isort: skip

import argparse
import os
import random
import time
from datetime import timedelta
from functools import partial
from statistics import median, quantiles

from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from dashboard.models import User
from dashboard.runtime import memory
from deadletters.models import Batch, BatchStatus
from tests.benchmarks import history
from tests.benchmarks.contenders import Nixie
from tests.benchmarks.engine import rate

PAGES = """
/ /dead-letters/ /dead-letters/?status=replayed /dead-letters/?status=replayed&cursor=5000
/dead-letters/?status=replayed&reason=crashed /dead-letters/?status=replayed&stage=llm_call
/dead-letters/?status=replayed&doubt=yes /dead-letters/?workflow=flow-1 /dead-letters/?provider=mail
/dead-letters/?status=replayed&since={day}&until={day} /dead-letters/?q=c999@example.com
/dead-letters/?q=nothing /dead-letters/?status=replayed&q=E17 /dead-letters/?run_id=order-5000
/dead-letters/?q=E25 /dead-letters/?q=c999@ /dead-letters/?q=order-2 /dead-letters/?effects=yes
/dead-letters/?metadata=tenant=t0 /dead-letters/?metadata=tenant=t999 /dead-letters/?source=queue
/dead-letters/?reason=exhausted /dead-letters/?stage=tool_call /dead-letters/?since={day}
/dead-letters/?effects=no /dead-letters/?until={day}
/dead-letters/?provider=mail&outage=yes&test=no
/causes/25/ /sources/ /sources/queue/ /approvals/ /approvals/20/ /erasure/
/runs/?status=waiting /runs/?status=running /runs/?metadata=tenant=t0 /runs/?metadata=tenant=t999
/runs/long/ /audit/?q=ticket /audit/?q=order-5000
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
BOUND = 1.1  # on what scoping by team may cost a page
MOST_SECONDS = 60  # for the turns of one page
FORMS = {
    "preview": ("/batches/preview/", {"action": "replay", "of": "matching", "filter": "cause=1"}),
    "erasure": ("/erasure/", {"subject": "c999@example.com"}),
}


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
    memory.collect_less()  # as `nixie web` does
    return client


def facts_of(letters):
    return {"newest": letters * 5 // 2, "day": timezone.localdate() - timedelta(200)}


def asking(client, page, letters):
    """`page` is an address, or the name of a form."""
    if page in FORMS:
        return partial(client.post, *FORMS[page])
    return partial(client.get, page.format(**facts_of(letters)))


def measure(letters, pages, team=None):
    client = signed_in(f"in-{team}", [team]) if team else signed_in("ana")
    found = {}
    for page in pages:
        ask = asking(client, page, letters)
        if not team or ask().status_code == 200:
            found[page] = timed(ask, 5 if page in FORMS else 20)
    Batch.objects.filter(status=BatchStatus.PREVIEW).delete()
    return found


def configure():
    os.environ["QUEUE_SECRET"] = "whsec_" + "A" * 32
    (HOME / "nixie.toml").write_text(history.CONFIG)
    read_config_again()


def in_turns(clients, address, times):
    """Each client's milliseconds in each turn. It has none if the page is another team's.

    A page that is near the bound gets further turns, until they show on which side it is."""
    took = {client: [] for client in clients}
    plain, *of_teams = took.values()
    allowed = [client for client in clients if client.get(address).status_code == 200]
    dice = random.Random(0)
    give_up_at = time.monotonic() + MOST_SECONDS
    while True:
        for _ in range(times):
            dice.shuffle(allowed)
            for client in allowed:
                started = time.perf_counter()
                client.get(address)
                took[client].append(1000 * (time.perf_counter() - started))
        are_clear = all(is_clear(scoped, plain) for scoped in of_teams if scoped)
        if are_clear or time.monotonic() > give_up_at:
            return took.values()


def ratios_by_turn(scoped, plain):
    """A machine's speed varies by more than the tenth that is in question, but less in one turn."""
    return [own / other for own, other in zip(scoped, plain, strict=True)]


def is_clear(scoped, plain):
    """A sign test: whether the turns lean to one side of the bound by three standard deviations."""
    over = sum(ratio > BOUND for ratio in ratios_by_turn(scoped, plain))
    return abs(2 * over - len(plain)) > 3 * len(plain) ** 0.5


def cost_of_teams(letters, pages, times):
    """A team that has all the work gets the same rows, so the difference is the scoping alone."""
    clients = [signed_in("ana"), signed_in("ben", ["all"]), signed_in("cem", ["one"])]
    ratios = {"all eight workflows": [], "one workflow": []}
    print(f"Median milliseconds with {letters:,} letters in no team, and the times as long")
    print(f"in a team with {', and with '.join(ratios)}; then the turns")
    for page in pages:
        if page in FORMS:
            continue
        plain, *of_teams = in_turns(clients, page.format(**facts_of(letters)), times)
        cells = []
        for its_ratios, scoped in zip(ratios.values(), of_teams, strict=True):
            if scoped:
                its_ratios.append(median(ratios_by_turn(scoped, plain)))
            cells.append(f"×{its_ratios[-1]:.3f}" if scoped else "")
        print(f"{median(plain):6.1f}  {cells[0]:8}{cells[1]:8}{len(plain):5}  {page}", flush=True)
    for team, its_ratios in ratios.items():
        over = sum(ratio > BOUND for ratio in its_ratios)
        print(
            f"With {team}: ×{median(its_ratios):.2f} at the median, ×{max(its_ratios):.2f} at most,"
            f" and {over} of {len(its_ratios)} pages over ×{BOUND}"
        )


def engine_rate(stack):
    nixie = Nixie(stack, workers=2, concurrency=100)
    rate(nixie, 100)
    figure = median(rate(nixie, 2000) for _ in range(5))
    for process in nixie.processes:
        stack.kill(process)
    return figure


def one_size(letters, still_open, pages, teams, times, team):
    configure()
    if not history.is_there(letters, still_open):
        history.generate(letters, still_open)
    history.sql("VACUUM ANALYZE")  # a migration may have added an index
    if teams:
        cost_of_teams(letters, pages, times)
        return
    print(f"Milliseconds at p95, and queries, with {letters:,} letters and {still_open:,} open")
    for page, (took, queries) in measure(letters, pages, team).items():
        print(f"{took:6.0f}{queries:4}  {page}")


def two_sizes(stack, letters, still_open, pages, times):
    empty, sizes = engine_rate(stack), []
    configure()
    for part in (10, 1):
        history.generate(letters // part, still_open // part)
        sizes.append(measure(letters // part, pages))
    print(f"Milliseconds at p95, and queries, with {letters // 10:,} and {letters:,} letters")
    for page in pages:
        (small, few), (large, many) = (size[page] for size in sizes)
        print(f"{small:6.0f}{large:6.0f}  ×{large / small:<5.1f}{few:3}{many:3}  {page}")
    cost_of_teams(letters, pages, times)
    print(f"{history.bytes_per_step():.0f} bytes a step, with its attempt, run and indexes")
    print(f"Steps a second: {empty:.0f} when empty, {engine_rate(stack):.0f} with the history")


def main(letters, still_open, pages, teams, times, team):
    pages = pages or [*PAGES.split(), "preview"]  # an erasure reads every row, for many minutes
    with deployed() as (_, stack):
        if KEPT or teams or team:
            one_size(letters, still_open, pages, teams, times, team)
        else:
            two_sizes(stack, letters, still_open, pages, times)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", nargs="*", help="only these addresses, `preview` or `erasure`")
    parser.add_argument("--letters", type=int, default=1_000_000, help="in the larger history")
    parser.add_argument("--open", type=int, default=200_000, dest="still_open", help="of those")
    parser.add_argument("--teams", action="store_true", help="only what scoping by team costs")
    parser.add_argument("--times", type=int, default=20, help="least turns of a page, for that")
    parser.add_argument("--team", choices=["all", "one", "new"], help="the pages of this team")
    main(**vars(parser.parse_args()))
