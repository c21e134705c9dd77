"""The same seeded kills for agents with the guard and without, judged by the provider's ledger."""

from tests.deployment import HOME, client, deployed, token  # isort: skip

import argparse
import sys
import time

from tests.faults.agents import guarded, tables
from tests.faults.agents.set_ups import Checkpointed, OnDbos
from tests.faults.agents.world import World

SET_UPS = ["guard", "langgraph", "dbos"]


def trial(kind, options, *more):
    started = time.monotonic()
    with World(options.kills, options.seed) as world:
        set_up = kind(world, HOME / kind.module, *more)
        set_up.run(options.lanes)
    print(f"{set_up.title}: {time.monotonic() - started:.0f} seconds", file=sys.stderr)
    return set_up


def campaign(options):
    """Returns whether one of Nixie's promises was broken."""
    set_ups = []
    with deployed() as (cluster, stack):
        if "guard" in options.set_ups:
            stack.start(guarded.CONFIG)
            operator = client(stack, "operator", "operator")
            nixie = guarded.Nixie(stack, token("agent", "agent"), operator, cluster)
            set_ups.append(trial(guarded.Guarded, options, nixie))
            stack.stop()
        if "langgraph" in options.set_ups:
            set_ups.append(trial(Checkpointed, options))
        if "dbos" in options.set_ups:
            set_ups.append(trial(OnDbos, options))

        print("", tables.outcomes(set_ups), tables.repeats_by_moment(set_ups), "", sep="\n\n")
        failed = False
        for set_up in set_ups:
            for name, value in set_up.facts.items():
                print(f"{name}: {value}")
            for name, found in set_up.violations().items():
                print(f"{name}: {len(found)}", *found[:5])
                failed |= bool(found)
        return failed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=1000, help="for each set-up")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--lanes", type=int, default=12, help="agents that work at once")
    parser.add_argument("--set-ups", nargs="+", choices=SET_UPS, default=SET_UPS)
    sys.exit(campaign(parser.parse_args()))
