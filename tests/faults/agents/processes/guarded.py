"""The same two agents under the guard, with no checkpointer and no DBOS."""

import asyncio
import os
import time

from langchain.agents import create_agent
from nixie_client import Client, NixieError, Stopped, effect, langchain, pydantic_ai, testing

from tests.faults.agents.processes import on_langgraph, on_pydantic_ai, shop

TIMEOUT = float(os.environ["TOOL_TIMEOUT"])
charge = effect("charge", timeout=TIMEOUT)(shop.charge)
mail = effect("mail", timeout=TIMEOUT)(shop.mail)
graph = create_agent(on_langgraph.Model(), [charge, mail], middleware=[langchain.Guard()])
agent = on_pydantic_ai.agent([charge, mail], [pydantic_ai.Guard()])


def with_langgraph(ticket):
    graph.invoke(on_langgraph.question(ticket))


def with_pydantic_ai(ticket):
    asyncio.run(agent.run(ticket))


WORKFLOWS = {"langgraph": with_langgraph, "pydantic-ai": with_pydantic_ai}


def work(lane, tickets):
    nixie = Client()
    for ticket in tickets:
        while not deliver(nixie, ticket):
            time.sleep(0.2)


def deliver(nixie, ticket):
    """Whether Nixie has the run. Until it has, a queue would deliver the ticket again."""
    workflow = list(WORKFLOWS)[int(ticket[-1]) % 2]
    try:
        with nixie.guard(ticket, workflow, input=ticket):
            WORKFLOWS[workflow](ticket)
    except Stopped:
        pass
    except NixieError:
        return False
    return True


def serve():
    Client().serve(WORKFLOWS)


for function in WORKFLOWS.values():  # once here, and not in each fork
    with testing.guard():
        function("warm-up")
