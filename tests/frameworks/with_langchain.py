"""The support agent in LangChain, under middleware that retries and swallows."""

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, ToolRetryMiddleware
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from langgraph.types import Command
from nixie_client.langchain import Guard
from pydantic import BaseModel

from tests.frameworks import tools, with_langgraph
from tests.frameworks.with_langgraph import chat_model, checkpoints, start, streamed_text, thread


class Summary(BaseModel):
    """What was done."""

    cents: int


def agent(charge=tools.charge, mail=tools.mail, middleware=(), guard_at=0, **options):
    middleware = [ToolRetryMiddleware(initial_delay=0), *middleware]
    middleware.insert(guard_at, Guard())
    return create_agent(
        chat_model(),
        [tools.find_order, charge, mail],
        system_prompt=tools.INSTRUCTIONS,
        middleware=middleware,
        **options,
    )


def plain(customer):
    return agent().invoke(start(customer))["messages"][-1].text


async def awaited(customer):
    state = await agent(mail=tools.async_mail, guard_at=1).ainvoke(start(customer))
    return state["messages"][-1].text


def streamed(customer):
    return streamed_text(agent().stream(start(customer), stream_mode="messages"))


async def streamed_async(customer):
    chunks = agent(mail=tools.async_mail).astream(start(customer), stream_mode="messages")
    return streamed_text([chunk async for chunk in chunks])


def with_approval(customer, approve=False):
    """A charge waits for approval, which a later process gives."""
    asks = HumanInTheLoopMiddleware({"charge": True})
    charge = with_langgraph.charge_with_context
    support = agent(charge=charge, middleware=[asks], checkpointer=checkpoints(customer))
    given = start(customer)
    if approve:
        given = Command(resume={"decisions": [{"type": "approve"}]})
    return support.invoke(given, thread(customer))["messages"][-1].text


def with_a_breakpoint(customer, steps):
    """Stops before each turn's tools, and goes on so many times."""
    support = agent(checkpointer=checkpoints(customer), interrupt_before=["tools"])
    if not support.get_state(thread(customer)).values:
        support.invoke(start(customer), thread(customer))
    for _ in range(steps):
        support.invoke(None, thread(customer))


def with_a_tool_that_fails_once(customer, guard_at):
    """The tool fails after its effect, and the middleware runs it again."""
    failures = [ConnectionError("The receipt could not be printed.")]

    def charge(customer: str, cents: int) -> dict:
        """Charge the customer's card."""
        result = tools.charge(customer, cents)
        if failures:
            raise failures.pop()
        return result

    agent(charge=charge, guard_at=guard_at).invoke(start(customer))
    return len(failures)


def structured(customer):
    state = agent(response_format=ToolStrategy(Summary)).invoke(start(customer))
    return repr(state["structured_response"])


def structured_by_the_provider(customer):
    """The model ends with words, where JSON is wanted."""
    agent(response_format=ProviderStrategy(Summary)).invoke(start(customer))
