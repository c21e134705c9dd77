"""Other systems' files become letters, by the command and on the page."""

import json
from datetime import UTC, datetime, timedelta

import kombu
import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from deadletters import audit
from deadletters.blockers import Code
from deadletters.models import AuditEntry, Letter
from deadletters.outside import exporting
from evidence.errors import Invalid
from evidence.tools.sources import message_bodies
from tests.deadletters.outside.samples import (
    FLOWER,
    NO_SOURCE,
    RABBITMQ,
    SQS,
    TABLE,
    TABLE_FIELDS,
    flags,
)
from tests.support import act, drain, plan_of

THEN = datetime(2026, 10, 30, 16, 30, tzinfo=UTC)
ONE_ADDED = "1 added, 0 already there, 0 refused."
ONE_THERE = "0 added, 1 already there, 0 refused."


@pytest.fixture
def shop(configure, monkeypatch, web_server):
    monkeypatch.setenv("SECRET", "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw")
    monkeypatch.setenv("BROKER", "redis://127.0.0.1:1")
    configure(f"""
        [sources.shop]
        kind = "webhook"
        url = "{web_server.url}"
        secret_env = "SECRET"
        [sources.app]
        kind = "celery"
        broker_env = "BROKER"
        tasks = ["shop.*"]
    """)
    return web_server


def test_an_sqs_message(load):
    assert load(SQS, "--format", "sqs") == (0, ONE_ADDED, [])
    letter = Letter.objects.get()
    assert (letter.run.task_id, letter.retry_count, letter.created_at) == ("m-1", 4, THEN)
    assert not letter.trace_known
    assert load(SQS * 2, "--format", "sqs")[1] == "0 added, 2 already there, 0 refused."


def test_a_rabbitmq_message_without_an_id_is_known_again_and_its_twin_is_another(load):
    assert load(RABBITMQ, "--format", "rabbitmq") == (0, ONE_ADDED, [])
    letter = Letter.objects.get()
    assert (letter.run.input["queue"], letter.error_code) == ("invoices", "delivery_limit")
    payload = letter.run.input
    assert message_bodies.content_of(payload["body"], payload["bodyFormat"]) == b"\x00\x01\xff"
    assert load(RABBITMQ, "--format", "rabbitmq")[1] == ONE_THERE
    assert load(RABBITMQ * 2, "--format", "rabbitmq")[1] == "1 added, 1 already there, 0 refused."
    assert load(RABBITMQ * 2, "--format", "rabbitmq")[1] == "0 added, 2 already there, 0 refused."


def test_flower_s_failed_task_is_replayed_only_with_its_arguments_written_out(
    load, shop, redis_server, monkeypatch
):
    monkeypatch.setenv("BROKER", redis_server.url)
    summary = "1 added, 0 already there, 0 refused, 1 left out as not failed."
    assert load(FLOWER, "--format", "flower", "--source", "app") == (0, summary, [])
    letter = Letter.objects.get()
    assert (letter.run.task_id, letter.error_code, letter.retry_count) == ("t-1", "TimeoutError", 3)
    payload = letter.run.input
    assert plan_of("t-1").blocker.code == Code.UNFIT_PAYLOAD
    assert plan_of("t-1", payload=payload | {"queue": "other"}).blocker.code == Code.UNFIT_PAYLOAD
    whole = payload | {"args": [7, "abcdef"]}
    act("replay", "t-1", payload=whole, plan_hash=plan_of("t-1", payload=whole).hash)
    with kombu.Connection(redis_server.url) as broker, broker.SimpleQueue("celery") as queue:
        drain()
        message = queue.get(timeout=30)
        message.ack()
    assert (message.headers["id"], message.headers["task"]) == ("t-1", "shop.renew")
    assert message.payload[:2] == [[7, "abcdef"], {}]


def test_equal_rows_without_an_id_stay_two_and_are_known_again(load):
    table = "error\nNo card\nNo card\n"
    assert load(table, "--field=errorMessage=error")[1] == "2 added, 0 already there, 0 refused."
    assert load(table, "--field=errorMessage=error")[1] == "0 added, 2 already there, 0 refused."


def test_a_source_is_attached_to_the_letter_that_is_there(load, shop, api):
    load(NO_SOURCE)
    before = Letter.objects.get()
    assert plan_of("a-1").blocker.code == Code.NO_SOURCE
    attached = "0 added, 1 attached to the source, 0 already there, 0 refused."
    assert load(NO_SOURCE, "--source", "shop", "--dry-run")[1].endswith(attached)
    assert Letter.objects.get().run.source == ""
    assert load(NO_SOURCE, "--source", "shop")[1] == attached
    letter = Letter.objects.get()
    assert (letter.pk, letter.cause.provider) == (before.pk, "shop")
    assert letter.version > before.version

    act("replay", "a-1")
    drain()
    assert json.loads(shop.requests[0].body)["originalPayload"] == {"order": 7}
    for again in [["--source", "shop"], [], ["--source", "app"]]:
        assert load(NO_SOURCE, *again)[1] == ONE_THERE
    assert load(json.dumps(exporting.records([Letter.objects.get()])))[1] == ONE_THERE
    reported = api("agent").post("/dead-letters", json.loads(NO_SOURCE) | {"source": "shop"})
    assert reported.json()["result"] == "already_there"
    entry = AuditEntry.objects.get(action="letter.attach")
    assert (entry.target, entry.detail) == (letter.audit_target, {"source": "shop"})
    assert audit.verify().problem == ""


@pytest.mark.parametrize("first", [[], ["--source", "shop"]])
def test_a_source_named_only_once_makes_no_second_letter_of_any_kind(load, shop, first):
    second = [] if first else ["--source", "shop"]
    files = [
        (RABBITMQ * 2, "--format=rabbitmq"),
        (SQS, "--format=sqs"),
        (TABLE, *flags(TABLE_FIELDS)),
        ('{"taskId": "x"}\n{"taskId": "x", "failureReason": {"errorCode": "again"}}',),
    ]
    for file in files:
        load(*file, *first)
        assert load(*file, *second)[1].startswith("0 added")
    assert list(Letter.objects.values_list("run__source", flat=True)) == ["shop"] * 6


@pytest.mark.parametrize(("content", "name"), [(SQS, "sqs"), (FLOWER, "flower")])
def test_a_queue_is_not_made_the_source_of_another_system_s_file(
    load, configure, monkeypatch, content, name
):
    monkeypatch.setenv("BROKER", "amqp://127.0.0.1:1")
    configure(
        '[sources.billing]\nkind = "rabbitmq"\nbroker_env = "BROKER"\ndead_letter_queue = "d"'
    )
    load(content, "--format", name)
    with pytest.raises(Invalid, match="billing is a queue in RabbitMQ"):
        load(content, "--format", name, "--source", "billing")
    assert Letter.objects.get().run.source == ""
    assert load(RABBITMQ, "--format", "rabbitmq", "--source", "billing")[1] == ONE_ADDED


def failure_at(moment, **more):
    record = {"taskId": "a-1", "source": "shop", "originalPayload": {"order": 7}}
    return json.dumps(record | {"enqueuedAt": moment.isoformat()} | more)


def replayed_failure(load, moment):
    load(failure_at(moment))
    act("replay", "a-1", plan_hash=plan_of("a-1").hash)
    drain()
    return Letter.objects.get()


def test_a_failure_from_before_a_replay_is_no_failure_of_that_replay(load, shop):
    first = replayed_failure(load, THEN)
    as_flower_saw_it = failure_at(
        THEN + timedelta(seconds=1), originalPayload="(7,)", payloadProblem="It may be cut."
    )
    for _ in range(2):
        assert load(as_flower_saw_it)[1] == ONE_THERE
    assert "before this letter was settled" in first.notes.get().text
    assert load(failure_at(THEN - timedelta(hours=1)))[1] == ONE_THERE


@pytest.mark.parametrize(
    ("seconds_later", "more"),
    [
        pytest.param(30, {}, id="the replay's, by a slow clock"),
        pytest.param(-1, {"originalPayload": {"order": 8}}, id="another payload"),
        pytest.param(-1, {"workflow": "refund"}, id="another workflow"),
        pytest.param(-1, {"executionTrace": {"completedSteps": ["charge"]}}, id="an effect"),
        pytest.param(-1, {"executionTrace": {"unknownSteps": ["charge"]}}, id="doubt"),
    ],
)
def test_a_failure_that_a_settled_letter_may_not_cover_is_kept(load, shop, seconds_later, more):
    failed_at = datetime.now(UTC) - timedelta(minutes=4)
    first = replayed_failure(load, failed_at)
    another = failure_at(failed_at + timedelta(seconds=seconds_later), **more)
    assert [load(another)[1] for _ in range(2)] == [ONE_ADDED, ONE_THERE]
    second = Letter.objects.get(previous=first)
    assert f"before letter {first.pk} of the same task" in second.notes.get().text


def test_an_export_keeps_a_failure_that_was_reported_late(load):
    settled = {"taskId": "a", "status": "replayed", "enqueuedAt": "2026-10-30T16:00:00Z"}
    settled["settledAt"] = "2026-10-30T18:00:00Z"
    late = {"taskId": "a", "enqueuedAt": "2026-10-30T16:01:00Z"}
    assert load(json.dumps([settled, late]))[1].startswith("2 added")


def test_a_task_that_its_source_has_open_is_not_attached_and_a_named_source_stands(load, shop):
    load(NO_SOURCE)
    load('{"taskId": "a-1", "source": "shop"}', "--source", "app")
    assert "0 added, 1 not attached" in load(NO_SOURCE, "--source", "shop")[1]
    assert sorted(Letter.objects.values_list("run__source", flat=True)) == ["", "shop"]


def test_a_dry_run_shows_the_first_letters_without_secrets(load):
    record = {"error": "hunter22 \x1b[2Jis wrong", "password": "hunter22", "at": 1793377800}
    content = "\n".join(json.dumps(record | {"id": number}) for number in range(5))
    fields = {"taskId": "id", "errorMessage": "error", "enqueuedAt": "at"}
    _, shown, _ = load(content, *flags(fields), "--dry-run")
    assert shown.count("Task:") == 3 and shown.endswith("5 added, 0 already there, 0 refused.")
    assert "2026-10-30T16:30:00Z" in shown and "[masked]  [2Jis wrong" in shown
    assert "Completed steps: not known" in shown and "nowhere to send it" in shown
    assert "hunter22" not in shown and not Letter.objects.exists()


def test_the_page_takes_a_format_a_source_and_a_mapping(shop, signed_in, settings):
    settings.FILE_UPLOAD_MAX_MEMORY_SIZE = 0  # as a large file is kept
    client = signed_in()

    def upload(content, **form):
        form["file"] = SimpleUploadedFile("in", content.encode("utf-16"))
        return b"".join(client.post("/dead-letters/import/", form).streaming_content).decode()

    assert "--format sqs. On this page, choose that under Format." in upload(SQS)
    assert ONE_ADDED in upload(SQS, format="sqs", taskId="left in a hidden box")
    assert "1 attached to the source" in upload(SQS, format="sqs", source="shop")
    assert "at least one" in upload(TABLE, format="mapped")
    table = TABLE.replace("No card", "<b>No card")
    page = upload(table, format="mapped", dry_run="", **TABLE_FIELDS)
    assert "&lt;b&gt;No card, José" in page and 'value="failed at"' in page
    assert Letter.objects.count() == 1
    assert "2 added" in upload(table, format="mapped", source="shop", **TABLE_FIELDS)
    assert plan_of("41").blocker is None
