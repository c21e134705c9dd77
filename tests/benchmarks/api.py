"""Runs a second that one web process admits, and steps a second from submit to end."""

from tests.deployment import deployed, token  # isort: skip

import argparse
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from statistics import median

from nixie_client import Client

from evidence.models import Run
from tests.benchmarks.contenders import Dbos, Nixie, coded_run
from tests.benchmarks.engine import compare, interleaved, seconds_until_done

AT_ONCE = 100  # runs in one request


def singly(clients, runs):
    def submit(client):
        for _ in range(runs // len(clients)):
            client.start_run(**coded_run())

    with ThreadPoolExecutor(len(clients)) as threads:
        list(threads.map(submit, clients))


def in_bulk(client, runs):
    for _ in range(runs // AT_ONCE):
        client.start_runs([coded_run() for _ in range(AT_ONCE)])


def admitted(submit, contender, runs):
    """Runs a second, with the workers stopped. Then they empty the queue."""
    started = time.monotonic()
    submit(runs)
    taken = time.monotonic() - started
    with contender.awake():
        seconds_until_done(contender)
    return runs / taken


def end_to_end(submit, nixie, runs):
    """Steps a second, with the workers at work from the first submit."""
    before = Run.objects.filter(status="succeeded").count()
    with nixie.awake():
        started = time.monotonic()
        submit(runs)
        seconds_until_done(nixie)
        taken = time.monotonic() - started
    assert Run.objects.filter(status="succeeded").count() == before + runs
    return 3 * runs / taken


def milliseconds(request):
    samples = []
    for _ in range(200):
        started = time.perf_counter()
        request()
        samples.append(1000 * (time.perf_counter() - started))
    return median(samples)


def main(runs, rounds):
    with deployed() as (_, stack), closing(Dbos()) as dbos:
        nixie = Nixie(stack, workers=2, concurrency=100)
        stack.add("web")
        for contender in (nixie, dbos):
            contender.signal(signal.SIGSTOP)
        secret = token("bench", "agent")
        clients = [Client(stack.url, secret) for _ in range(8)]
        ways = {
            "Singly, one client": partial(singly, clients[:1]),
            "Singly, eight clients": partial(singly, clients),
            f"{AT_ONCE} at once, one client": partial(in_bulk, clients[0]),
        }
        for submit in ways.values():
            end_to_end(submit, nixie, 200)  # to warm up

        measures = {name: partial(admitted, submit, nixie, runs) for name, submit in ways.items()}
        measures["DBOS"] = partial(admitted, dbos.submit, dbos, runs)
        compare("Runs submitted a second", interleaved(measures, rounds))

        measures = {name: partial(end_to_end, submit, nixie, runs) for name, submit in ways.items()}
        figures = interleaved(measures, rounds)
        compare("Steps a second from submit to end", figures, against="Singly, one client")

        ended = Run.objects.last().run_id
        print(f"A read of a run: {milliseconds(lambda: clients[0].run(ended)):.1f} ms")
        print(f"A submit: {milliseconds(lambda: clients[0].start_run(**coded_run())):.1f} ms")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1600, help="a multiple of 200")
    parser.add_argument("--rounds", type=int, default=3)
    main(**vars(parser.parse_args()))
