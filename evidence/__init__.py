"""Runs, steps and attempts, and the engine that carries them out."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from evidence.catalog import tool, workflow
    from evidence.receipts import Refused, Rejected, Retryable, Unknown
    from evidence.submissions import start_run
    from evidence.tools.base import Call

__all__ = ["Call", "Refused", "Rejected", "Retryable", "Unknown", "start_run", "tool", "workflow"]

# Each is imported on first use. Django imports this package before `start_run` may load its models,
# and the supervisor needs none of them.
_MODULES = {
    "Call": "evidence.tools.base",
    "Refused": "evidence.receipts",
    "Rejected": "evidence.receipts",
    "Retryable": "evidence.receipts",
    "Unknown": "evidence.receipts",
    "start_run": "evidence.submissions",
    "tool": "evidence.catalog",
    "workflow": "evidence.catalog",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)
