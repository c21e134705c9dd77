"""Gives a command a database that answers and is up to date, or one line that says why not."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from django.core.management import call_command
from django.db import Error, NotSupportedError, connection
from django.db.migrations.executor import MigrationExecutor

from dashboard.runtime import binaries, home
from dashboard.runtime.cluster import Cluster
from evidence.errors import ConfigError

_SCHEMA_LOCK = 0x4E495853  # "NIXS"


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


def require_migrated() -> None:
    """Raise a ConfigError if a migration is still to be applied."""
    executor = MigrationExecutor(connection)
    if executor.migration_plan(executor.loader.graph.leaf_nodes()):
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


@contextmanager
def _one_at_a_time() -> Iterator[None]:
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_advisory_lock(%s)", [_SCHEMA_LOCK])
    try:
        yield
    finally:
        with suppress(Error):
            connection.close()  # which frees the lock
