"""Bad runs under `nixie up`, one kind after another, while healthy runs keep coming."""

from tests.deployment import deployed, read_config_again  # isort: skip

import argparse
import gzip
import itertools
import re
import sys
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from django.db import connection

from evidence import heartbeats, start_run
from evidence.models import Run, Step
from tests.faults.mishaps import in_thread
from tests.servers import Reply, WebServer
from tests.support import letter_of, until

MOST_MEMORY = 500  # MB, in a worker
MOST_THREADS = 256  # four for each slot
SECONDS_TO_SETTLE = 600
CONFIG = """
modules = ["tests.faults.bad_runs.work"]

[engine]
lease = 4
code_timeout = 8
linger = 3

[tools.picky]
kind = "http"
url = "{url}"
input_schema.properties.code.pattern = "^(a|aa)+$"

[tools.bomb]
kind = "http"
url = "{url}"
effect = "none"
max_attempts = 2
breaker_threshold = 0
"""


def calls(count, tool, **payload):
    return [{"steps": [{"step_id": tool, "tool": tool, "payload": payload}]}] * count


# Each kind's runs, and what their letters must say. Without words, they must succeed.
BAD_RUNS = {
    "large-results": ([{"workflow": "hoard", "input": {"results": 150, "size": 6_000_000}}], None),
    "segfault": (calls(1, "segfault", seconds=1), "Segmentation fault"),
    "hanging-calls": (calls(200, "hang"), "No answer within"),
    "spinning-code": ([{"workflow": "spin"}], "code_timeout"),
    "pattern": (calls(4, "picky", code="a" * 80 + "!"), "The pattern"),
    "freeze": (calls(1, "freeze"), "frozen for"),
    "gzip-bomb": (calls(20, "bomb"), "MiB"),
}
KILL_THEIR_WORKER = ["segfault", "freeze"]


def doubly_gzipped_gigabyte():
    return gzip.compress(gzip.compress(bytes(2**20)) * 1024)


class Gauge:
    """The most memory and threads that a worker has had."""

    def __init__(self):
        self.memory = self.threads = 0

    def read(self):
        for name in heartbeats.alive("worker").values_list("name", flat=True):
            with suppress(OSError, TypeError):  # it has just died
                status = Path(f"/proc/{name.split()[-1]}/status").read_text()
                self.memory = max(self.memory, int(re.search(r"VmRSS:\s+(\d+)", status)[1]) // 1000)
                self.threads = max(self.threads, int(re.search(r"Threads:\s+(\d+)", status)[1]))


def keep_sending(kind, over):
    """Healthy runs, of a read, an idempotent call and one that must happen once."""
    seconds = {"read": 1, "pay": 1, "mail": 0}
    steps = [{"step_id": t, "tool": t, "payload": {"seconds": s}} for t, s in seconds.items()]
    for number in itertools.count():
        start_run(f"{kind}-healthy-{number}", "shop", steps=steps)
        if over.wait(0.2):
            return


def stage(kind):
    """Returns what happened, and the runs that did not end as they should."""
    began, gauge, over = time.monotonic(), Gauge(), threading.Event()
    requests, words = BAD_RUNS[kind]
    bad = Run.objects.filter(run_id__startswith=f"{kind}-bad-")
    healthy = Run.objects.filter(run_id__startswith=f"{kind}-healthy-")

    def wait_for(runs):
        give_up = time.monotonic() + SECONDS_TO_SETTLE
        while runs.filter(status="running").exists() and time.monotonic() < give_up:
            gauge.read()
            time.sleep(0.1)

    sending = in_thread(keep_sending, kind, over)
    until(lambda: healthy.filter(status="succeeded").exists(), 60)
    for number, request in enumerate(requests):
        start_run(f"{kind}-bad-{number}", **{"workflow": "shop"} | request)
    wait_for(bad)
    over.set()
    sending.join()
    wait_for(healthy)

    wrong = [run.run_id for run in bad if not ended_as_it_should(run, words)]
    stopped = healthy.exclude(status="succeeded")
    in_doubt = Run.objects.none()
    if kind in KILL_THEIR_WORKER:  # a call that was in flight just then needs a verdict
        in_doubt = stopped.filter(steps__status="unknown", steps__effect="once")
    wrong += stopped.exclude(pk__in=in_doubt).values_list("run_id", flat=True)
    if gauge.memory > MOST_MEMORY or gauge.threads > MOST_THREADS or not gauge.threads:
        wrong.append(f"the worker beside {kind}")
    slowest = max(run.ended_at - run.created_at for run in healthy.exclude(ended_at=None))
    happened = (
        f"{healthy.count() - stopped.count()} of {healthy.count()} healthy runs succeeded, "
        f"the slowest in {slowest.total_seconds():.0f} s; {in_doubt.count()} in doubt; "
        f"at most {gauge.memory} MB and {gauge.threads} threads; {time.monotonic() - began:.0f} s"
    )
    return happened, wrong


def ended_as_it_should(run, words):
    if words is None:
        return run.status == "succeeded"
    letter = letter_of(run.run_id)
    return letter is not None and words in letter.error_message


def repeated_effects(ledger):
    calls_made = Counter(ledger.read_text().split())
    once = Step.objects.filter(effect="once").values_list("idempotency_key", flat=True)
    return [key for key in once if calls_made[key] > 1]


def campaign(kinds):
    began, wrong = time.monotonic(), []
    bomb = Reply(200, doubly_gzipped_gigabyte(), {"Content-Encoding": "gzip, gzip"})
    with WebServer(lambda _: bomb) as provider, deployed() as (_, stack):
        stack.start(CONFIG.format(url=provider.url), parts=[])
        read_config_again()
        up = stack.add("up", f"--port={stack.port}", wait=False)
        try:
            until(lambda: "Nixie is running" in stack.log(), 120)
            for kind in kinds:
                happened, faults = stage(kind)
                print(f"{kind}: {happened}", flush=True)
                wrong += faults
        finally:
            connection.close()
            up.terminate()
            up.wait(60)
        log = stack.log()
        violations = {
            "runs or workers that did not fare as they should": wrong,
            "repeated effects": repeated_effects(stack.folder / "ledger"),
            "failures of the engine": re.findall("(?:The engine|The draining loop) failed.*", log),
        }
        for run_id in wrong[:5]:
            if letter := letter_of(run_id):
                print(f"{run_id}: {letter.error_message}")
    print(f"workers that died or froze: {log.count('nixie worker ended')}")
    print(f"workers that restarted themselves: {log.count('It drains and restarts')}")
    print(f"seconds: {time.monotonic() - began:.0f}")
    for name, found in violations.items():
        print(f"{name}: {len(found)}", *found[:5])
    return any(violations.values())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kind", action="append", choices=list(BAD_RUNS), help="default: all")
    sys.exit(campaign(parser.parse_args().kind or list(BAD_RUNS)))
