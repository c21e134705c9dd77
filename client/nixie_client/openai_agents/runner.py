"""The SDK's `Runner`, for use inside a guard."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import agents
from agents import Agent, Model, RunConfig, RunResult, RunResultStreaming, RunState

from nixie_client import adapting
from nixie_client.conversations import meet
from nixie_client.openai_agents import items, wrappers


class Runner(agents.Runner):
    """Stores the models' turns, and ties each effect to the tool call that asked for it.

    Its methods take the SDK's arguments, and a `prompt_version`. Give that if the instructions
    vary, as they do when they hold the time.
    """

    @classmethod
    async def run(cls, starting_agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        """As the SDK's."""
        with _prepared(starting_agent, input, options):
            result = await super().run(starting_agent, input, **options)
        _pause_if_interrupted(starting_agent, result)
        return result

    @classmethod
    def run_sync(cls, starting_agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        """As the SDK's."""
        with _prepared(starting_agent, input, options):
            result = super().run_sync(starting_agent, input, **options)
        _pause_if_interrupted(starting_agent, result)
        return result

    @classmethod
    def run_streamed(  # type: ignore[override]
        cls, starting_agent: Agent[Any], input: Any, **options: Any
    ) -> RunResultStreaming:
        """As the SDK's."""
        with _prepared(starting_agent, input, options):
            result = super().run_streamed(starting_agent, input, **options)
        _pause_if_interrupted(starting_agent, result)
        return result


@contextmanager
def _prepared(agent: Agent[Any], input: Any, options: dict[str, Any]) -> Iterator[None]:
    adapting.check(items.OPENAI_AGENTS)
    wrappers.guard_agents(agent)
    if isinstance(input, RunState):
        _meet_history(input)
    options["run_config"] = _guarded_config(options.get("run_config") or {})
    token = wrappers.prompt_version.set(options.pop("prompt_version", None))
    try:
        yield
    finally:
        wrappers.prompt_version.reset(token)


def _guarded_config(config: RunConfig | dict[str, Any]) -> RunConfig:
    if isinstance(config, dict):
        config = RunConfig(**config)
    model = config.model
    if isinstance(model, Model):
        model = wrappers.GuardedModel.of(model)
    provider = wrappers.GuardedProvider.of(config.model_provider)
    return dataclasses.replace(config, model=model, model_provider=provider)


def _meet_history(state: RunState[Any]) -> None:
    """A restored state runs its approved tools before any model is shown the history."""
    stored = state.to_json(context_serializer=lambda _: {})
    meet(items.conversation_of(stored["original_input"]).finished)
    for response in stored["model_responses"]:
        items.meet_calls(response["output"])


def _pause_if_interrupted(agent: Agent[Any], result: Any) -> None:
    """A stream has its interruptions only once it has been read."""
    adapting.pause_if(f"openai-agents/{agent.name}", lambda: bool(result.interruptions))
