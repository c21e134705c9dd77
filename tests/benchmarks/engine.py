"""The engine beside its peers: steps a second, and the time from submit to the first call."""

from tests.deployment import HOME, deployed  # isort: skip

import argparse
import random
import shutil
import signal
import time
from contextlib import ExitStack, closing
from functools import partial
from statistics import median

from tests.benchmarks import database_alone
from tests.benchmarks.contenders import Chains, Dbos, Nixie, Temporal, listed_run
from tests.servers import RedisServer


def seconds_until_done(contender):
    started = time.monotonic()
    while not contender.done():
        time.sleep(0.03)
    return time.monotonic() - started


def rate(contender, runs, steps=3, **work):
    """Steps a second, from waking its workers to the end of a queue that was filled before."""
    contender.submit(runs, **work)
    with contender.awake():
        return runs * steps / seconds_until_done(contender)


def cold_rate(contender, runs):
    """The same for two new workers, from their first step."""
    contender.submit(runs)
    before = contender.calls_begun()
    contender.start_cold(2)
    while contender.calls_begun() == before:
        time.sleep(0.03)
    with contender.awake():
        return runs * 3 / seconds_until_done(contender)


def latencies(contender):
    with contender.awake():
        for _ in range(30):
            time.sleep(random.uniform(0.2, 0.3))
            submitted = time.time()
            yield 1000 * (contender.first_call(*contender.submit(1)) - submitted)


def interleaved(measures, rounds):
    """Each measure's figures. They take turns, so a slow spell of the machine falls on all."""
    figures = {name: [] for name in measures}
    for _ in range(rounds):
        for name, measure in measures.items():
            figures[name].append(measure())
    return figures


def compare(title, figures, against="DBOS"):
    print(title)
    for name, values in figures.items():
        spread = f"{min(values):.0f} to {max(values):.0f}"
        ratio = median(values) / median(figures[against])
        print(f"  {name:<28}{median(values):7.0f}  ({spread})  {ratio:.2f} × {against}", flush=True)


def main(runs, rounds):
    with deployed() as (_, stack), RedisServer() as redis, ExitStack() as peers:
        field = {
            "Nixie": Nixie(stack, workers=2, concurrency=100),
            "Nixie, one worker": Nixie(stack, workers=1, concurrency=100),
            "DBOS": peers.enter_context(closing(Dbos())),
            "Celery": peers.enter_context(closing(Chains(redis.url))),
        }
        for contender in field.values():
            contender.signal(signal.SIGSTOP)
        for contender in field.values():
            rate(contender, 100)  # to warm up
        measures = {name: partial(rate, contender, runs) for name, contender in field.items()}
        measures["Nixie's database alone"] = partial(database_alone.rate, field["Nixie"], runs)
        if shutil.which("temporal"):
            temporal = peers.enter_context(closing(Temporal(HOME)))
            measures["Temporal"] = partial(rate, temporal, runs // 10)
        else:
            print("Temporal is left out. Put `temporal` on PATH (conda-forge: temporalio-cli).")
        compare("Steps a second", interleaved(measures, rounds))

        waits = {name: list(latencies(field[name])) for name in ("Nixie", "DBOS")}
        compare("Milliseconds from submit to first call", waits)

        cold = {
            "Nixie": Nixie(stack, 0, concurrency=100, make_run=listed_run),
            "DBOS": field["DBOS"],
        }
        measures = {name: partial(cold_rate, contender, runs) for name, contender in cold.items()}
        compare("Steps a second of lists of steps, on new workers", interleaved(measures, rounds))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2000)
    parser.add_argument("--rounds", type=int, default=3)
    main(**vars(parser.parse_args()))
