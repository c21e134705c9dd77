"""A guarded Pydantic AI agent.

pip install './client[pydantic-ai]' 'pydantic-ai-slim[openai]'
python examples/with_pydantic_ai.py ticket-81 'Renew the plan of ana'
"""

import shop
from nixie_client.pydantic_ai import Guard
from pydantic_ai import Agent

agent = Agent(
    f"openai-chat:{shop.MODEL}",
    instructions=shop.INSTRUCTIONS,
    tools=[shop.find_order, shop.charge, shop.mail],
    capabilities=[Guard()],
)


def support(ticket: str) -> str:
    """Settle one ticket."""
    return agent.run_sync(ticket).output


if __name__ == "__main__":
    shop.main(support)
