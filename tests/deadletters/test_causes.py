import pytest

from deadletters import causes
from evidence import Rejected, Retryable
from tests.support import act, drain
from tests.world import LOST


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("550 <ana@example.com>: no such user", "550 <b.c+d@mail.example.org>: no such user"),
        ("Order 12 costs 1,200.50", "Order 99871 costs 3"),
        ("No such customer: cus_Q8x2LmN", "No such customer: cus_ZkTbWmKaPq"),
        ("id 0b9f6c1e-5d2a-4c57-9a71-3f2d8e6b7c10", "id abcdefab-aaaa-4bbb-8ccc-ddddeeeeffff"),
        (
            "from 10.0.0.1:25 at 2026-10-30T16:30:00Z",
            "from 192.168.7.20:587 at 2026-11-01T01:02:03Z",
        ),
        ("POST https://a.example/v1/x/1 failed", "POST https://a.example/v1/x/2?y=3 failed"),
        ("request 48211907 failed", "request 4f2a19bc failed"),
    ],
)
def test_ids_numbers_and_addresses_do_not_split_a_cause(one, other):
    assert causes.pattern_of(one) == causes.pattern_of(other)


def test_other_words_are_another_cause():
    assert causes.pattern_of("Card 1 declined") != causes.pattern_of("Card 1 expired")


def test_a_cause_counts_its_letters_and_how_its_replays_ended(world):
    for number in range(4):
        world.fail(
            f"r{number}", "charge", "mail", how=Rejected(f"user{number}@example.com is full")
        )
    world.fail("doubt", "mail", how=LOST)
    world.script("mail", None, Rejected("x@example.com is full"))
    for run_id in ("r0", "r1"):
        act("replay", run_id)
        drain()
    full, lost = causes.open_causes()
    assert (full.count, full.effects, full.doubt, lost.doubt) == (3, 3, 0, 1)
    assert (full.replays_succeeded, full.replays_failed, full.trend[-1]) == (1, 1, 5)
    assert "will be refused again" in full.advice


def test_advice_follows_the_provider(world):
    world.down["mail"] = Retryable("busy")
    world.start("r", "mail")
    drain()
    assert "No call to mail has succeeded" in causes.open_causes()[0].advice
    world.down.clear()
    world.start("fresh", "mail")
    drain()
    assert "has recovered" in causes.open_causes()[0].advice
