"""Guards a LangGraph `StateGraph`.

model = GuardedModel(llm.bind_tools(tools))
builder.add_node("tools", guarded_tools(tools))
"""

from nixie_client.langgraph import interrupts
from nixie_client.langgraph.models import GuardedModel
from nixie_client.langgraph.tools import guarded_tools

__all__ = ["GuardedModel", "guarded_tools"]

interrupts.watch()
