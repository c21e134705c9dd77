"""The tests' PostgreSQL: DATABASE_URL, or else a private cluster in a temporary folder."""

import os
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import psycopg
import pytest
from django.db import connection

from dashboard.runtime import binaries, files, home
from dashboard.runtime.cluster import Cluster
from tests.stack import Stack


def reachable_folder():
    """Under root, PostgreSQL's user cannot enter pytest's own temporary folders."""
    folder = tempfile.TemporaryDirectory(prefix="nixie-test-", dir="/tmp")
    os.chmod(folder.name, 0o711)
    return folder


def turn_fsync_off(cluster):
    """The tests that crash or restart PostgreSQL have clusters of their own."""
    with psycopg.connect(host=str(cluster.sockets), user="nixie", autocommit=True) as server:
        server.execute("ALTER SYSTEM SET fsync = off")
        server.execute("SELECT pg_reload_conf()")


@pytest.fixture(scope="session")
def postgres_programs():
    """Where PostgreSQL's programs are. If they must be fetched, they are kept for next time."""
    kept = Path(sys.prefix if os.geteuid() else "/var/cache", "nixie-tests")
    with files.locked(kept / "lock"):
        return binaries.find(kept, None)


@pytest.fixture(scope="session")
def django_db_modify_db_settings(django_db_modify_db_settings_parallel_suffix, request):
    """pytest-django asks for this before it makes the test database, in each xdist worker."""
    if not home.database_is_private():
        yield
        return
    programs = {"NIXIE_PG_BIN": str(request.getfixturevalue("postgres_programs"))}
    with reachable_folder() as folder, patch.dict(os.environ, programs):
        cluster = Cluster(Path(folder).resolve())
        connection.settings_dict["HOST"] = str(cluster.sockets)
        with cluster.in_use():
            turn_fsync_off(cluster)
            yield


@pytest.fixture
def stack(db, tmp_path):
    """Real Nixie processes on the test database, ended after the test. See `Stack`."""
    with Stack(tmp_path) as started:
        yield started
