"""pg_dump and pg_restore, of the server's own version, on Nixie's database."""

import os
import subprocess
from pathlib import Path
from tempfile import NamedTemporaryFile

from django.db import connection
from psycopg.conninfo import make_conninfo

from dashboard.runtime import binaries, database, home
from evidence.errors import ConfigError

_MAGIC = b"PGDMP"  # the start of a file in pg_dump's custom format
_OWN_TABLE = b"evidence_run"  # such a file first lists its tables, uncompressed


def dump(file: Path) -> None:
    """Write a backup. The file is readable by its owner alone, and whole or not there."""
    if not file.resolve().parent.is_dir():
        raise ConfigError(f"There is no folder {file.parent}")
    if file.exists() and not _may_be_replaced(file):
        raise ConfigError(f"{file} exists and is not an earlier backup; choose another name")
    with NamedTemporaryFile(dir=file.resolve().parent, delete=False) as draft:
        try:
            _run(
                "pg_dump",
                "--format=custom",
                "--exclude-table-data=pgmq.q_*",
                f"--file={draft.name}",
            )
            os.replace(draft.name, file)
        finally:
            Path(draft.name).unlink(missing_ok=True)


def load(file: Path) -> None:
    """Fill an empty database from a backup, in one transaction."""
    if connection.introspection.table_names():
        raise ConfigError(
            "The database is not empty. Restore into a new NIXIE_HOME or DATABASE_URL."
        )
    # Only its owner may comment on an extension, and an administrator may have added pg_trgm.
    options = ["--single-transaction", "--no-owner", "--no-acl", "--no-comments"]
    _run("pg_restore", *options, str(file.resolve()))


def _may_be_replaced(file: Path) -> bool:
    """An earlier backup may, and so may an empty file such as `mktemp` makes."""
    if not file.is_file():
        return False
    with file.open("rb") as content:
        start = content.read(2**20)
    is_a_backup = start.startswith(_MAGIC) and _OWN_TABLE in start
    return is_a_backup or not start


def _run(program: str, *arguments: str) -> None:
    major = connection.pg_version // 10000  # type: ignore[attr-defined]
    folder = binaries.find(home.path(), major)
    parameters = database.parameters()
    environment = dict(os.environ)
    if "password" in parameters:  # on the command line, every user could read it
        environment["PGPASSWORD"] = parameters.pop("password")
    command = [str(folder / program), f"--dbname={make_conninfo(**parameters)}", *arguments]
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    if process.returncode:
        raise ConfigError(process.stderr[:1000])
