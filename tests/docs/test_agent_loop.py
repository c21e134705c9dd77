import json

from evidence import start_run
from tests.docs.blocks import blocks
from tests.evidence.tools.test_llm import says
from tests.servers import HANG
from tests.support import status_of, until


def picks(tool, **payload):
    function = {"name": tool, "arguments": json.dumps(payload)}
    return says(None, "tool_calls", tool_calls=[{"id": f"call_{tool}", "function": function}])


def test_a_crash_in_the_middle_repeats_no_tool(
    stack, configure, web_server, mail_server, tmp_path, monkeypatch
):
    (toml,), (code,) = (
        blocks("docs/guides/agents/agent-loop.md", language) for language in ("toml", "python")
    )
    toml = toml.replace("https://api.openai.com", web_server.url)
    configure(toml.replace("smtp://127.0.0.1:2525", mail_server.url) + "[engine]\nlease = 2")
    (tmp_path / "helpdesk.py").write_text(code)
    monkeypatch.chdir(tmp_path)
    web_server.script(
        picks("credit", customer="ana", cents=900),
        HANG,
        picks("mail", to="ana@example.com", subject="Sorry", body="We credited you."),
        says("Credited and told the customer."),
    )
    stack.start(env={"OPENAI_API_KEY": "sk-loopback"}, parts=["worker"])
    start_run("ticket-81", "ticket", "I was billed twice.")
    until(lambda: len(web_server.requests) == 2)
    stack.kill(stack.worker)
    stack.add("worker")
    until(lambda: status_of("ticket-81") != "running")

    assert status_of("ticket-81") == "succeeded"
    assert (tmp_path / "credits.txt").read_text() == "ana 900\n"
    assert [message["Subject"] for message in mail_server.messages] == ["Sorry"]
    last = web_server.requests[-1].json
    assert [turn["role"] for turn in last["messages"]].count("tool") == 2
    assert [offered["function"]["name"] for offered in last["tools"]] == ["credit", "mail"]
