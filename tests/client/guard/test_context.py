import asyncio
import json
import os
import subprocess
import sys

import pytest
from nixie_client import NixieError, Stopped, effect
from opentelemetry.sdk.trace import TracerProvider

from deadletters.context import runbooks
from evidence.models import Run
from tests.client.guard.conftest import open_letter
from tests.docs.blocks import ROOT

TRACER = TracerProvider().get_tracer("shop")
ECHO_SERVER = """
import json, sys
for line in sys.stdin:
    answer = {"jsonrpc": "2.0", "id": json.loads(line)["id"], "result": {"content": []}}
    print(json.dumps(answer), flush=True)
"""


def id_of(span):
    return f"{span.get_span_context().trace_id:032x}"


def test_a_guard_passes_on_the_trace_in_which_it_is_entered(nixie, run_id):
    guard = nixie.guard(run_id, "support", metadata={"ticket": 81})
    with TRACER.start_as_current_span("first") as first, guard as run:
        run.pause()

    async def resume():
        guard = nixie.guard(run_id, "support")
        with TRACER.start_as_current_span("second") as span:
            async with guard:
                return span

    second = asyncio.run(resume())
    traces = {"trace_id": id_of(first), "resumed_trace_id": id_of(second)}
    assert nixie.run(run_id)["metadata"] == traces | {"ticket": "81"}


def test_a_run_and_a_report_are_the_same_in_another_trace(nixie, run_id):
    record = {"taskId": f"task-{run_id}", "enqueuedAt": "2026-01-01T00:00:00Z"}
    spans = []
    for _ in range(2):
        with TRACER.start_as_current_span("request") as span:
            spans.append(span)
            nixie.start_run(run_id, "support", open=True)
            nixie.report(record)
    for name in (run_id, record["taskId"]):
        assert nixie.run(name)["metadata"] == {"trace_id": id_of(spans[0])}


def test_without_opentelemetry_there_is_no_trace(nixie, run_id, monkeypatch):
    monkeypatch.setitem(sys.modules, "opentelemetry.trace", None)
    with (
        pytest.raises(NixieError, match="metadata: a name is a letter"),
        nixie.guard(run_id, "support", metadata={"a b": "c"}),
    ):
        pass
    with nixie.guard(run_id, "support"):
        pass
    assert nixie.run(run_id)["metadata"] == {}


def test_an_effect_names_its_runbook(nixie, run_id):
    @effect("ship", runbook="https://wiki.example.com/ship")
    def ship():
        raise TimeoutError

    with pytest.raises(Stopped), nixie.guard(run_id, "support"):
        ship()
    assert runbooks.of_letter(open_letter(run_id)) == {"tool ship": "https://wiki.example.com/ship"}
    with pytest.raises(ValueError, match="runbook is a web address"):
        effect("ship", runbook="wiki/ship")(print)


def test_the_mcp_proxy_takes_metadata_from_its_flags_and_from_a_call(run_id):
    trace_id = "4bf92f3577b34da6a3ce929d0e0e4736"
    meta = {"nixie/metadata": {"chat": "7"}, "traceparent": f"00-{trace_id}-00f067aa0ba902b7-01"}
    params = {"name": "charge", "_meta": meta}
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    proxy = [sys.executable, "-m", "nixie_client.mcp_proxy", f"--run-id={run_id}"]
    subprocess.run(
        [*proxy, "--metadata=tenant=acme", "--", sys.executable, "-c", ECHO_SERVER],
        input=json.dumps(call) + "\n",
        env=os.environ | {"PYTHONPATH": str(ROOT / "client")},
        capture_output=True,
        text=True,
        check=True,
    )
    expected = {"tenant": "acme", "chat": "7", "trace_id": trace_id}
    assert Run.objects.get(run_id=run_id).metadata == expected
