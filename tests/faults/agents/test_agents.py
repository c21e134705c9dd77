"""The campaign at its smallest. Under pytest, the database is shared and is not crashed."""

import httpx

from tests.faults.agents import guarded, tables
from tests.faults.agents.set_ups import Checkpointed
from tests.faults.agents.world import AFTER_THE_EFFECT, World


def test_kills_and_outages_repeat_nothing_under_the_guard(stack, api, configure, tmp_path):
    configure(guarded.CONFIG)
    stack.start(parts=["web", "worker"])
    headers = {"Authorization": f"Bearer {api('operator').token}"}
    operator = httpx.Client(base_url=f"{stack.url}/api/v1", headers=headers, trust_env=False)
    nixie = guarded.Nixie(stack, api("agent").token, operator, cluster=None)
    with operator, World(kills=10, seed=1) as world:
        set_up = guarded.Guarded(world, tmp_path / "agents", nixie)
        set_up.run(lanes=3)

    assert not any(set_up.violations().values()), set_up.violations()
    assert len(world.killed_in) >= 5 and set_up.needed_a_person()
    for outage in ("network cuts", "web server SIGKILLs", "worker SIGKILLs"):
        assert set_up.facts[outage]


def test_the_same_kills_repeat_an_effect_without_it(tmp_path):
    with World(kills=5, seed=1) as world:
        set_up = Checkpointed(world, tmp_path / "agents")
        set_up.run(lanes=2)
    assert (len(world.killed_in), set_up.lost(), set_up.errors) == (5, set(), [])
    assert f"| {AFTER_THE_EFFECT.capitalize()} | 1 |" in tables.repeats_by_moment([set_up])
