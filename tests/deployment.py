"""A whole Nixie on a PostgreSQL of its own, for the fault campaign and the benchmarks.

Import it before any model: it sets Django up, on a home that is removed at exit.
BENCH_HOME names a folder to use instead, which is kept.
"""

import os
import tempfile
from contextlib import contextmanager
from pathlib import Path

import django
import httpx

_folder = tempfile.TemporaryDirectory(prefix="nixie-trial-", dir="/tmp")
KEPT = os.environ.get("BENCH_HOME")
HOME = Path(KEPT or _folder.name).resolve()
HOME.mkdir(exist_ok=True)
HOME.chmod(0o711)
for name in ("DATABASE_URL", "NIXIE_BROKER_URL"):
    os.environ.pop(name, None)
os.environ.update(
    NIXIE_HOME=str(HOME),
    NIXIE_CONFIG=str(HOME / "nixie.toml"),
    DJANGO_SETTINGS_MODULE="tests.settings",
)
(HOME / "nixie.toml").touch()
django.setup()


@contextmanager
def deployed():
    """Yields the migrated cluster, and a Stack that has no process yet."""
    from dashboard.runtime import database
    from tests.stack import Stack

    with database.running() as cluster:
        database.migrate()
        with Stack(HOME, quiet=True, settings="tests.settings") as stack:
            yield cluster, stack


def read_config_again():
    """This process submits runs, and so must know the nixie.toml that it has just written."""
    from evidence.catalog import catalog
    from evidence.config import config

    config.cache_clear()
    catalog.cache_clear()


def token(name, role):
    from dashboard.access import accounts
    from dashboard.models import Token

    return accounts.add_token(actor=accounts.COMMAND_LINE, token=Token(name=name, role=role))


def client(stack, name, role):
    headers = {"Authorization": f"Bearer {token(name, role)}"}
    return httpx.Client(
        base_url=f"{stack.url}/api/v1", headers=headers, timeout=60, trust_env=False
    )
