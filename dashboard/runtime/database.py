"""Gives a command a database that answers and is up to date, or one line that says why not."""

import os
import pkgutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from django.apps import apps
from django.core.management import call_command
from django.db import Error, NotSupportedError, connection
from django.db.migrations.recorder import MigrationRecorder

from dashboard.runtime import binaries, home
from dashboard.runtime.cluster import Cluster
from evidence.errors import ConfigError
from evidence.locks import Lock


@contextmanager
def running() -> Iterator[Cluster | None]:
    """A database that answers. Yields the private cluster, if that is the database."""
    if not home.database_is_private():
        connect()
        yield None
        return
    cluster = Cluster(home.path())
    with cluster.in_use():
        connect()
        yield cluster


@contextmanager
def migrating() -> Iterator[None]:
    """A database for a command that changes its tables. No worker starts meanwhile."""
    with running(), _one_at_a_time():
        yield


@contextmanager
def ready() -> Iterator[None]:
    """A migrated database. Only a new private one is migrated without being asked."""
    with running() as cluster:
        with _one_at_a_time():
            if cluster and not connection.introspection.table_names():  # made a moment ago
                call_command("migrate", verbosity=0, skip_checks=True)
            else:
                require_migrated()
        yield


def migrate() -> None:
    """Apply the migrations, after any other process that is at it."""
    with _one_at_a_time():
        call_command("migrate", verbosity=0, skip_checks=True)


def parameters() -> dict[str, Any]:
    """libpq's connection parameters, for a client other than Django."""
    django_only = ("cursor_factory", "context", "prepare_threshold")
    given = connection.get_connection_params()
    return {name: value for name, value in given.items() if name not in django_only}


def is_migrated() -> bool:
    """Whether every migration has been applied. Each command asks, so none is imported for it."""
    applied = MigrationRecorder(connection).applied_migrations()
    return all(migration in applied for migration in _migrations_on_disk())


def _migrations_on_disk() -> Iterator[tuple[str, str]]:
    """Each as its app's label and its name."""
    for app in apps.get_app_configs():
        for module in pkgutil.iter_modules([os.path.join(app.path, "migrations")]):
            yield app.label, module.name


def require_migrated() -> None:
    """Raise a ConfigError if a migration is still to be applied."""
    if not is_migrated():
        raise ConfigError("The database is not migrated; run: nixie migrate")


def connect() -> None:
    """Connect, or raise a ConfigError if the server is away or too old."""
    try:
        with connection.cursor() as cursor:
            cursor.execute("SELECT current_setting('server_version_num')::int / 10000")
            (major,) = cursor.fetchone()
    except NotSupportedError:
        major = 0
    except Error as error:
        source = "the private database" if home.database_is_private() else "DATABASE_URL"
        cause = str(error).strip().partition("\n")[0]
        raise ConfigError(f"Cannot connect to {source}: {cause}") from None
    if major < binaries.OLDEST:
        raise ConfigError(f"DATABASE_URL: PostgreSQL {binaries.OLDEST} or later is needed")


def shares_sessions() -> bool:
    """Whether a pooler between hands its server connections round, as in transaction mode.

    Otherwise each of two clients has a server process of its own, and keeps it.
    """
    options: dict[str, Any] = parameters() | {"autocommit": True, "prepare_threshold": None}
    with psycopg.connect(**options) as first, psycopg.connect(**options) as second:
        of_first = _server_processes(first)
        of_second = _server_processes(second)
    return len(of_first) > 1 or len(of_second) > 1 or of_first == of_second


def _server_processes(client: psycopg.Connection[Any]) -> set[Any]:
    return {client.execute("SELECT pg_backend_pid()").fetchone() for _ in range(5)}


@contextmanager
def _one_at_a_time() -> Iterator[None]:
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_advisory_lock(%s)", [Lock.SCHEMA.value])
    try:
        yield
    finally:
        with suppress(Error):
            connection.close()  # which frees the lock
