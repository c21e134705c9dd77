"""The Pydantic AI agent on DBOS: the run is a workflow, and each turn and each tool a step."""

import asyncio
import os

from dbos import DBOS, SetWorkflowID
from pydantic_ai.durable_exec.dbos import DBOSDurability

from tests.faults.agents.processes import on_pydantic_ai, shop


# Async, as DBOS knows steps by the order in which they start, and threads would race for that.
@DBOS.step()
async def charge(ticket: str, words: str) -> dict:
    return await asyncio.to_thread(shop.charge, ticket, words)


@DBOS.step()
async def mail(ticket: str, words: str) -> dict:
    return await asyncio.to_thread(shop.mail, ticket, words)


agent = on_pydantic_ai.agent([charge, mail], [DBOSDurability()])


@DBOS.workflow()
async def support(ticket):
    return (await agent.run(ticket)).output


def work(lane, tickets):
    """The launch recovers what this lane left unfinished. Asking for it again waits for that."""
    config = {
        "name": "support",
        "system_database_url": os.environ["DBOS_URL"],
        "dbos_system_schema": f"lane_{lane}",
        "application_version": "1",
        "enable_otlp": False,
        "log_level": "ERROR",
    }
    DBOS(config=config)
    DBOS.launch()

    async def settle():
        for ticket in tickets:
            with SetWorkflowID(ticket):
                await support(ticket)
            shop.post("ended", ticket)

    asyncio.run(settle())


work("warm_up", ["warm-up"])  # once here, and not in each fork
DBOS.destroy()
