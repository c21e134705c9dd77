import pytest

from dashboard.models import Alert, Delivery
from dashboard.notices import alerts, outbox
from deadletters.batches import controls, previews, waves
from deadletters.models import AuditEntry, Letter
from deadletters.plans import Options
from evidence import Rejected, Retryable
from evidence.errors import ConfigError
from evidence.models import Heartbeat, Provider, Run
from tests.servers import Reply
from tests.support import ANA, act, drain, text
from tests.world import LOST

NO = Rejected("no")


def test_a_cause_makes_one_alert_a_few_updates_and_a_word_at_the_end(
    world, told, clock, web_server
):
    said = []
    for number in range(30):  # an hour of new letters
        world.fail(f"r{number}", "mail", how=NO)
        said += told()
        clock(minutes=2)
    for number in range(30):
        act("discard", f"r{number}")
    said += told() + told()
    title = f"Refused by the provider in shop › mail ({Letter.objects.first().cause})"
    assert said == [title, f"Update: {title}", f"Update: {title}", f"Over: {title}"]
    hooks = [request.json for request in web_server.requests]
    assert [hook["type"] for hook in hooks] == ["failure"] * 3 + ["success"]
    assert "Letters to review: 12." in hooks[2]["message"] and "/causes/" in hooks[0]["message"]


@pytest.mark.parametrize("how", [NO, LOST, Retryable("busy")])
def test_what_was_over_alerts_when_it_begins_again(world, told, how):
    for round in ("first", "second"):
        world.outage(1, "mail", how=how, prefix=round)
        (title,) = told()
        act("discard", f"{round}0")
        world.start(f"{round}-works", "mail")
        drain()
        assert told() == [f"Over: {title}"]


def test_what_keeps_coming_and_going_must_last_before_it_is_told_of(world, told, clock):
    said = []
    for number in range(6):
        world.fail(f"r{number}", "mail", how=NO)
        said += told()
        act("discard", f"r{number}")
        said += told()
    assert len(said) == 2 * alerts.FLAPS
    world.fail("lasting", "mail", how=NO)
    assert told() == []
    clock(minutes=5)
    assert told() == said[:1]


def test_an_outage_is_one_alert_whatever_its_causes(world, told):
    world.outage(5, "reserve", how=Retryable("busy"))
    world.start("later", "reserve")
    drain()
    assert told() == ["Calls to reserve are failing"]
    Provider.objects.update(open_until=None, failures=0)
    assert told() == []  # its letters are still there


def test_many_causes_share_an_alert(world, told):
    for word in "abcdefghijklmn":
        world.fail(word, "mail", how=Rejected(f"no {word}"))
    said = told()
    assert len(said) == 11 and "Letters of many further causes" in said
    assert told() == []


def test_failed_settling_and_neglect_alert(world, told, clock):
    world.fail("undo", "charge", "mail", how=NO)
    world.outage(2, "mail", how=NO)
    told()
    world.script("refund", NO)
    act("compensate", "undo")
    drain()
    assert told() == ["A compensation failed"]
    some = Letter.objects.filter(run__run_id__in=["r0", "r1"])
    batch = previews.preview("replay", some, actor=ANA, scope="", options=Options())
    controls.confirm(batch.pk, actor=ANA, reason="try")
    world.script("mail", NO)
    waves.turn(batch.pk), drain(), waves.turn(batch.pk)
    assert told() == [f"Batch {batch.pk} is halted"]
    world.start("queued", "mail")
    clock(minutes=31)
    assert "Steps are left waiting" in told()
    clock(hours=4)
    assert "Letters are left waiting" in told()


def test_silent_workers_alert_after_a_while(told, clock):
    Heartbeat.objects.all().delete()
    assert told() == []
    clock(seconds=61)
    assert told() == ["No worker is running"]


def test_a_test_run_alerts_nobody(world, told, clock):
    world.fail("r", "charge", "mail", how=LOST, test=True)
    world.start("queued", "mail", test=True)
    clock(days=1)
    assert told() == []


def test_a_failing_channel_shows_is_retried_and_alerts_nobody(
    world, told, clock, web_server, signed_in
):
    web_server.script(Reply(500), Reply(500))
    world.fail("r", "mail", how=NO)
    assert len(told()) == 1
    page = text(signed_in().get("/"))
    assert "HOOK is failing" in page and "s3cr3t" not in page
    act("discard", "r")
    for _ in range(4):
        clock(seconds=10)
        told()
    assert [r.json["type"] for r in web_server.requests] == ["failure"] * 3 + ["success"]
    assert "is failing" not in text(signed_in().get("/"))
    assert (Alert.objects.count(), Run.objects.count()) == (1, 1)


def test_a_message_holds_no_secret_and_pings_no_channel(world, told, mail_server, web_server):
    world.fail(
        "r", "mail", how=Rejected("<!channel>\r\nBcc: x\nAuthorization: Bearer abcdefghijklmnop")
    )
    told()
    message = web_server.requests[0].json["message"]
    assert "<!channel>" not in message and "abcdefghijklmnop" not in message
    assert mail_server.envelopes[0].rcpt_tos == ["ops@example.com"]


def test_the_test_button(told, signed_in):
    client = signed_in()
    client.post("/alerts/test/")
    assert told() == ["A test"]
    assert text(client.get("/alerts/")).count("Working") == 2
    assert AuditEntry.objects.filter(action="alert.test", actor="ana").exists()


def test_with_no_channel_the_overview_says_so(world, signed_in):
    world.fail("r", "mail", how=NO)
    alerts.watch()
    assert "no channel is set up" in text(signed_in().get("/"))
    assert "Refused by the provider" in text(signed_in().get("/alerts/"))
    assert signed_in().post("/alerts/test/").status_code == 409
    assert not Delivery.objects.exists()


def test_a_channel_that_apprise_does_not_know_is_refused_at_the_start(configure, monkeypatch):
    monkeypatch.setenv("HOOK", "nonsense")
    configure('alerts.apprise_env = ["HOOK"]')
    with pytest.raises(ConfigError, match="HOOK must hold a URL"):
        outbox.check()


def test_alerts_keep_the_keys_that_earlier_releases_stored(world, told, clock):
    world.fail("r", "mail", how=NO)
    cause = Letter.objects.get().cause
    world.outage(3, "reserve", how=Retryable("busy"))
    Heartbeat.objects.all().delete()
    clock(hours=5)
    told()
    keys = set(Alert.objects.values_list("key", flat=True))
    assert keys == {f"cause {cause.pk}", "provider reserve", "old letters", "workers"}


def test_one_bad_recipient_is_named_and_is_no_failing_channel(world, told, mail_server, signed_in):
    world.setup(f"""
        mail = {{ url = "{mail_server.url}", sender = "nixie@example.com" }}
        alerts.mail_to = ["Ops <ops@example.com>", "left@example.com"]
    """)
    mail_server.script("left@example.com", "550 No such user")
    world.fail("r", "mail", how=NO)
    assert len(told()) == 1
    assert "is failing" not in text(signed_in().get("/"))
    page = text(signed_in().get("/alerts/"))
    assert "Working" in page and "refused left@example.com : 550 No such user" in page


def test_an_alert_that_reached_nobody_goes_to_the_corrected_address(
    world, told, mail_server, signed_in, clock
):
    mail_server.script("ops@example.com", "550 No such user")
    world.fail("r", "mail", how=NO)
    assert told() == [] and "mail is failing" in text(signed_in().get("/"))
    world.setup(f"""
        mail = {{ url = "{mail_server.url}", sender = "nixie@example.com" }}
        alerts.mail_to = ["desk@example.com"]
    """)
    clock(seconds=5)
    assert len(told()) == 1 and mail_server.envelopes[0].rcpt_tos == ["desk@example.com"]
    assert "is failing" not in text(signed_in().get("/"))


def test_without_a_scheduler_the_page_does_not_say_that_all_is_well(signed_in):
    page = text(signed_in().get("/alerts/"))
    assert "No scheduler is running" in page and "Nothing calls for a person" not in page
