"""The client and its spool, against a stand-in for Nixie."""

from datetime import datetime, timedelta

import pytest
from nixie_client import Client, NixieError, Stopped, Unstorable
from nixie_client.spool import Spool


@pytest.fixture
def client(nixie):
    with Client(nixie.url, "token", tries=2) as client:
        yield client


def test_a_report_is_sent_again_with_the_same_time(nixie, client):
    nixie.replies = [(503, {})]
    client.report({"taskId": "t"})
    path, record = nixie.next_request()
    assert nixie.next_request() == (path, record)
    assert datetime.fromisoformat(record["enqueuedAt"]).utcoffset() == timedelta(0)


def test_the_last_refusal_is_raised_when_the_tries_are_used_up(nixie, client):
    nixie.replies = [(503, {}), (429, {})]
    with pytest.raises(NixieError) as raised:
        client.run("r")
    assert raised.value.status == 429
    assert nixie.requests.qsize() == 2


def test_a_refusal_reads_as_a_sentence(nixie, client):
    nixie.replies = [(404, {"detail": "There is no run 'r'."}), (401, {"detail": "Unauthorized"})]
    with pytest.raises(NixieError, match=r"^HTTP 404: There is no run 'r'\.$"):
        client.run("r")
    with pytest.raises(NixieError, match="Check NIXIE_TOKEN"):
        client.run("r")
    with pytest.raises(TypeError, match="id is text"):
        client.run(81)


def test_an_action_that_may_have_arrived_is_not_sent_again(nixie, client):
    nixie.replies = [(503, {})]
    with pytest.raises(NixieError):
        client.act(1, "replay", "mended")
    assert nixie.requests.qsize() == 1


def test_a_step_is_awaited_until_its_run_stops(nixie, client):
    nixie.replies = [
        (200, {"status": "running", "run_status": "running"}),
        (200, {"status": "rejected", "run_status": "dead"}),
    ]
    with pytest.raises(Stopped, match="Run a/b is dead, and mail is rejected"):
        client.step("a/b", "mail", "smtp", {})
    path, _ = nixie.next_request()
    assert path == "/api/v1/runs/a%2Fb/steps?wait=20"


@pytest.mark.parametrize("value", [object(), float("nan")])
def test_a_value_that_is_no_json_is_named_and_not_sent(nixie, client, value):
    with pytest.raises(Unstorable, match="payload of the step mail cannot be stored"):
        client.step("r", "mail", "mail", {"to": value})
    with pytest.raises(Unstorable, match="POST /runs cannot be stored"):
        client.start_run("r", "shop", input=value)
    assert nixie.requests.empty()


def test_letters_are_read_page_after_page(nixie, client):
    nixie.replies = [
        (200, {"items": [{"id": 2}], "next_cursor": "c"}),
        (200, {"items": [{"id": 1}], "next_cursor": None}),
    ]
    assert list(client.letters(status="discarded")) == [{"id": 2}, {"id": 1}]
    nixie.next_request()
    assert nixie.next_request() == ("/api/v1/dead-letters?cursor=c&status=discarded", None)


@pytest.mark.parametrize(
    ("body", "code"),
    [
        ({"detail": "x" * 600, "code": "some_code"}, "some_code"),
        ({"detail": "No."}, None),
        ({"code": 404}, None),
        (["code"], None),
        ("<h1>Not Found</h1>", None),
    ],
)
def test_an_error_has_the_code_of_the_refusal(nixie, client, body, code):
    nixie.replies = [(404, body)]
    with pytest.raises(NixieError) as raised:
        client.run("r")
    assert raised.value.code == code


@pytest.mark.parametrize(
    "body",
    [
        {"detail": "Other words.", "code": "unknown_replay_key"},
        {"detail": "No replay has this key."},
    ],
    ids=["by its code", "by the first release's sentence"],
)
def test_the_spool_sets_an_unknown_replay_key_aside(nixie, client, tmp_path, body):
    spool = Spool(tmp_path / "spool")
    spool.keep("succeeded", "key")
    nixie.replies = [(404, body)]
    spool.send(client)
    assert [path.suffix for path in spool.folder.iterdir()] == [".refused"]


@pytest.mark.parametrize("content", [b"", b"\xff\xfe", b"{}", b"null"])
def test_a_damaged_file_holds_up_no_later_report(nixie, client, tmp_path, content):
    spool = Spool(tmp_path / "spool")
    spool.keep("succeeded", "key")
    (spool.folder / "0.json").write_bytes(content)
    spool.send(client)
    assert nixie.next_request() == ("/api/v1/replays/key/succeeded", None)
    assert [path.name for path in spool.folder.iterdir()] == ["0.refused"]


@pytest.mark.parametrize(
    "body", [{"detail": "Not Found"}, {"detail": "No replay has this key.", "code": "another"}]
)
def test_the_spool_waits_out_any_other_404(nixie, client, tmp_path, body):
    spool = Spool(tmp_path / "spool")
    spool.keep("succeeded", "key")
    nixie.replies = [(404, body)]
    with pytest.raises(NixieError):
        spool.send(client)
    assert [path.suffix for path in spool.folder.iterdir()] == [".json"]
