"""Many slow steps at once, a long loop, and what an idle `nixie up` costs."""

from tests.deployment import HOME, deployed  # isort: skip

import os
import re
import signal
import subprocess
import time
from itertools import pairwise
from pathlib import Path
from statistics import median

from django.db import connection

from dashboard.runtime import parts
from evidence.models import Step
from tests.benchmarks.contenders import Nixie
from tests.stack import NIXIE
from tests.support import until

IN_FLIGHT = 400


def slow_steps(nixie):
    def connections():
        with connection.cursor() as cursor:
            cursor.execute("SELECT count(*) - 1 FROM pg_stat_activity WHERE datname = 'nixie'")
            return cursor.fetchone()[0]

    nixie.submit(8 * IN_FLIGHT, wait=1)
    with nixie.awake():
        started, most = time.monotonic(), 0
        while not nixie.done():
            most = max(most, connections())
            time.sleep(0.2)
        share = 8 * 3 / (time.monotonic() - started)
    print(f"{IN_FLIGHT} steps of 1 s in flight: {share:.0%} of the ideal rate, {most} connections")


def long_loop(nixie):
    (run,) = nixie.submit(1, steps=1000)
    with nixie.awake():
        until(lambda: time.sleep(1) or nixie.done(), 120)
    times = [
        1000 * (b - a)
        for a, b in pairwise(Step.objects.filter(run=run).values_list("result", flat=True))
    ]
    first, last = median(times[:100]), median(times[-100:])
    print(f"A 1,000-step loop: {first:.1f} ms a step at first, {last:.1f} ms at last")


def family(pid):
    children = subprocess.run(["pgrep", "-P", str(pid)], capture_output=True, text=True).stdout
    return [pid, *(one for child in children.split() for one in family(child))]


def idle(stack, seconds=60):
    def ticks():
        stats = (Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in pids)
        return sum(int(stat[11]) + int(stat[12]) for stat in stats)

    (HOME / "nixie.toml").write_text("")
    up = parts.spawn([*NIXIE, "up", f"--port={stack.port}"], stack.env, stdout=subprocess.PIPE)
    up.stdout.readline()
    time.sleep(20)
    pids = family(up.pid)
    before = ticks()
    time.sleep(seconds)
    share = (ticks() - before) / os.sysconf("SC_CLK_TCK") / seconds
    maps = (Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in pids)
    size = sum(int(re.search(r"Pss: +(\d+)", one)[1]) for one in maps) / 1000
    print(f"Idle: {share:.1%} of a core, {size:.0f} MB")
    up.send_signal(signal.SIGINT)
    up.wait()


if __name__ == "__main__":
    with deployed() as (_, stack):
        idle(stack)
        nixie = Nixie(stack, workers=2, concurrency=IN_FLIGHT // 2)
        slow_steps(nixie)
        long_loop(nixie)
