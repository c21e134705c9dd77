"""A guarded agent of the OpenAI Agents SDK.

pip install './client[openai-agents]'
python examples/with_openai_agents.py ticket-81 'Renew the plan of ana'
"""

import shop
from agents import Agent, function_tool, set_default_openai_api
from nixie_client.openai_agents import Runner

set_default_openai_api("chat_completions")  # which local servers speak too

agent = Agent(
    "support",
    model=shop.MODEL,
    instructions=shop.INSTRUCTIONS,
    tools=[function_tool(tool) for tool in (shop.find_order, shop.charge, shop.mail)],
)


def support(ticket: str) -> str:
    """Settle one ticket."""
    return Runner.run_sync(agent, ticket).final_output


if __name__ == "__main__":
    shop.main(support)
