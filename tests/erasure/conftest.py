import io
import os
import re
import subprocess

import pytest
from django.core.management import call_command
from django.db import connection
from psycopg.conninfo import make_conninfo

from dashboard.runtime import database
from tests.dashboard.conftest import told  # noqa: F401

ADDRESS = "zora.quill@example.org"


def erase(*arguments):
    call_command("erase", *arguments, stdout=(out := io.StringIO()))
    return out.getvalue()


@pytest.fixture
def dump(db, postgres_programs):
    """`dump()` is each table as pg_dump writes it; `dump(pattern)`, those that have it."""

    def read(pattern=None):
        parameters = database.parameters() | {"dbname": connection.settings_dict["NAME"]}
        password = {"PGPASSWORD": parameters.pop("password", "") or ""}
        command = [postgres_programs / "pg_dump", "--data-only", make_conninfo(**parameters)]
        text = subprocess.check_output(
            command, env=os.environ | password, text=True, stderr=subprocess.DEVNULL
        )
        tables = dict(re.findall(r"^COPY (\S+) .*?\n(.*?)^\\\.$", text, re.MULTILINE | re.DOTALL))
        assert "public.evidence_run" in tables and "pgmq.meta" in tables
        if pattern is None:
            return tables
        found = {}
        for table, rows in tables.items():
            if lines := re.findall(f"(?:{pattern}).{{0,30}}", rows, re.IGNORECASE):
                found[table.removeprefix("public.")] = lines
        return found

    return read
