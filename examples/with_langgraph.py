"""A guarded LangGraph `StateGraph`.

pip install './client[langgraph]' langchain-openai
python examples/with_langgraph.py ticket-81 'Renew the plan of ana'
"""

import shop
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import tools_condition
from nixie_client.langgraph import GuardedModel, guarded_tools

tools = [shop.find_order, shop.charge, shop.mail]
model = GuardedModel(ChatOpenAI(model=shop.MODEL).bind_tools(tools))


def think(state: MessagesState) -> dict:
    """Ask the model what to do next."""
    return {"messages": [model.invoke([("system", shop.INSTRUCTIONS), *state["messages"]])]}


builder = StateGraph(MessagesState)
builder.add_node("think", think)
builder.add_node("tools", guarded_tools(tools))
builder.add_edge(START, "think")
builder.add_conditional_edges("think", tools_condition)
builder.add_edge("tools", "think")
graph = builder.compile()


def support(ticket: str) -> str:
    """Settle one ticket."""
    return graph.invoke({"messages": [("user", ticket)]})["messages"][-1].text


if __name__ == "__main__":
    shop.main(support)
