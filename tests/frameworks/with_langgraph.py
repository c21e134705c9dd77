"""The support agent as a LangGraph `StateGraph`, whose tool node retries and swallows."""

import sqlite3

import openai.resources.chat  # noqa: F401  (so that the forks find it imported)
from langchain_core.messages import SystemMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolRuntime, tools_condition
from langgraph.types import Command, RetryPolicy, interrupt
from nixie_client import effect
from nixie_client.langgraph import GuardedModel, guarded_tools

from tests.frameworks import tools
from tests.frameworks.model import NAME


class State(MessagesState):
    charged: int


@effect("charge")
def charge_with_context(
    customer: str, cents: int, runtime: ToolRuntime, config: RunnableConfig
) -> Command:
    """Charge the customer's card."""
    result = tools.post("charge", customer=customer, cents=cents)
    message = ToolMessage(result["id"], tool_call_id=runtime.tool_call_id)
    return Command(update={"messages": [message], "charged": cents})


@effect("charge")
def charge_if_approved(customer: str, cents: int, runtime: ToolRuntime) -> dict:
    """Charge the customer's card."""
    interrupt("May I?")
    return tools.post("charge", customer=customer, cents=cents)


@effect("mail")
def mail_that_bounces(customer: str, text: str, runtime: ToolRuntime) -> ToolMessage:
    """Send the customer a mail."""
    tools.post("mail", customer=customer, text=text)
    return ToolMessage("It bounced.", tool_call_id=runtime.tool_call_id, status="error")


charge_with_context.__name__ = "charge"
charge_if_approved.__name__ = "charge"
mail_that_bounces.__name__ = "mail"


def chat_model():
    return ChatOpenAI(model=NAME, stream_usage=True, max_retries=0, use_responses_api=False)


def start(customer):
    return {"messages": [{"role": "user", "content": tools.question(customer)}]}


def thread(customer):
    return {"configurable": {"thread_id": customer}}


def checkpoints(customer):
    return SqliteSaver(sqlite3.connect(f"{customer}.sqlite", check_same_thread=False))


def streamed_text(chunks):
    """The last answer in a stream of messages."""
    texts = {}
    for message, _ in chunks:
        if not isinstance(message, ToolMessage):
            texts[message.id] = texts.get(message.id, "") + message.text
    return list(texts.values())[-1]


def _shown(state):
    return [SystemMessage(tools.INSTRUCTIONS), *state["messages"]]


def invoking(model):
    return lambda state: {"messages": [model.invoke(_shown(state))]}


def awaiting(model):
    async def think(state):
        return {"messages": [await model.ainvoke(_shown(state))]}

    return think


def streaming(model):
    def think(state):
        first, *rest = model.stream(_shown(state))
        return {"messages": [sum(rest, first)]}

    return think


def streaming_async(model):
    async def think(state):
        first, *rest = [chunk async for chunk in model.astream(_shown(state))]
        return {"messages": [sum(rest, first)]}

    return think


def graph(node=invoking, charge=tools.charge, mail=tools.mail, **options):
    functions = [tools.find_order, charge, mail]
    tool_node = guarded_tools(functions, handle_tool_errors=True)
    model = GuardedModel(chat_model()).bind_tools(list(tool_node.tools_by_name.values()))
    builder = StateGraph(State)
    builder.add_node("model", node(model))
    retries = RetryPolicy(initial_interval=0, jitter=False, retry_on=Exception)
    builder.add_node("tools", tool_node, retry_policy=retries)
    builder.add_edge(START, "model")
    builder.add_conditional_edges("model", tools_condition)
    builder.add_edge("tools", "model")
    return builder.compile(**options)


def plain(customer):
    return graph().invoke(start(customer))["messages"][-1].text


async def awaited(customer):
    state = await graph(awaiting, mail=tools.async_mail).ainvoke(start(customer))
    return state["messages"][-1].text


def streamed(customer):
    return streamed_text(graph(streaming).stream(start(customer), stream_mode="messages"))


async def streamed_async(customer):
    chunks = graph(streaming_async).astream(start(customer), stream_mode="messages")
    return streamed_text([chunk async for chunk in chunks])


def with_approval(customer, approve=False):
    """A charge waits for approval, which a later process gives."""
    support = graph(charge=charge_if_approved, checkpointer=checkpoints(customer))
    given = Command(resume=True) if approve else start(customer)
    return support.invoke(given, thread(customer))["messages"][-1].text


def from_its_checkpoint(customer, asks_again=False):
    """Goes on where its checkpoint is, unless it puts its question to the same thread again."""
    support = graph(checkpointer=checkpoints(customer))
    given = start(customer)
    if support.get_state(thread(customer)).values and not asks_again:
        given = None
    return support.invoke(given, thread(customer), durability="sync")["messages"][-1].text


def with_its_own_results(customer):
    state = graph(charge=charge_with_context, mail=mail_that_bounces).invoke(start(customer))
    charged, mailed = state["messages"][-3:-1]
    return [state["charged"], charged.text, mailed.text, mailed.status]
