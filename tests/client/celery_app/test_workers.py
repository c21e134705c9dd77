"""Real workers, brokers and a real Nixie. Each test puts many tasks through the same processes."""

from decimal import Decimal

import kombu
from celery import chain, chord, group

from deadletters.models import Letter, Note, TaskProgress
from deadletters.outside.progress import losses
from evidence.models import Run
from tests.support import act, blocked, drain, letter_of, plan_of, resolve, text, until


def facts():
    """Of each task's newest letter: its error, completed steps, and steps in doubt."""
    found = {}
    for letter in Letter.objects.order_by("pk"):
        doubts = [step.step_id for step in letter.run.steps.filter(doubt=True)]
        found[letter.run.name] = (letter.error_code, letter.completed_steps, doubts)
    return found


def replay(*names):
    for name in names:
        act("replay", name, plan_hash=plan_of(name).hash)
    drain()


def succeed(*names):
    done = Run.objects.filter(status="succeeded").values_list("task_id", flat=True)
    until(lambda: set(names) <= set(done.all()), seconds=90)


def letters_of(*names):
    """Wait for them, as Nixie's worker looks for silent tasks."""

    def have_come():
        losses.sweep()
        return all(map(letter_of, names))

    until(have_come, seconds=90)


def paid_once(*names):
    return [line for name in names for line in (f"charge {name!r}", f"mail ch_{name}")]


def test_failures_wait_for_nixie_and_no_step_runs_twice(open_shop, redis_server, stack, signed_in):
    shop = open_shop(redis_server.url, backend=redis_server.url)
    shop.start()
    shop.send("raises", "full", order={"id": Decimal("1.50")})
    shop.send("retries", "full", "patient", order={"id": 9007199254740993})
    shop.send("autoretry", "no reply", "patient")
    shop.send("killed", "killed")
    shop.send("requeued", "killed", "late")
    shop.send("resent", "killed", "resent")
    shop.send("hangs", "hangs", time_limit=2)
    shop.send("pickled", "full", order={"id": {5}}, serializer="pickle")
    shop.send("fine")
    shop.send("loops", task="loop")
    shop.send("swallows", "no reply", "swallows")
    shop.send("thread", task="threads")
    shop.send("carried", "full", "threads", order={"carried": True})
    shop.send("async", task="forgets_await")
    shop.send("awaits", "full", "awaits")
    shop.send("results", "full", "results")
    shop.send("needs", "full", "results", order={"needs_socket": True})
    orders = [{"id": "first"}, {"id": "second", "trouble": "full"}]
    shop.app.send_task("shop.calls", orders, task_id="calls")
    until(lambda: len(shop.waiting("*.json")) == 17, seconds=90)  # Nixie is down
    stack.start(parts=["web"])
    until(lambda: not shop.waiting(), seconds=90)

    found = facts()
    assert len(found.pop("calls")[1]) == 3
    declined = ("Declined", ["charge"], [])
    stopped = ("StepInDoubt", ["charge"], ["mail"])
    assert found == {
        **dict.fromkeys(["raises", "retries", "pickled", "carried", "awaits"], declined),
        **dict.fromkeys(["autoretry", "requeued", "resent"], stopped),
        **dict.fromkeys(["results", "needs"], ("Declined", ["seat", "page", "socket"], [])),
        "killed": ("WorkerLostError", ["charge"], ["mail"]),
        "hangs": ("TimeLimitExceeded", ["charge"], ["mail"]),
        "loops": ("ValueError", ["charge"], []),
        "swallows": ("StepInDoubt", [], ["mail"]),
        "thread": ("NotGuarded", [], []),
        "async": ("TypeError", [], []),
    }
    assert Letter.objects.count() == 17
    assert list(Note.objects.values_list("letter__run__task_id", "text")) == []
    assert (letter_of("retries").retry_count, letter_of("autoretry").retry_count) == (9, 1)
    assert "TimeoutError: No reply" in letter_of("autoretry").error_message
    assert shop.app.AsyncResult("autoretry").state == "FAILURE"
    first = letter_of("raises")
    assert first.error_message == "Mailbox full"
    assert "in send_receipt" in first.traceback
    assert first.run.input["args"][0]["trouble"] == "full"  # which the task took out
    assert "cut short" in blocked("pickled")
    page = text(signed_in().get(first.run.get_absolute_url()))
    assert "ch_1.50" in page
    assert "hunter22" not in page
    with kombu.Connection(redis_server.url) as broker:
        assert not broker.default_channel.client.keys("nixie.unrecorded.*")

    replay("raises")
    until(lambda: letter_of("raises").previous == first)
    shop.mend()
    in_doubt = ["autoretry", "killed", "requeued", "resent", "hangs"]
    for name in in_doubt:
        resolve(name, "rejected")
    names = [*in_doubt, "carried", "awaits"]
    replay(*names, "raises", "retries", "calls", "results", "needs")
    succeed(*names, "raises", "retries", "calls", "results")
    until(lambda: letter_of("needs").error_code == "ResultNotKept")
    assert shop.ledger == sorted(
        [
            *paid_once(*names, "fine", "first", "second", Decimal("1.50"), 9007199254740993),
            *["charge {5}", "charge 'loops'", "charge 'results'", "charge 'needs'"],
            *["swallowed swallows", "results Seat(row=7) 100000 Decimal('0.30')"] * 2,
        ]
    )

    whole_messages_are_replayed(shop)
    chords_are_replayed_or_refused(shop)


def whole_messages_are_replayed(shop):
    def add(*args, **options):
        return shop.app.signature("shop.add", args).set(**options)

    (shop.folder / "mended").unlink()
    (shop.folder / "ledger").write_text("")
    options = {"priority": 3, "time_limit": 50, "soft_time_limit": 40, "expires": 3600}
    shop.send("tenant", "full", "tenant", headers={"tenant": "acme"}, **options)
    topic = kombu.Queue("europe", kombu.Exchange("regions", type="topic"), "eu.#")
    shop.send("topic", "full", queue=topic, exchange="regions", routing_key="eu.fr")
    shop.send("undone", "full")
    middle = add("b", "full", task_id="chained")
    middle.link(add("linked"))
    middle.link_error(shop.app.signature("shop.alarm"))
    chain(add(1, "a"), middle, add("c"), add("d")).apply_async()
    names = ["tenant", "topic", "chained"]
    letters_of(*names, "undone")
    shop.mend()
    replay(*names)
    act("compensate", "undone"), drain()
    succeed(*names)
    until(lambda: letter_of("undone").status == "compensated")
    expected = ["a 1", "alarm chained", "b 2", "linked 3", "c 3", "d 4", *paid_once("topic")]
    expected += ["tenant acme [50, 40] 3 True", "charge 'undone'", "refund ch_undone"]
    shop.wait_for(*expected)
    assert shop.ledger == sorted(expected)


def chords_are_replayed_or_refused(shop):
    def add(*args, **options):
        return shop.app.signature("shop.add", args).set(**options)

    (shop.folder / "mended").unlink()
    (shop.folder / "ledger").write_text("")
    before = add(1, "before", "full", task_id="before")
    (before | group(add("x"), add("y")) | add("sum")).apply_async()
    chord([add(1, "m", "full", task_id="member"), add(1, "n")], add("never")).apply_async()
    in_chain = add(1, "o", "full", task_id="in chain") | add("p")
    chord([in_chain, add(2, "n")], add("never")).apply_async()
    chord([add(3, "n"), add(4, "n")], add("body", "full", task_id="body")).apply_async()
    group(add(1, "g", "full", task_id="grouped"), add(5, "n")).apply_async()
    letters_of("before", "member", "in chain", "body", "grouped")
    assert "part of a chord" in blocked("member")
    assert "part of a chord" in blocked("in chain")
    shop.mend()
    replay("before", "body", "grouped")
    expected = ["before 1", "x 2", "y 2", "sum [3, 3]", "body [4, 5]", "g 1"]
    expected += [f"n {number}" for number in range(1, 6)]
    shop.wait_for(*expected)
    assert shop.ledger == sorted(expected)


def test_a_killed_worker_over_rabbitmq(open_shop, rabbitmq, stack):
    shop = open_shop(rabbitmq.url)
    shop.start("threads", size=8, machine="offline")
    shop.send("unheard", task="late", order={"slow": True})
    shop.wait_for("charge 'unheard'")
    shop.kill()  # while Nixie is down, and this machine never comes back

    stack.start(parts=["web"])
    shop.start("threads", size=8)
    letters_of("unheard")
    assert facts() == {"unheard": ("StepInDoubt", [], [])}
    assert not letter_of("unheard").trace_known
    shop.send("early", order={"slow": True})
    shop.send("late", task="late", order={"slow": True})
    shop.send("between", task="pauses")
    shop.send("plain", "hangs", "plain")
    shop.wait_for("charge 'early'", "charge 'late'", "pauses between", "plain plain")
    until(lambda: TaskProgress.objects.filter(status="running").count() == 4)
    shop.kill()

    shop.mend()
    shop.start(machine="b")
    letters_of("early", "late", "plain")
    shop.wait_for("mail ch_between")
    found = facts()
    assert found["late"][1:] == found["early"][1:] == ([], ["charge"])
    assert found.keys() == {"unheard", "early", "late", "plain"}
    assert letter_of("early").trace_known
    assert not letter_of("plain").trace_known

    for name in ("early", "late"):
        resolve(name, "accepted", result={"id": f"ch_{name}"})
    replay("early", "late")
    succeed("early", "late")
    others = ["charge 'unheard'", "plain plain", "pauses between", "pauses between"]
    assert shop.ledger == sorted([*paid_once("early", "late", "between"), *others])

    whole_messages_are_replayed(shop)


def test_a_redelivery_beside_the_first_and_a_worker_that_comes_back(open_shop, redis_server, stack):
    shop = open_shop(redis_server.url)
    stack.start(parts=["web"])
    shop.start("solo")
    shop.send("slow", task="pauses")
    shop.wait_for("pauses slow")
    with kombu.Connection(redis_server.url, transport_options={"visibility_timeout": 0}) as broker:
        redis = broker.default_channel.client
        for tag in redis.hkeys("unacked"):  # as when its visibility timeout passes
            broker.default_channel.qos.restore_by_tag(tag)
    shop.start("solo", machine="b")
    shop.send("next", task="late")
    shop.wait_for("mail ch_next")  # so the second worker has dealt with the redelivery
    assert shop.ledger == sorted(["charge 'slow'", "pauses slow", *paid_once("next")])
    assert not Letter.objects.exists()

    shop.kill()
    shop.mend()
    shop.start("solo", SHOP_LOST_AFTER="0")
    until(lambda: letter_of("slow"), seconds=90)  # from its spool: the broker no longer has it
    assert facts() == {"slow": ("WorkerLostError", ["charge"], [])}
    replay("slow")
    succeed("slow")
    shop.send("next", task="late")  # an app may use an id again
    until(lambda: shop.ledger.count("mail ch_next") == 2)
    assert shop.ledger == sorted([*paid_once("slow", "next", "next"), *["pauses slow"] * 2])
