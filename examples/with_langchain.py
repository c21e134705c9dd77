"""A guarded LangChain agent.

pip install './client[langchain]' langchain-openai
python examples/with_langchain.py ticket-81 'Renew the plan of ana'
"""

import shop
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from nixie_client.langchain import Guard

agent = create_agent(
    ChatOpenAI(model=shop.MODEL),
    tools=[shop.find_order, shop.charge, shop.mail],
    system_prompt=shop.INSTRUCTIONS,
    middleware=[Guard()],
)


def support(ticket: str) -> str:
    """Settle one ticket."""
    return agent.invoke({"messages": [("user", ticket)]})["messages"][-1].text


if __name__ == "__main__":
    shop.main(support)
