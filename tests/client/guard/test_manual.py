"""The examples of the README and of the guides to the guard."""

import signal
import subprocess
import sys
from unittest.mock import Mock

import pytest
from nixie_client import current_call, effect, testing

from tests.client.guard.conftest import open_letter, serving
from tests.client.guard.shop import CardDeclined
from tests.docs.blocks import ROOT, blocks
from tests.support import act, plan_of, resolve, status_of, until


def test_the_readme_agent_is_crashed_and_charges_once(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "client"))
    # A process that was started in the background inherits an ignored Ctrl-C.
    heed_ctrl_c = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    command = [sys.executable, "-c", heed_ctrl_c + blocks("README.md", "python")[0]]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as first:
        assert first.stdout.read(11) == b"Charged ana"
        first.send_signal(signal.SIGINT)
        first.communicate()  # a signal just before `input` reads is heeded only once that ends
    assert open_letter("ticket-81").doubt
    second = subprocess.run(command, input="\n", capture_output=True, text=True)
    assert second.stdout == "" and "Stopped" in second.stderr
    resolve("ticket-81", "accepted")
    assert subprocess.check_output(command, input="\n", text=True) == "The ticket is done.\n"
    assert status_of("ticket-81") == "succeeded"


def test_the_manuals_agent_is_charged_compensated_and_tested(nixie, run_id):
    payments = Mock()
    payments.charge.side_effect = lambda *_, **__: {"id": current_call().key}
    payments.refund.return_value = {}
    example = {"payments": payments, "CardDeclined": CardDeclined}
    for page in ("guard.md", "guard-testing.md"):
        exec(blocks(f"docs/guides/agents/{page}", "python")[0], example)
    example["test_a_ticket_is_charged_once"]()
    example["handle"]({"id": f"{run_id}-fine", "customer": "ana"})
    assert status_of(f"{run_id}-fine") == "succeeded"

    with pytest.raises(KeyError), nixie.guard(run_id, "support"):
        example["support"]({"customer": "ben"})
        example["support"]({})
    act("compensate", run_id, plan_hash=plan_of(run_id, "compensate").hash)
    with serving(nixie, {"support": example["support"]}):
        until(lambda: status_of(run_id) == "compensated")
    payments.refund.assert_called_once_with(payments.charge.call_args.kwargs["idempotency_key"])


def test_the_manuals_agent_waits_and_is_answered():
    nixie = testing.Client(signals={"reply": ["Thanks."]})
    payments = Mock(**{"credit.return_value": {}})
    example = {"payments": payments, "effect": effect, "nixie": nixie}
    exec("\n".join(blocks("docs/guides/agents/guard-waiting.md", "python")), example)
    ticket = {"id": "large", "customer": "ana", "cents": 10_000}
    assert example["handle_request"](ticket) == "We will be in touch."
    nixie.answer("credit", testing.Approve())
    assert example["handle_request"](ticket) == "Thanks."
    payments.credit.assert_called_once()
