"""Runs, steps and attempts, and the engine that carries them out."""

from typing import TYPE_CHECKING, Any

from evidence.catalog import tool, workflow
from evidence.receipts import Refused, Rejected, Retryable, Unknown
from evidence.tools.base import Call

if TYPE_CHECKING:
    from evidence.submissions import start_run

__all__ = ["Call", "Refused", "Rejected", "Retryable", "Unknown", "start_run", "tool", "workflow"]


def __getattr__(name: str) -> Any:
    # Django imports this package before models may be loaded, and start_run needs them.
    if name == "start_run":
        from evidence.submissions import start_run

        return start_run
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
