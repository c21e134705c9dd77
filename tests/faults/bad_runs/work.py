"""Tools and workflows that misbehave, and healthy ones, as workers import them."""

import ctypes
import os
import re
import resource
import socket
import time
from pathlib import Path

from evidence import Retryable, tool, workflow

FOLDER = Path(os.environ["NIXIE_CONFIG"]).parent


def note(call):
    """The ledger has a line for each call."""
    with open(FOLDER / "ledger", "a") as ledger:
        ledger.write(f"{call.key}\n")


def work(payload: dict, call) -> dict:
    note(call)
    time.sleep(payload.get("seconds", 0))
    while "until" in payload and not (FOLDER / payload["until"]).exists():
        time.sleep(0.02)
    return {}


tool("read", effect="none", backoff=0.1)(work)
tool("pay", effect="idempotent", backoff=0.1)(work)
tool("mail")(work)


@tool("segfault", effect="none", backoff=0.1)
def segfault(payload: dict, call) -> dict:
    work(payload, call)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    return ctypes.string_at(0)


@tool("freeze", effect="none", backoff=0.1)
def freeze(payload: dict, call) -> dict:
    note(call)
    return re.search("^(a|aa)+$", "a" * 80 + "!")


@tool("hang", timeout=0.3, breaker_threshold=0)
def hang(payload: dict, call) -> dict:
    note(call)
    silent, waiting = socket.socketpair()
    with silent, waiting:
        return waiting.recv(1)


@tool("large", effect="none")
def large(payload: dict) -> dict:
    return {"text": "." * payload["size"]}


@tool("busy_at_first", effect="none", backoff=0)
def busy_at_first(payload: dict, call) -> dict:
    if call.attempt == 1:
        raise Retryable
    return {}


@workflow("hoard")
def hoard(run, given):
    """It is claimed a second time, with all its results stored."""
    for number in range(given["results"]):
        result = run.step(f"large-{number}", "large", {"size": given["size"]})
        assert len(result["text"]) == given["size"]
    run.step("last", "busy_at_first", {})


@workflow("spin")
def spin(run, _):
    while True:
        pass
