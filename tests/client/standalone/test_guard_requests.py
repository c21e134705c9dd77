"""What a guard sends when answers go wrong, against a stand-in that gives scripted answers."""

import threading

import pytest
from nixie_client import Client, Stopped, effect, effects
from nixie_client.spool import Spool

HELD = (200, {"status": "running", "workflow": "w", "input": 7, "subject": "", "lease": 600})
CALL = (
    200,
    {"action": "call", "step_id": "s", "key": "k", "attempt": 1, "reference": "r", "seconds": 60},
)
GO_ON = (200, {"action": "go_on"})


@effect("double")
async def double(number: int) -> int:
    return 2 * number


@effect("fetch")
def fetch() -> str:
    return "a long result"


def sent(nixie):
    """The routes that were asked so far, with their bodies."""
    requests = [nixie.next_request() for _ in range(nixie.requests.qsize())]
    return [(path.partition("?")[0].rpartition("/")[2], body) for path, body in requests]


def test_serve_outlasts_a_bad_answer_and_runs_an_async_workflow(nixie, tmp_path):
    stop = threading.Event()

    async def workflow(number):
        await double(number)
        stop.set()

    job = {"kind": "resume", "run_id": "r", "workflow": "w", "step": None}
    nixie.replies += [(502, "Bad Gateway"), (200, {"jobs": [job]}), HELD, CALL, GO_ON, GO_ON]
    nixie.replies.append((200, {"jobs": []}))
    Client(nixie.url, "token", spool=tmp_path).serve({"w": workflow}, concurrency=1, stop=stop)
    bodies = dict(sent(nixie))
    assert bodies["hold"]["offered"]
    assert bodies["receipts"]["result"] == 14
    assert bodies["leave"]["outcome"] == "succeeded"


def test_an_error_is_doubt_if_nixie_says_that_a_declared_read_is_an_effect(nixie, tmp_path):
    @effect("sync", effect="none")
    def sync():
        raise TimeoutError

    nixie.replies += [HELD, (200, CALL[1] | {"effect": "once"}), GO_ON, GO_ON]
    with pytest.raises(Stopped), Client(nixie.url, "token", spool=tmp_path).guard("r", "w"):
        sync()
    assert dict(sent(nixie))["receipts"]["outcome"] == "unknown"


def test_a_result_that_a_proxy_refuses_is_left_out_of_the_receipt(nixie, tmp_path):
    nixie.replies += [HELD, CALL, (413, "Too large"), GO_ON, GO_ON]
    with Client(nixie.url, "token", spool=tmp_path).guard("r", "w"):
        assert fetch() == "a long result"
    _route, receipt = sent(nixie)[3]
    assert receipt["outcome"] == "accepted" and "413" in receipt["result_problem"]


def test_a_receipt_that_can_be_neither_sent_nor_kept_stops_the_run(nixie, tmp_path):
    (tmp_path / "a-file").touch()
    nixie.replies += [HELD, CALL, (503, ""), GO_ON]
    client = Client(nixie.url, "token", spool=tmp_path / "a-file")
    with pytest.raises(Stopped, match="receipt of fetch is lost"), client.guard("r", "w"):
        fetch()
    assert sent(nixie)[-1][1]["outcome"] == "interrupted"


def test_a_spooled_receipt_goes_only_to_its_own_nixie_and_before_the_next_hold(nixie, tmp_path):
    nixie.replies += [HELD, CALL] + [(503, "")] * 100
    with Client(nixie.url, "token", spool=tmp_path) as client, client.guard("r", "w"):
        fetch()
    (receipt_file, _leave_file) = sorted(tmp_path.glob("*/*.json"))
    receipt_file.with_name(f"0{receipt_file.name}").write_text("{cut short")
    sent(nixie)

    nixie.replies[:] = [HELD, GO_ON]
    with Client(f"{nixie.url}/another", "its-token", spool=tmp_path) as other:
        Spool(tmp_path / "shop").send(other)
        with other.guard("r", "w"):
            pass
    assert [route for route, _body in sent(nixie)] == ["hold", "leave"]

    nixie.replies[:] = [GO_ON, GO_ON, HELD, GO_ON]
    with Client(nixie.url, "a-new-token", spool=tmp_path).guard("r", "w"):
        assert [route for route, _body in sent(nixie)] == ["receipts", "leave", "hold"]
    assert [path.suffix for path in tmp_path.glob("*/*")] == [".refused"]


def test_a_hold_names_the_sensitive_effects_before_any_is_called(nixie, tmp_path, monkeypatch):
    monkeypatch.setattr(effects, "declared_effects", {})
    effect("wire", sensitive=True)(lambda: None)
    effect("mail")(lambda: None)
    nixie.replies += [HELD, GO_ON]
    with Client(nixie.url, "token", spool=tmp_path).guard("r", "w"):
        pass
    assert dict(sent(nixie))["hold"]["sensitive"] == ["wire"]
