import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from nixie_client import Client, NixieError, Stopped
from nixie_client.spool import Spool

from tests.docs.blocks import blocks
from tests.servers import DROP, Reply

MAIL = {"to": "ana@example.com", "subject": "Sorry", "body": "We credited you."}


def test_a_langgraph_node_that_runs_again_gets_the_first_receipt(
    stack, api, mail_server, monkeypatch
):
    tool = f'tools.mail = {{ kind = "smtp", url = "{mail_server.url}", sender = "a@example.com" }}'
    stack.start(tool, parts=["web", "worker"])
    monkeypatch.setenv("NIXIE_URL", stack.url)
    monkeypatch.setenv("NIXIE_TOKEN", api().token)
    exec(blocks("docs/guides/existing-systems/adopting.md", "python")[0], example := {})
    tools, receipts = ToolNode([example["send_mail"]]), []

    def crashes_once(state, config):
        answer = tools.invoke(state, config)
        receipts.append(answer["messages"][0].content)
        if len(receipts) == 1:
            raise ConnectionError("before the checkpoint")
        return answer

    graph = StateGraph(MessagesState).add_node("tools", crashes_once).add_edge(START, "tools")
    agent, thread = graph.compile(InMemorySaver()), {"configurable": {"thread_id": "ticket-1"}}
    asks = AIMessage("", tool_calls=[{"name": "send_mail", "args": MAIL, "id": "call_1"}])
    with pytest.raises(ConnectionError):
        agent.invoke({"messages": [asks]}, thread)
    agent.invoke(None, thread)
    (mail,) = mail_server.messages
    assert receipts == [mail["Message-ID"]] * 2

    with example["nixie"] as nixie:
        mail_server.script("dot", "550 No")
        with pytest.raises(Stopped):
            nixie.step("ticket-1", "second", "mail", MAIL)
        (letter,) = nixie.letters(status="pending_review")
        nixie.act(letter["id"], "replay", "mended", plan_hash=nixie.plan(letter["id"])["plan_hash"])
        assert nixie.step("ticket-1", "second", "mail", MAIL)["attempts"] == 2
        nixie.close_run("ticket-1")
        assert nixie.run("ticket-1")["status"] == "succeeded"


def test_only_what_is_safe_is_sent_again(web_server):
    with Client(web_server.url, "token") as nixie:
        web_server.script(DROP, Reply(503))
        nixie.report({"taskId": "t"})
        assert len({request.body for request in web_server.requests}) == 1
        assert len(web_server.requests) == 3 and "enqueuedAt" in web_server.requests[0].json
        web_server.script(DROP, Reply(409))
        for call in (lambda: nixie.act(1, "replay", "why"), lambda: nixie.start_run("r", "w")):
            with pytest.raises(NixieError):
                call()
        assert len(web_server.requests) == 5


def test_the_spool_waits_out_a_wrong_token_and_sets_aside_what_can_never_go(web_server, tmp_path):
    spool, nixie = Spool(tmp_path / "spool"), Client(web_server.url, "token", tries=1)
    for name in "ab":
        spool.keep("report", {"taskId": name})
    web_server.script(Reply(401), Reply(422))
    with pytest.raises(NixieError):
        spool.send(nixie)
    spool.send(nixie)
    assert [request.json["taskId"] for request in web_server.requests] == ["a", "a", "b"]
    assert [path.suffix for path in spool.folder.iterdir()] == [".refused"]
