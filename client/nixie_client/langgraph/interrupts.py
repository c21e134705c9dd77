"""Keeps a run open while a graph in it is interrupted, which `invoke` does not raise."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from uuid import UUID

from langchain_core.runnables.config import merge_configs, var_child_runnable_config
from langchain_core.tracers.context import register_configure_hook
from langgraph.callbacks import GraphCallbackHandler, GraphInterruptEvent
from langgraph.errors import GraphInterrupt

from nixie_client import adapting, guards
from nixie_client.langgraph.messages import LANGGRAPH


class Watcher(GraphCallbackHandler):
    """Notes which threads are interrupted. Outside a guard it does nothing."""

    run_inline = True
    ignore_llm = True
    ignore_chat_model = True

    def __init__(self) -> None:
        self._threads: dict[UUID | None, str] = {}  # by the id of a chain that is running

    def on_chain_start(
        self, *_: Any, run_id: UUID, metadata: dict[str, Any] | None = None, **__: Any
    ) -> None:
        """A thread that is invoked again is no longer interrupted."""
        if not adapting.is_guarded():
            return
        metadata = metadata or {}
        thread = f"langgraph/{metadata.get('thread_id', run_id)}"
        self._threads[run_id] = thread
        if "thread_id" in metadata and "langgraph_node" not in metadata:
            adapting.pause_if(thread, lambda: False)

    def on_chain_end(self, *_: Any, run_id: UUID, **__: Any) -> None:
        """Forget the chain."""
        self._threads.pop(run_id, None)

    def on_chain_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        """A node has called `interrupt`."""
        if isinstance(error, GraphInterrupt):
            self._pause(run_id)
        self._threads.pop(run_id, None)

    def on_interrupt(self, event: GraphInterruptEvent) -> None:
        """The graph has come to `interrupt_before` or `interrupt_after`."""
        self._pause(event.run_id)

    def _pause(self, chain: UUID | None) -> None:
        if thread := self._threads.get(chain):
            adapting.pause_if(thread, lambda: True)


def watch() -> None:
    """Have every graph in a guard watched.

    The hook reaches each chain of this process. LangGraph tells of a breakpoint only the handlers
    in a graph's config, so each guard also makes that the config which graphs inherit.
    """
    watcher = Watcher()
    register_configure_hook(ContextVar("nixie_watcher", default=watcher), inheritable=True)
    guards.surroundings.append(lambda: _inherited(watcher))


@contextmanager
def _inherited(watcher: Watcher) -> Iterator[None]:
    adapting.pause_on(*LANGGRAPH.pauses)
    outer = var_child_runnable_config.get()
    var_child_runnable_config.set(merge_configs(outer, {"callbacks": [watcher]}))
    try:
        yield
    finally:
        var_child_runnable_config.set(outer)
