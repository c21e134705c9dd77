"""`nixie check`, and the other commands that refuse a mistake before it does harm."""

from contextlib import contextmanager
from functools import wraps
from io import StringIO
from unittest import mock

import pytest
from django.core.management import call_command
from django.db import connection

from dashboard import diagnosis
from dashboard.runtime import backups, home
from dashboard.worker import workflow_names
from deadletters import providers, recovery
from evidence import start_run, workflow
from evidence.errors import ConfigError
from evidence.providers import UNDECLARED
from tests.database import reachable_folder
from tests.servers import PgBouncer, closed_port
from tests.support import ANA

MANY_MISTAKES = """
colour = "red"
workflows.shop.tools = ["charge", "mial"]
alerts.mail_to = ["ana@example.com"]
engine.lease = "long"

[tools.mail]
kind = "smpt"

[tools.charge]
kind = "http"
effect = "twice"
timeout = -1

[tools.crm]
kind = "http"
url = "https://crm.example.com"
token_env = "CRM_TOKEN"
compensate_with = "charge"

[tools.draft]
kind = "llm"
url = "https://model.example.com"
model = "small"
token_env = "MODEL_TOKEN"

[tools."no spaces"]
kind = "http"
"""


@pytest.fixture
def check(db, monkeypatch):
    """`check()` gives the lines of `nixie check` on the tests' database."""
    monkeypatch.setattr(home, "database_is_private", lambda: False)

    def lines():
        try:
            diagnosis.check_everything()
        except ConfigError as error:
            return [line for line in error.args if "fsync" not in line]  # off, for speed
        return []

    return lines


def test_every_mistake_is_named_once_and_none_that_only_follows(stack, configure):
    configure(MANY_MISTAKES)
    ended = stack.run("check")
    lines = [line for line in ended.stderr.splitlines() if "fsync" not in line]
    causes = [
        "engine.lease",
        "tools.no spaces",
        "colour",
        "needs a [mail] table",
        "tools.mail.kind",
        "tools.charge.url",
        "tools.charge.effect",
        "tools.charge.timeout",
        "no tool named 'mial'",
        "CRM_TOKEN",
        "MODEL_TOKEN",
    ]
    assert (ended.returncode, len(lines)) == (1, len(causes)), lines
    for line, cause in zip(lines, causes, strict=True):
        assert line.startswith("nixie: ") and "nixie.toml: " in line and cause in line


def test_a_module_that_fails_is_not_blamed_on_those_who_name_its_tools(check, configure):
    configure('modules = ["no_shop", "no_desk"]\nworkflows.shop.tools = ["charge"]')
    first, second = check()
    assert "'no_shop'" in first and "'no_desk'" in second


def test_a_file_that_is_no_toml_hides_nothing_else(check, configure, settings):
    configure("[tools")
    settings.BROKER_URL = f"redis://{closed_port()}"
    first, second = check()
    assert "not valid TOML" in first and "NIXIE_BROKER_URL" in second


def test_a_workflow_that_could_never_run_is_named(check):
    async def waits(run, order): ...

    def yields(run, order):
        yield

    def needs_more(run, order, shop): ...

    workflow("waits")(waits)
    workflow("yields")(yields)
    workflow("needs_more")(needs_more)
    workflow("is_given_more")(wraps(needs_more)(lambda run, order: needs_more(run, order, "shop")))
    assert [line.split("'")[1] for line in check()] == ["waits", "yields", "needs_more"]


def test_a_hold_is_named_until_each_provider_is_resumed(world, check):
    providers.pause("mail", actor=ANA, reason="maintenance")
    assert check() == []
    for _ in range(2):
        recovery.pause_everything(actor=ANA, reason="restored")
        providers.resume("mail", actor=ANA, reason="compared")
        providers.pause("mail", actor=ANA, reason="maintenance")
        (line,) = check()
        held = line.rpartition(": ")[2].split(", ")
        assert "charge" in held and UNDECLARED in held and "mail" not in held
        for name in held:
            providers.resume(name, actor=ANA, reason="compared")
        assert check() == []


def test_a_sources_broker_must_answer(check, configure, monkeypatch, redis_server):
    configure('[sources.shop]\nkind = "celery"\nbroker_env = "SHOP"\ntasks = ["*"]')
    (line,) = check()
    assert "SHOP, which is not set" in line
    monkeypatch.setenv("SHOP", redis_server.url)
    assert check() == []
    monkeypatch.setenv("SHOP", f"redis://:hunter2@{closed_port()}")
    (line,) = check()
    assert "sources.shop: Cannot connect" in line and "hunter2" not in line


@contextmanager
def connected_by(settings):
    connection.close()
    try:
        with mock.patch.dict(connection.settings_dict, settings):
            yield
    finally:
        connection.close()


def test_pgbouncer_passes_only_in_session_mode(check):
    with reachable_folder() as folder, PgBouncer(folder, connection.settings_dict) as pooler:
        with connected_by(pooler.settings("session")):
            assert check() == []
        with connected_by(pooler.settings("transaction")):
            for _ in range(2):
                (line,) = check()
                assert "transaction mode" in line


def test_a_mistyped_workflow_stops_a_worker_and_a_new_one_does_not(world, check, monkeypatch):
    start_run("r", "support", steps=[{"step_id": "s", "tool": "mail", "payload": {}}])
    monkeypatch.setenv("NIXIE_WORKFLOWS", "support,Suport")
    (line,) = check()
    assert "named 'Suport'. Did you mean 'support'?" in line
    with pytest.raises(ConfigError, match="Did you mean"):
        call_command("worker")
    with mock.patch.object(workflow_names.logger, "warning") as warning:
        workflow_names.check(["support", "billing"])
    warning.assert_called_once()
    assert "'billing'" in str(warning.call_args)


def test_a_new_workflow_with_a_like_name_can_be_declared(check, configure, monkeypatch):
    workflow("orders-eu")(lambda run, order: None)
    monkeypatch.setenv("NIXIE_WORKFLOWS", "orders-us")
    (line,) = check()
    configure(line.partition("add the line ")[2].removesuffix(" to nixie.toml"))
    assert check() == []


def test_a_backup_replaces_an_earlier_one_and_no_other_file(
    db, tmp_path, postgres_programs, monkeypatch
):
    monkeypatch.setenv("NIXIE_PG_BIN", str(postgres_programs))
    file = tmp_path / "nixie.dump"
    file.touch()
    for _ in range(2):
        call_command("backup", file, stdout=StringIO())
    of_another_database = file.read_bytes().replace(b"evidence_", b"shopping_")
    for content in (b"[tools.mail]", of_another_database):
        file.write_bytes(content)
        with pytest.raises(ConfigError, match="not an earlier backup"):
            backups.dump(file)
        assert file.read_bytes() == content


def test_a_restore_without_providers_is_refused_before_the_database_is_touched(tmp_path):
    with pytest.raises(ConfigError, match="no provider to pause"):
        call_command("restore", tmp_path / "nixie.dump")
