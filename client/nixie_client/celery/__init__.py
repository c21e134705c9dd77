"""Reports a Celery app's final failures to Nixie, and keeps a task's steps from running twice."""

from pathlib import Path
from typing import Any

from nixie_client.api import Client
from nixie_client.celery.hook import Hook
from nixie_client.celery.reporter import Reporter
from nixie_client.celery.results import ResultNotKept
from nixie_client.celery.steps import astep, carry, step
from nixie_client.celery.trace import HEADER
from nixie_client.celery.tries import StepInDoubt
from nixie_client.spool import spool_folder
from nixie_client.transport import NEVER_CONNECTED

__all__ = ["HEADER", "ResultNotKept", "StepInDoubt", "astep", "carry", "report_failures", "step"]

_NOT_APPLIED = (ConnectionRefusedError, *NEVER_CONNECTED)
_hooks: list[Hook] = []  # Celery's signals hold their receivers only weakly


def report_failures(
    app: Any,
    source: str,
    *,
    client: Client | None = None,
    spool: str | Path | None = None,
    not_applied: tuple[type[BaseException], ...] = (),
) -> None:
    """Have the workers of `app` report each task that has failed for the last time.

    `source` is this app's name in nixie.toml. `not_applied` are the exceptions that show that a
    step had no effect; any other leaves it in doubt.
    """
    reporter = Reporter(app, source=source, client=client, folder=spool_folder(spool))
    _hooks[:] = [hook for hook in _hooks if hook.app is not app]  # the latest call counts
    _hooks.append(Hook(app, reporter, not_applied=_NOT_APPLIED + not_applied))
