"""Guards OpenAI Agents: use this `Runner` in place of the SDK's."""

from nixie_client.openai_agents.runner import Runner

__all__ = ["Runner"]
