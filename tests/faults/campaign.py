"""A seeded fault campaign against real processes, judged by the providers' own ledger."""

from tests.deployment import client, deployed  # isort: skip

import argparse
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from evidence.models import Run
from tests.faults import judge
from tests.faults.chaos import Chaos
from tests.faults.people import Operator, submit
from tests.faults.providers import Providers

SECONDS_TO_SETTLE = 180
ROUND = 2.5  # seconds over which one strike's share of the runs is sent


def campaign(runs, kills, seed, guard_off, engine_bug):
    started, over = time.monotonic(), threading.Event()
    with Providers(seed) as providers, deployed() as (cluster, stack), ThreadPoolExecutor() as pool:
        sabotage = {}
        if guard_off:
            sabotage["CAMPAIGN_GUARD_OFF"] = "1"
        if engine_bug:
            sabotage["CAMPAIGN_ENGINE_BUG"] = "1"
        stack.start(providers.config(), env=sabotage, parts=["web", "scheduler"])
        chaos, agent = Chaos(cluster, stack, providers, seed), client(stack, "agent", "agent")
        team = [Operator(client(stack, n, "operator"), providers, f"{seed}{n}") for n in "ab"]
        shifts = [pool.submit(operator.work, over, 2) for operator in team]
        run_ids, rounds = [f"order-{number}" for number in range(runs)], max(kills, 1)

        def send(share):
            for place, run_id in enumerate(share):
                submit(agent, run_id, coded=place % 2)
                time.sleep(ROUND / len(share))

        try:
            for number in range(rounds):
                sending = pool.submit(send, run_ids[number::rounds])
                if kills:
                    chaos.strike(number)
                sending.result()
                print(f"\rRound {number + 1} of {rounds}", end="", file=sys.stderr)
            unsettled = Run.objects.filter(status__in=["running", "dead", "compensating"])
            give_up = time.monotonic() + SECONDS_TO_SETTLE
            while unsettled.exists() and time.monotonic() < give_up:
                time.sleep(0.5)
        finally:
            over.set()
        for shift in shifts:
            shift.result()
        chaos.count_messages()
        facts = {
            "seed": seed,
            "runs acknowledged": len(run_ids),
            "effects in the ledger": len(providers.ledger),
            **chaos.done,
            "replies lost": providers.lost_replies,
            "operators' actions refused with 409": sum(operator.conflicts for operator in team),
            "runs at the end": dict(Counter(Run.objects.values_list("status", flat=True))),
            "seconds": round(time.monotonic() - started),
        }
        violations = judge.violations(run_ids, providers.ledger)
        violations["failures of the engine"] = judge.engine_failures(stack.log())
        return report(facts, judge.doubts(), violations)


def report(facts, doubts, violations):
    print("", *(f"{name}: {value}" for name, value in facts.items()), sep="\n")
    for tool, (doubted, did, did_not) in doubts.items():
        verdicts = f"{did + did_not} needed a person ({did} had happened, {did_not} had not)"
        print(f"{tool}: {doubted} steps were in doubt; {verdicts}")
    for name, found in violations.items():
        print(f"{name}: {len(found)}", *found[:5])
    return any(violations.values())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5000)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--guard-off", action="store_true", help="resend steps that are in doubt")
    parser.add_argument("--engine-bug", action="store_true", help="raise an error in the engine")
    parser.add_argument("--agent-kills", type=int, default=1000, help="for each kind of agent")
    parser.add_argument("--only", choices=["engine", "agents", "bad-runs", "answers"])
    options = vars(parser.parse_args())
    only = options.pop("only")
    seed = f"--seed={options['seed']}"
    others = {
        "agents": ["tests.faults.agents", f"--kills={options.pop('agent_kills')}", seed],
        "bad-runs": ["tests.faults.bad_runs"],
        "answers": ["tests.faults.answers", seed],
    }
    failed = False
    if only in (None, "engine"):
        failed |= campaign(**options)
    for name, command in others.items():
        if only in (None, name):  # in a process of its own, which gets a new database
            sys.stdout.flush()
            failed |= subprocess.call([sys.executable, "-m", *command]) != 0
    sys.exit(failed)
