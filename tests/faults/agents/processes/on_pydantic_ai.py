"""The agent in Pydantic AI."""

import asyncio

from pydantic_ai import Agent
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from tests.faults.agents.processes import shop


def answer(messages, _info):
    number = [message.kind for message in messages].count("response")
    calls = shop.post("turn", messages[0].parts[0].content, number=number)
    parts = [ToolCallPart(call["name"], call["args"], call["id"]) for call in calls]
    return ModelResponse([TextPart("Yes."), *parts])


def agent(tools, capabilities):
    return Agent(FunctionModel(answer), name="support", tools=tools, capabilities=capabilities)


asyncio.run(agent([shop.charge, shop.mail], []).run("warm-up"))  # once here, and not in each fork
