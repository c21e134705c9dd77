"""What the guard adds to a step, and what a crowd of agents costs one web process."""

from tests.deployment import HOME, deployed, token  # isort: skip

import argparse
import asyncio
import os
import re
import subprocess
import sys
import time
from contextlib import closing, contextmanager, suppress
from itertools import count
from pathlib import Path
from statistics import median, quantiles

import httpx
from django.db import connection
from django.test import Client as DjangoClient
from nixie_client import Client, effect

from dashboard.models import User
from dashboard.runtime import parts
from evidence.models import Run
from tests.benchmarks import crowd
from tests.benchmarks.contenders import CONFIG, Dbos, new_id
from tests.support import until

STEPS_IN_A_RUN = 20
DBOS_STEP = "A step of DBOS, in its own process"
PAGES = {"Overview": "/", "Letters": "/dead-letters/"}
numbers = count()


@effect("nothing")
def nothing(number: int) -> None:
    pass


@effect("async_nothing")
async def async_nothing(number: int) -> None:
    pass


@contextmanager
def timed(samples):
    started = time.perf_counter()
    yield
    samples.append(1000 * (time.perf_counter() - started))


def effects(nixie, samples):
    with nixie.guard(new_id(), "bench"):
        for _ in range(STEPS_IN_A_RUN):
            with timed(samples):
                nothing(next(numbers))


def async_effects(nixie, samples):
    async def run():
        async with nixie.guard(new_id(), "bench"):
            for _ in range(STEPS_IN_A_RUN):
                with timed(samples):
                    await async_nothing(next(numbers))

    asyncio.run(run())


def empty_guards(nixie, samples):
    for _ in range(STEPS_IN_A_RUN):
        with timed(samples), nixie.guard(new_id(), "bench"):
            pass


def worker_steps(nixie, run_id, samples):
    for number in range(STEPS_IN_A_RUN):
        with timed(samples):
            nixie.step(run_id, f"s{number}", "step", {"wait": 0})


def steps_in_a_guard(nixie, samples):
    with nixie.guard(new_id(), "bench") as run:
        worker_steps(nixie, run.run_id, samples)


def steps_of_an_open_run(nixie, samples):
    run_id = nixie.start_run(new_id(), "bench", open=True)["run_id"]
    worker_steps(nixie, run_id, samples)
    nixie.close_run(run_id)


WAYS = {
    "An effect": effects,
    "An async effect": async_effects,
    "Entering and leaving a new guard": empty_guards,
    "`Client.step` inside a guard": steps_in_a_guard,
    "`Client.step` of an open run": steps_of_an_open_run,
}


def one_at_a_time(nixie, dbos, steps):
    """The ways take turns, so that a slow spell of the machine falls on all of them."""
    for way in WAYS.values():
        for _ in range(5):  # each of the server's connections has to prepare its statements
            way(nixie, [])
    samples = {name: [] for name in [*WAYS, DBOS_STEP]}
    for _ in range(max(steps // STEPS_IN_A_RUN, 1)):
        for name, way in WAYS.items():
            way(nixie, samples[name])
        with dbos.awake():
            samples[DBOS_STEP] += dbos.timed_steps(STEPS_IN_A_RUN)
    print("| Milliseconds | Median | p95 | Against DBOS |\n|---|---|---|---|")
    for name, taken in samples.items():
        ratio = median(taken) / median(samples[DBOS_STEP])
        print(f"| {name} | {median(taken):.1f} | {quantiles(taken, n=20)[-1]:.1f} | {ratio:.1f} |")


class WebProcess:
    """The one that gunicorn has forked to answer requests."""

    def __init__(self, stack):
        pid = int(subprocess.check_output(["pgrep", "-P", str(stack.web.pid)]))
        self._folder = Path(f"/proc/{pid}")

    def status(self, name):
        return int(re.search(rf"{name}:\s+(\d+)", (self._folder / "status").read_text())[1])

    def cpu_seconds(self):
        fields = (self._folder / "stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def database_connections():
    with connection.cursor() as cursor:
        cursor.execute("SELECT count(*) - 1 FROM pg_stat_activity WHERE datname = 'nixie'")
        return cursor.fetchone()[0]


def signed_in(stack):
    pages = DjangoClient()
    user = User.objects.create(username="ana", role="admin")
    pages.force_login(user, "django.contrib.auth.backends.ModelBackend")
    cookies = {name: cookie.value for name, cookie in pages.cookies.items()}
    return httpx.Client(base_url=stack.url, cookies=cookies, timeout=60, trust_env=False)


@contextmanager
def crowded(stack, occupation, size):
    secret = token(f"{occupation}-{size}", "agent")
    command = [sys.executable, "-m", crowd.__name__, str(stack.port), secret, occupation, str(size)]
    process = parts.spawn(command, os.environ, stdout=subprocess.PIPE)
    try:
        assert process.stdout.readline() == b"ready\n"
        yield
        assert process.poll() is None, "an agent of the crowd failed"
    finally:
        parts.kill(process)


def meanwhile(stack, nixie, browser, seconds):
    """Watch the web process for half of the time, and use it for the other half."""
    web = WebProcess(stack)
    before = web.cpu_seconds()
    time.sleep(seconds / 2)
    share = (web.cpu_seconds() - before) / (seconds / 2)

    samples = {name: [] for name in [*PAGES, "An effect"]}
    threads = []
    connections = []
    end = time.monotonic() + seconds / 2
    while time.monotonic() < end:
        for name, path in PAGES.items():
            with timed(samples[name]):
                browser.get(path).raise_for_status()
        effects(nixie, samples["An effect"])
        threads.append(web.status("Threads"))
        connections.append(database_connections())
    figures = {
        "Threads of the web process": max(threads),
        "Its memory, MB": web.status("VmRSS") // 1000,
        "Its share of a core": f"{share:.0%}",
        "Database connections, with the worker's": max(connections),
    }
    for name, taken in samples.items():
        figures[f"{name}, median ms"] = f"{median(taken):.1f}"
    figures["Holds that lapsed"] = Run.objects.filter(lapses__gt=0).count()
    return figures


def waking(nixie):
    """Milliseconds from an agent's giving up a run to another's having ended it."""
    samples = []
    for _ in range(20):
        with suppress(SystemExit), nixie.guard(new_id(), crowd.WORKFLOW) as run:
            left_at = time.time()
            raise SystemExit
        ended = until(Run.objects.filter(run_id=run.run_id, status="succeeded").first)
        samples.append(1000 * (ended.ended_at.timestamp() - left_at))
    Run.objects.update(lapses=0)  # these were meant
    return median(samples)


def crowds(stack, nixie, agents, seconds):
    browser = signed_in(stack)
    for path in PAGES.values():
        browser.get(path)
    columns = {"No agents": meanwhile(stack, nixie, browser, seconds)}
    with crowded(stack, "wait", agents):
        columns[f"{agents:,} wait"] = meanwhile(stack, nixie, browser, seconds)
        woken = waking(nixie)
    with crowded(stack, "hold", agents):
        columns[f"{agents:,} heartbeat"] = meanwhile(stack, nixie, browser, seconds)
    print(f"\n| | {' | '.join(columns)} |\n|---|---|---|---|")
    for row in columns["No agents"]:
        print(f"| {row} | {' | '.join(str(column[row]) for column in columns.values())} |")
    print(f"\nA run that was given up was ended by a waiting agent after {woken:.0f} ms (median).")


def main(steps, agents, seconds):
    with deployed() as (_, stack):
        stack.start(CONFIG)
        with Client(stack.url, token("bench", "agent"), spool=HOME / "spool") as nixie:
            with closing(Dbos(workers=1)) as dbos:
                one_at_a_time(nixie, dbos, steps)
            if agents:
                crowds(stack, nixie, agents, seconds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1000, help="of each kind")
    parser.add_argument("--agents", type=int, default=1000)
    parser.add_argument("--seconds", type=int, default=40, help="for each crowd")
    main(**vars(parser.parse_args()))
