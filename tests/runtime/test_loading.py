"""What a process loads before it has any work. Each library here costs megabytes in each part."""

import subprocess
import sys

from django.db.migrations.loader import MigrationLoader

from dashboard.runtime import database

ONLY_ON_DEMAND = {
    "anthropic",
    "anymail",
    "apprise",
    "authlib",
    "botocore",
    "genai_prices",
    "httpx",
    "httpx2",
    "openai",
    "plotly",
    "rattler",
    "requests",
    "stripe",
    "urllib3",
}
AS_A_COMMAND_STARTS = """
import django
django.setup()
from dashboard.runtime import database
from evidence.catalog import catalog
database.require_migrated()
catalog()
"""
COMMANDS = "dashboard.management.commands"


def loaded_by(stack, *statements):
    program = "\n".join([*statements, "import sys", "print(*sys.modules)"])
    printed = subprocess.check_output([sys.executable, "-c", program], env=stack.env, text=True)
    return set(printed.split())


def test_the_supervisor_loads_neither_django_nor_the_tools(stack):
    loaded = loaded_by(stack, "import dashboard.cli")
    assert "dashboard.runtime.supervisor" in loaded
    assert loaded & {"django", "evidence.catalog", *ONLY_ON_DEMAND} == set()


def test_the_web_server_loads_no_client_and_no_migration(stack):
    web = f"import {COMMANDS}.web, dashboard.asgi, dashboard.urls"
    loaded = loaded_by(stack, AS_A_COMMAND_STARTS, web)
    assert loaded & {"evidence.migrations.0001_initial", "pgmq", *ONLY_ON_DEMAND} == set()


def test_the_worker_and_the_scheduler_load_no_client_and_no_page(stack):
    worker = f"import {COMMANDS}.worker, evidence.engine.worker, dashboard.worker.drainers"
    scheduler = f"import {COMMANDS}.scheduler, dashboard.worker.scheduler"
    loaded = loaded_by(stack, AS_A_COMMAND_STARTS, worker, scheduler)
    assert loaded & {"dashboard.urls", "gunicorn", *ONLY_ON_DEMAND} == set()


def test_a_tool_loads_its_client_at_the_start_and_not_in_a_call(stack):
    tool = 'tools.charge = { kind = "http", url = "http://127.0.0.1/charges" }'
    (stack.folder / "nixie.toml").write_text(tool)
    assert "httpx2" in loaded_by(stack, AS_A_COMMAND_STARTS)


def test_the_migrations_that_are_looked_for_are_those_that_django_would_load():
    assert set(database._migrations_on_disk()) == set(MigrationLoader(None).disk_migrations)
