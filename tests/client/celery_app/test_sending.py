"""What Nixie puts in a broker, and what it refuses to."""

import json
from datetime import timedelta

import kombu
import pytest
from django.utils import timezone

from deadletters import effects, wording
from deadletters.outside import exporting, handback
from evidence.models import Event, Run
from tests.client.celery_app.conftest import SOURCE
from tests.servers import closed_port
from tests.support import act, blocked, drain, letter_of, plan_of, resolve, text

RENEW = {"task": "shop.renew", "queue": "orders"}
FOLLOWERS_LOST = "Other tasks were to follow it, and a replay would not start them."


@pytest.fixture
def report(api, configure):
    configure(SOURCE)
    agent = api("agent")

    def report(payload, name="t", trace=None, **more):
        record = {"taskId": name, "source": "shop", "originalPayload": payload}
        trace = {"completedSteps": ["charge"]} | (trace or {})
        answer = agent.post("/dead-letters", record | {"executionTrace": trace} | more)
        assert answer.status_code == 201, answer.text

    report.agent = agent
    return report


def connected(url, monkeypatch):
    """With the queues that the app's workers would declare."""
    monkeypatch.setenv("SHOP_BROKER", url)
    broker = kombu.Connection(url)
    regions = kombu.Exchange("regions", type="topic")
    kombu.Queue("orders", kombu.Exchange("shop"), "orders")(broker.default_channel).declare()
    kombu.Queue("europe", regions, "eu.#")(broker.default_channel).declare()
    return broker


@pytest.fixture
def redis(redis_server, monkeypatch):
    with connected(redis_server.url, monkeypatch) as broker:
        yield broker


@pytest.fixture(params=["redis_server", "rabbitmq"])
def broker(request, monkeypatch):
    with connected(request.getfixturevalue(request.param).url, monkeypatch) as broker:
        yield broker


def taken(broker, queue="orders"):
    return kombu.Queue(queue)(broker.default_channel).get(no_ack=True, accept=["json"])


def signature(name, **more):
    return {"task": name, "args": [{"task": "buy milk"}], "kwargs": {}, "options": {}} | more


def grouped(*members):
    return signature("celery.group", subtask_type="group", kwargs={"tasks": list(members)})


WIPE = signature("admin.wipe")


def test_a_record_chooses_no_broker_and_no_other_code(report):
    bars = [
        ({"task": "admin.wipe"}, "not among the tasks"),
        ({"broker": "redis://127.0.0.1:1"}, "broker: Extra inputs"),
        ({"args": "(1, 2, ..."}, "args: Input should be a valid list"),
        ({"headers": {"task": "admin.wipe"}}, "header of Celery's"),
        ({"chain": [signature("shop.next"), WIPE]}, "admin.wipe"),
        ({"link_error": [WIPE]}, "admin.wipe"),
        ({"link": [signature("shop.next", options={"link": [WIPE]})]}, "admin.wipe"),
        ({"link": [signature("shop.next", options={"headers": WIPE})]}, "admin.wipe"),
        ({"chain": [grouped(signature("shop.next"), WIPE)]}, "admin.wipe"),
        ({"chain": [signature("celery.group")]}, "celery.group"),
        ({"chain": [{"args": []}]}, "must be a signature"),
        ({"expires": "2020-01-01T00:00:00+00:00"}, "It expired"),
        ({"expires": "soon"}, "expires"),
    ]
    for number, (payload, bar) in enumerate(bars):
        report(RENEW | payload, f"t{number}")
        assert bar in blocked(f"t{number}")
    report(RENEW | {"chain": [grouped(signature("shop.next"))]}, "fine")
    assert plan_of("fine").blocker is None


def test_no_edit_drops_a_part_of_the_task(report):
    def bar(name, edit):
        blocker = plan_of(name, payload=edit).blocker
        return blocker and wording.sentence(blocker)

    whole = RENEW | {"chain": [signature("shop.next")], "headers": {"tenant": "acme"}}
    report(whole, "chained")
    report(RENEW, "from the first client", payloadProblem=FOLLOWERS_LOST)
    report(RENEW | {"chord": signature("shop.sum")}, "member")
    assert bar("chained", whole | {"args": [7]}) is None
    assert "under `chain`" in bar("chained", whole | {"chain": []})
    assert "keep `headers`" in bar("chained", RENEW | {"chain": whole["chain"]})
    assert "with or without an edit" in bar("from the first client", RENEW | {"args": [7]})
    assert "part of a chord" in bar("member", RENEW)


def test_a_replay_that_reaches_no_queue_is_refused(report, broker):
    routes = {
        "bound": {"exchange": "regions", "queue": "eu.fr"},
        "unbound": {"exchange": "regions", "queue": "us.ny"},
        "no exchange": {"exchange": "gone"},
        "no queue": {"queue": "ordres"},
        "plain": {},
    }
    for name, route in routes.items():
        report(RENEW | route, name)
        act("replay", name)
    drain()
    assert taken(broker, "europe").headers["id"] == "bound"
    assert taken(broker).headers["id"] == "plain"
    for name in ("unbound", "no exchange", "no queue"):
        letter = letter_of(name)
        assert (letter.reason, letter.error_code, letter.doubt) == ("rejected", "no_queue", False)

    act("replay", "no queue", payload=RENEW), drain()
    assert taken(broker).headers["id"] == "no queue"


def test_a_replay_goes_to_one_queue_only(report, redis):
    regions = kombu.Exchange("regions", type="topic")
    kombu.Queue("audit", regions, "#")(redis.default_channel).declare()
    report(RENEW | {"exchange": "regions", "queue": "eu.fr"})
    act("replay", "t"), drain()
    assert letter_of("t").error_code == "several_queues"
    assert taken(redis, "audit") is None


def test_a_broker_that_is_down_leaves_no_doubt(report, monkeypatch):
    monkeypatch.setenv("SHOP_BROKER", f"redis://{closed_port()}")
    report(RENEW)
    act("replay", "t"), drain()
    assert (letter_of("t").reason, letter_of("t").doubt) == ("exhausted", False)


def test_a_result_that_an_export_has_masked_is_not_handed_on(report, redis):
    results = {"charge": {"id": "ch_1"}, "login": {"password": "hunter22"}}
    report(RENEW, trace={"completedSteps": list(results), "stepResults": results})
    [exported] = exporting.records([letter_of("t")])
    report(RENEW, "copy", trace=exported["executionTrace"])
    act("replay", "copy"), drain()
    assert json.loads(taken(redis).headers["nixie"])["results"] == {"charge": {"id": "ch_1"}}


class Undo:
    """A compensation whose undo task the test plays."""

    def __init__(self, agent, broker):
        self.agent = agent
        act("compensate", "t"), drain()
        self.message = taken(broker)
        self.header = json.loads(self.message.headers["nixie"])

    def succeeds(self):
        assert self.agent.post(f"/replays/{self.header['key']}/succeeded").status_code == 200

    def fails(self, **trace):
        failure = {"errorCode": "Declined", "errorMessage": "No funds"}
        record = {"taskId": "u", "source": "shop", "failureReason": failure}
        word = {"id": self.header["key"], "holder": "h", "key": self.header["key"]}
        word |= {"status": "failed", "record": record | {"executionTrace": trace}}
        assert self.agent.post("/task-progress", word).status_code == 200


@pytest.fixture
def undo(report, redis):
    report(RENEW | {"headers": {"tenant": "acme"}}, trace={"stepResults": {"charge": "ch_1"}})
    return lambda: Undo(report.agent, redis)


def charge_stands():
    run = letter_of("t").run
    [charge] = [effect for effect in effects.of_runs([run])[run.pk] if effect.name == "charge"]
    return charge.stands


def test_an_undo_is_done_only_when_it_says_so(undo, signed_in):
    queued = undo()
    [failed], _, _ = queued.message.payload
    assert failed["executionTrace"]["stepResults"] == {"charge": "ch_1"}
    assert queued.message.headers["tenant"] == "acme"
    assert (letter_of("t").status, charge_stands()) == ("compensating", True)
    assert "not known yet" in text(signed_in().get(letter_of("t").get_absolute_url()))
    queued.succeeds(), queued.succeeds()
    letter = letter_of("t")
    assert (letter.status, letter.run.status, letter.effects) == ("compensated", "compensated", 0)
    assert not charge_stands()


def test_an_undo_that_fails_comes_back_and_goes_on_from_its_own_steps(undo):
    undo().fails(completedSteps=[])
    letter = letter_of("t")
    assert (letter.status, letter.doubt, letter.effects) == ("pending_review", False, 1)
    assert "No funds" in letter.compensation_error
    assert plan_of("t").blocker is None

    undo().fails(completedSteps=["refund"])
    assert letter_of("t").compensation_in_doubt
    resolve("t", "rejected")
    assert "Finish the compensation" in blocked("t")
    third = undo()
    assert third.header["done"] == ["refund"]
    third.succeeds()
    assert letter_of("t").status == "compensated"


@pytest.mark.parametrize("ending", ["report", "yes", "yes, hold", "no, and a report"])
def test_an_undo_that_says_nothing_is_doubt(undo, redis, ending):
    queued = undo()
    Run.objects.update(report_due_at=timezone.now() - timedelta(seconds=1))
    handback.sweep()
    assert letter_of("t").compensation_in_doubt
    if ending == "report":
        queued.succeeds()
    elif ending == "yes":
        resolve("t", "accepted")
    elif ending == "yes, hold":
        resolve("t", "accepted", then="hold"), act("compensate", "t")
    else:
        resolve("t", "rejected")
        second = undo()
        queued.succeeds(), second.succeeds()
        assert Event.objects.filter(needs_review=True).exists()
    drain()
    assert letter_of("t").status == "compensated"
    assert taken(redis) is None


def test_a_source_without_an_undo_task_says_so(report, configure):
    configure(SOURCE.partition("undo_task")[0])
    report(RENEW)
    assert "undo_task" in blocked("t", "compensate")
