"""The proxy between a real MCP client and server. The cases run side by side."""

import json
import os
import signal
import threading
from functools import partial

from django.db import connection

from tests.frameworks import trials as moments
from tests.frameworks.cases import EXAMPLE
from tests.frameworks.ledger import MOST_CENTS
from tests.frameworks.trials import by_name
from tests.support import resolve, status_of, until

AGENT = "tests.frameworks.with_mcp"
CHARGE = ["charge", {"cents": 500}]
DECLINED = ["charge", {"cents": MOST_CENTS + 1}]
KILLS = {
    "killed-before-the-call": (moments.BEFORE_THE_CHARGE, "auto"),
    "killed-after-the-effect": (moments.AFTER_THE_CHARGE, "legacy"),
    "killed-after-the-receipt": (moments.AFTER_ITS_RECEIPT, "auto"),
    "killed-in-a-model-call": (moments.AT_THE_THIRD_TURN, "legacy"),
}


def test_the_proxy(trials):
    kills = {name: partial(survives_a_kill, at=at, mode=mode) for name, (at, mode) in KILLS.items()}
    others = by_name(
        a_dead_caller_does_not_end_the_run,
        a_cancelled_call_is_doubt,
        an_error_is_doubt_unless_it_is_known,
        a_refusal_is_given_again,
        calls_may_name_their_runs,
        a_run_may_span_sessions,
        a_call_that_waits_is_made_when_it_is_asked_for_again,
        bad_input_is_refused_before_the_call,
        all_else_passes_through,
        the_example_runs,
    )
    trials("with_mcp").run(kills | others)


def script(case, *sessions, flags):
    return case.run(f"{AGENT}:script", sessions=sessions, flags=flags)["value"]


def finish(case, run):
    """The model rewords its mail after each restart, and an operator says that it is the same."""
    answer = run()["value"]
    if "has stopped" in answer:
        case.wait_until_let_go()
        assert case.letter.reason == "diverged"
        case.say_the_same()
        answer = run()["value"]
    assert answer.startswith("All is done.")
    assert case.status == "succeeded"
    assert case.applied == [1, 1]


def survives_a_kill(case, at, mode):
    def kill_both():
        os.kill(int((case.forks.folder / f"{case.customer}.pid").read_text()), signal.SIGKILL)
        return case.kill()

    run = partial(case.run, f"{AGENT}:work", mode=mode)
    case.at(at, kill_both)
    assert run() is None
    case.settle()
    assert len(case.verdicts) == len(set(case.verdicts))
    finish(case, run)


def a_dead_caller_does_not_end_the_run(case):
    """The proxy outlives it, and records the charge."""

    def kill_the_caller():
        case.kill()
        return False

    run = partial(case.run, f"{AGENT}:work")
    case.at(moments.AFTER_THE_CHARGE, kill_the_caller)
    assert run() is None
    case.wait_until_let_go()
    assert case.status == "running"
    assert case.steps(tool="charge").get().status == "accepted"
    finish(case, run)


def a_cancelled_call_is_doubt(case):
    """The session goes on after the verdict, and its second mail is no repeat of its first."""
    settled = threading.Event()

    def operate():
        (case.forks.folder / f"{case.customer}.give-up").touch()
        until(lambda: case.letter, 60)
        case.wait_until_let_go()
        resolve(case.customer, "accepted", result={"id": "found"})
        connection.close()
        settled.set()

    case.at(moments.AFTER_THE_CHARGE, operate)
    outcome = case.run(f"{AGENT}:retry_until_settled", flags=[f"--run-id={case.customer}"])
    assert settled.is_set()
    assert outcome["value"][0] == ["result", '{"id": "found"}']
    assert case.applied == [1, 2]
    assert case.status == "succeeded"


def an_error_is_doubt_unless_it_is_known(case):
    flags = [f"--run-id={case.customer}", "--not-applied=charge=expired"]
    ((declined, later),) = script(case, [DECLINED, CHARGE], flags=flags)
    assert declined[0] == later[0] == "error"
    assert "has stopped" in later[1]
    assert case.letter.reason == "unknown_outcome"
    assert "declined" in case.letter.error_message
    assert case.applied == [0, 0]


def a_refusal_is_given_again(case):
    flags = [f"--run-id={case.customer}", "--not-applied=ch*"]
    calls = [["find_order", {}], DECLINED, CHARGE, CHARGE]
    first, second = script(case, calls, calls, flags=flags)
    assert first == second
    assert [kind for kind, _ in first] == ["result", "error", "result", "result"]
    assert case.applied == [2, 0]
    assert case.steps(tool="find_order").exists()  # its readOnlyHint is only a claim


def calls_may_name_their_runs(case):
    ours = {"nixie/run_id": case.customer}
    other = {"nixie/run_id": f"{case.customer}-2"}
    calls = [
        CHARGE,
        [*CHARGE, ours | {"nixie/call_id": "renewal"}],
        [*CHARGE, ours | {"nixie/call_id": "renewal"}],
        [*CHARGE, other],
        ["find_order", {}, ours | {"nixie/end": True}],
    ]
    ((unnamed, *named),) = script(case, calls, flags=["--trust-read-only-hints", "--keep-open"])
    assert "belongs to no run" in unnamed[1]
    assert [kind for kind, _ in named] == ["result"] * 4
    assert case.applied == [2, 0]
    assert [step.tool for step in case.steps()] == ["charge"]
    assert case.status == "succeeded"
    assert status_of(f"{case.customer}-2") == "running"


def a_call_that_waits_is_made_when_it_is_asked_for_again(case):
    flags = [f"--run-id={case.customer}", "--approve=charge"]
    mail = ["mail", {"text": "Hello."}]
    (first,) = script(case, [CHARGE, CHARGE, mail], flags=[*flags, "--block-for=0.2"])
    assert [kind for kind, _ in first] == ["error", "error", "result"]
    assert "waits for a person's approval" in first[0][1]
    assert case.status == "running"

    # This caller gives its call up while that blocks, and asks again.
    folder = case.forks.folder
    caller = case.forks.start(f"{AGENT}:ask_twice", customer=case.customer, flags=flags)
    until((folder / f"{case.customer}.asked-again").exists, 60)
    case.approve()
    assert caller.wait()["value"][0] == "result"
    assert case.applied == [1, 1]
    assert case.steps(tool="charge").count() == 1
    assert case.status == "succeeded"


def a_run_may_span_sessions(case):
    run_id = f"--run-id={case.customer}"
    script(case, [CHARGE], [["mail", {"text": "Hello."}]], flags=[run_id, "--keep-open"])
    assert case.status == "running"
    assert case.applied == [1, 1]
    ending = case.forks.start("nixie_client.mcp_proxy.__main__:main", arguments=[run_id, "--end"])
    assert ending.wait() == {"value": 0}
    assert case.status == "succeeded"
    ((late,),) = script(case, [["charge", {"cents": 900}]], flags=[run_id])
    assert "needs a new run id" in late[1]
    assert case.applied == [1, 1]


def bad_input_is_refused_before_the_call(case):
    calls = [
        ["mail", {"text": "a\0b"}],
        [*CHARGE, {"nixie/run_id": "no/such id"}],
        [*CHARGE, {"nixie/run_id": ".."}],
        ["mail", {"text": "Hello.", "self": 1, "arguments": 2}],
    ]
    ((nul, *wrong_ids, odd),) = script(case, calls, flags=[f"--run-id={case.customer}"])
    assert "'text' cannot be stored" in nul[1]
    assert [kind for kind, _ in wrong_ids] == ["error", "error"]
    assert odd[0] == "result"
    assert case.steps().get().payload.keys() == {"customer", "text", "self", "arguments"}
    assert case.applied == [0, 1]


def all_else_passes_through(case):
    direct, proxied = case.run(f"{AGENT}:look_around")["value"]
    assert json.dumps(proxied) == json.dumps(direct).replace("charge_1", "charge_2")
    assert proxied[-1] == [[1, 2, None]]


def the_example_runs(case):
    outcome = case.run(EXAMPLE, name="with_mcp.py", arguments=[case.customer, "ana"])
    assert outcome["value"].count("Charged ana 500 cents.") == 1
    assert case.status == "succeeded"
