"""The support agent in OpenAI Agents, which turns a tool's exception into text."""

from pathlib import Path

import openai.resources.chat  # so that the forks find these imported
import openai.resources.responses  # noqa: F401
from agents import (
    Agent,
    OpenAIChatCompletionsModel,
    OpenAIResponsesModel,
    RunContextWrapper,
    RunState,
    function_tool,
    handoff,
    set_default_openai_api,
)
from nixie_client import effect
from nixie_client.openai_agents import Runner
from openai import AsyncOpenAI

from tests.frameworks import tools
from tests.frameworks.model import NAME

set_default_openai_api("chat_completions")


@function_tool(name_override="charge", needs_approval=True)
@effect("charge")
def charge_if_approved(ctx: RunContextWrapper[None], customer: str, cents: int) -> dict:
    """Charge the customer's card."""
    return tools.post("charge", customer=customer, cents=cents)


def agent(charge=None, mail=tools.mail, model=NAME):
    charge = charge or function_tool(tools.charge, failure_error_function=_as_text)
    functions = [function_tool(tools.find_order), charge, function_tool(mail)]
    return Agent("support", instructions=tools.INSTRUCTIONS, model=model, tools=functions)


def _as_text(context, error):
    return f"It failed: {error}"


def _model_object():
    return OpenAIChatCompletionsModel(NAME, AsyncOpenAI())


def plain(customer):
    return Runner.run_sync(agent(), tools.question(customer)).final_output


async def awaited(customer):
    support = agent(mail=tools.async_mail, model=_model_object())
    return (await Runner.run(support, tools.question(customer))).final_output


def on_responses(customer):
    support = agent(model=OpenAIResponsesModel(NAME, AsyncOpenAI()))
    return Runner.run_sync(support, tools.question(customer)).final_output


async def streamed_on_responses(customer):
    return await streamed(customer, OpenAIResponsesModel(NAME, AsyncOpenAI()))


async def streamed(customer, model=NAME):
    support = agent(mail=tools.async_mail, model=model)
    result = Runner.run_streamed(support, tools.question(customer))
    text = ""
    async for event in result.stream_events():
        if event.type != "raw_response_event":
            continue
        if event.data.type == "response.created":
            text = ""
        elif event.data.type == "response.output_text.delta":
            text += event.data.delta
    return text


async def with_approval(customer, approve=False):
    """A charge waits for approval, which a later process gives."""
    support = agent(charge=charge_if_approved)
    saved = Path(f"{customer}.json")
    given = tools.question(customer)
    if approve:
        given = await RunState.from_string(support, saved.read_text())
        given.approve(given.get_interruptions()[0])
    result = Runner.run_streamed(support, given)
    async for _ in result.stream_events():
        pass
    saved.write_text(result.to_state().to_string())
    return result.final_output


async def after_a_handoff(customer):
    support = agent(model=_model_object())
    triage = Agent("triage", model=NAME, handoffs=[handoff(support)])
    return (await Runner.run(triage, tools.question(customer))).final_output
