"""What `nixie check` looks at. One mistake hides only what cannot be judged before it is mended."""

import inspect
from collections.abc import Callable
from typing import Any

from django.db import connection
from django.utils import timezone

from dashboard.access.sso import provider
from dashboard.notices import outbox
from dashboard.runtime import database, home
from dashboard.runtime.cluster import Cluster
from dashboard.web import prefix
from dashboard.worker import broker, workflow_names
from dashboard.worker.options import worker_settings
from deadletters.recovery import still_held
from evidence import redaction
from evidence.catalog import Catalog, build_catalog
from evidence.config import Config, in_the_file, read_config
from evidence.database import can_store
from evidence.errors import ConfigError, Mistakes
from evidence.tools.sources.base import Source

MOST_SKEW = 5  # seconds


def check_everything() -> None:
    """Raise a ConfigError with a line for each mistake, if there is any."""
    mistakes = Mistakes()
    settings = Config()
    with mistakes.noted():
        settings = read_config(mistakes)
    known = build_catalog(settings, mistakes)
    _check_workflows(known, mistakes)
    for check in (prefix.check, known.check_secrets, outbox.check, worker_settings, broker.reach):
        with mistakes.noted():
            check()
    _check_sources(known, mistakes)
    if settings.sso:
        with mistakes.noted():
            provider.reach(settings.sso)
    with mistakes.noted():
        _check_database(mistakes)
    if mistakes.lines:
        secrets = known.secret_values()
        raise ConfigError(*(redaction.mask_values(line, secrets) for line in mistakes.lines))


def _check_workflows(known: Catalog, mistakes: Mistakes) -> None:
    for name, functions in known.workflows.items():
        if any(map(_is_async_or_yields, functions.values())):
            mistakes.add(f"The workflow {name!r} must be a plain function: no async def, no yield")
        if not all(map(_takes_two_arguments, functions.values())):
            mistakes.add(f"The workflow {name!r} must take two arguments: the run and its input")


def _is_async_or_yields(function: Callable[..., Any]) -> bool:
    kinds = (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction)
    return any(is_of_kind(function) for is_of_kind in kinds)


def _takes_two_arguments(function: Callable[..., Any]) -> bool:
    try:
        # A decorator may supply further arguments, so it is the wrapper that counts.
        inspect.signature(function, follow_wrapped=False).bind("run", "input")
    except TypeError:
        return False
    return True


def _check_sources(known: Catalog, mistakes: Mistakes) -> None:
    for source in known.tools.values():
        if not isinstance(source, Source) or source.secret_problem():
            continue
        if problem := source.connection_problem():
            masked = redaction.GUESSES.mask_text(problem)
            mistakes.add(*in_the_file(f"sources.{source.name}: {masked}"))


def _check_database(mistakes: Mistakes) -> None:
    is_private = home.database_is_private()
    if is_private and not Cluster(home.path()).data.exists():
        return
    with database.running():
        _check_server(mistakes)
        if is_private and not database.is_migrated():  # `nixie up` sees to that
            return
        database.require_migrated()
        with mistakes.noted():
            _check_hold()
        workflow_names.check(worker_settings()["workflows"])


def _check_server(mistakes: Mistakes) -> None:
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT now(), current_setting('fsync'), current_setting('synchronous_commit')"
        )
        now, fsync, synchronous_commit = cursor.fetchone()
    if "off" in (fsync, synchronous_commit):
        mistakes.add(
            "PostgreSQL has fsync or synchronous_commit off: a crash could repeat an effect"
        )
    if (skew := abs((timezone.now() - now).total_seconds())) > MOST_SKEW:
        mistakes.add(f"This machine's clock and the database's differ by {skew:.0f} seconds")
    if database.shares_sessions():
        mistakes.add(
            "DATABASE_URL leads through a pooler in transaction mode, which breaks locks and "
            "prepared statements; connect directly, or in session mode"
        )
    if not can_store():
        mistakes.add("The database can store nothing: its disk is full, or it is a standby")


def _check_hold() -> None:
    if held := still_held():
        raise ConfigError(
            f"Nixie is held after a restore, and calls none of these providers until a person "
            f"resumes it: {', '.join(held)}"
        )
