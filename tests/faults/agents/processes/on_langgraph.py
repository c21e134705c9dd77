"""The agent as a LangGraph graph, and that graph with its own checkpointer."""

import sqlite3

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.sqlite import SqliteSaver

from tests.faults.agents.processes import shop


class Model(BaseChatModel):
    @property
    def _llm_type(self):
        return "stand-in"

    def bind_tools(self, tools, **_):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **_):
        number = [message.type for message in messages].count("ai")
        calls = shop.post("turn", messages[0].text, number=number)
        return ChatResult(generations=[ChatGeneration(message=AIMessage("Yes.", tool_calls=calls))])


def question(ticket):
    return {"messages": [("user", ticket)]}


graph = create_agent(Model(), [shop.charge, shop.mail])


def work(lane, tickets):
    """A ticket that has a checkpoint goes on from it. Each is written before the next step."""
    database = sqlite3.connect(f"lane-{lane}.sqlite", check_same_thread=False)
    graph.checkpointer = SqliteSaver(database)
    for ticket in tickets:
        thread = {"configurable": {"thread_id": ticket}}
        if graph.checkpointer.get_tuple(thread):
            graph.invoke(None, thread, durability="sync")
        else:
            graph.invoke(question(ticket), thread, durability="sync")
        shop.post("ended", ticket)


graph.invoke(question("warm-up"))  # once here, and not in each fork
