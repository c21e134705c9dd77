"""The engine beside its peers: steps a second, and the time from submit to the first call."""

from tests.deployment import deployed  # isort: skip

import argparse
import random
import time
from contextlib import ExitStack, closing
from statistics import median

from tests.benchmarks.contenders import Chains, Dbos, Nixie
from tests.servers import RedisServer
from tests.support import until


def rate(contender, runs, steps=3, **work):
    """Steps a second, from waking its workers to the end of a queue that was filled before."""
    contender.submit(runs, **work)
    with contender.awake():
        started = time.monotonic()
        until(lambda: time.sleep(0.05) or contender.done(), 600)
        return runs * steps / (time.monotonic() - started)


def latencies(contender):
    with contender.awake():
        for _ in range(30):
            time.sleep(random.uniform(0.2, 0.3))
            submitted = time.time()
            yield 1000 * (contender.first_call(*contender.submit(1)) - submitted)


def compare(title, figures):
    ours = median(figures["Nixie"])
    print(title)
    for name, values in figures.items():
        spread = f"{min(values):.0f} to {max(values):.0f}"
        print(f"  {name:<7}{median(values):7.0f}  ({spread})  Nixie ×{ours / median(values):.2f}")


def main(runs, rounds):
    with deployed() as (_, stack), RedisServer() as redis, ExitStack() as peers:
        field = {
            "Nixie": Nixie(stack, workers=2, concurrency=100),
            "DBOS": peers.enter_context(closing(Dbos())),
            "Celery": peers.enter_context(closing(Chains(redis.url))),
        }
        for contender in field.values():
            rate(contender, 100)  # to warm up
        taken = [{name: rate(one, runs) for name, one in field.items()} for _ in range(rounds)]
        compare("Steps a second", {name: [each[name] for each in taken] for name in field})
        waits = {name: list(latencies(field[name])) for name in ("Nixie", "DBOS")}
        compare("Milliseconds from submit to first call", waits)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2000)
    parser.add_argument("--rounds", type=int, default=3)
    main(**vars(parser.parse_args()))
