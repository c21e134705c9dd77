import signal
from collections import Counter
from datetime import timedelta

import pytest
import time_machine
from django.apps import apps
from django.db import connection, transaction
from django.test import Client
from django.utils import timezone

from dashboard.access import accounts
from dashboard.models import Token, User
from dashboard.runtime import memory
from deadletters.tallies import Tally
from evidence import catalog, leftovers, masking
from evidence.config import config
from tests.servers import MailServer, RedisServer, WebServer, program
from tests.support import PASSWORD, Api
from tests.world import World

pytest_plugins = ["tests.database", "tests.rabbitmq"]

# A shell's background job ignores Ctrl-C, and so would the processes to which tests send it.
signal.signal(signal.SIGINT, signal.default_int_handler)

# A test with one of these takes seconds; those with the first take the longest.
SLOW_FIXTURES = ["machine", "campaign", "chromium", "stack", "postgres_programs"]


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Slow tests go first, so that no worker is left with one at the end."""

    def rank(item):
        for place, fixture in enumerate(SLOW_FIXTURES):
            if fixture in item.fixturenames:
                return place
        return len(SLOW_FIXTURES)

    items.sort(key=rank)


def pytest_terminal_summary(terminalreporter):
    """One line for each reason to skip. That of a missing program says how to get it."""
    skipped = terminalreporter.stats.get("skipped", [])
    reasons = Counter(report.longrepr[2].removeprefix("Skipped: ") for report in skipped)
    if reasons:
        terminalreporter.section("what was skipped")
    for reason, count in reasons.most_common():
        terminalreporter.line(f"{count} skipped: {reason}")


def pytest_collection_finish():
    memory.collect_less()


@pytest.fixture
def db(django_db_setup, django_db_blocker):
    """A database with real commits, since the engine's threads must see them."""
    with django_db_blocker.unblock():
        yield
        empty_database()


def empty_database():
    kept = {"auth", "contenttypes"}
    models = [*apps.get_models(), Tally]
    tables = [m._meta.db_table for m in models if m._meta.app_label not in kept]
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute("SET LOCAL session_replication_role = replica")  # no triggers
        cursor.execute(";".join(f"DELETE FROM {table}" for table in tables))


@pytest.fixture(autouse=True)
def configure(tmp_path, monkeypatch):
    """`configure(text)` makes that the nixie.toml. Tools and workflows last for one test."""
    monkeypatch.setattr(catalog, "python_tools", {})
    monkeypatch.setattr(catalog, "python_workflows", {})
    monkeypatch.setattr(catalog, "versioned_workflows", {})
    monkeypatch.setattr(catalog, "workflow_runbooks", {})
    monkeypatch.setenv("NIXIE_CONFIG", str(tmp_path / "nixie.toml"))

    def write(text=""):
        (tmp_path / "nixie.toml").write_text(text)
        for cached in (config, catalog.catalog, masking.configured_secrets):
            cached.cache_clear()

    write()
    return write


@pytest.fixture(autouse=True)
def no_leftovers(monkeypatch):
    """A thread that one test leaves behind takes no slot from the next."""
    monkeypatch.setattr(leftovers, "_all", set())


@pytest.fixture
def world(db, configure):
    """Python tools that keep a ledger and fail on request."""
    return World(configure)


@pytest.fixture
def account(db):
    def get(name="ana", role="operator"):
        return User.objects.filter(username=name).first() or accounts.add_user(
            actor=accounts.COMMAND_LINE, name=name, role=role, password=PASSWORD
        )

    return get


@pytest.fixture
def signed_in(account):
    def client(name="ana", role="operator"):
        browser = Client()
        browser.force_login(account(name, role), "django.contrib.auth.backends.ModelBackend")
        return browser

    return client


@pytest.fixture
def api(account):
    """`api(role, user)` is a client for /api/v1 with a new token."""

    def client(role="operator", user=None):
        token = Token(name=f"t{Token.objects.count()}", role=role, user=user and account(user))
        return Api(accounts.add_token(actor=accounts.COMMAND_LINE, token=token))

    return client


@pytest.fixture
def clock():
    """`clock(minutes=5)` moves this process's time on. The database keeps its own."""
    with time_machine.travel(timezone.now()) as traveller:
        yield lambda **by: traveller.shift(timedelta(**by))


@pytest.fixture
def mail_server():
    with MailServer() as server:
        yield server


@pytest.fixture
def web_server():
    with WebServer() as server:
        yield server


@pytest.fixture
def redis_server():
    program("redis-server")
    with RedisServer() as server:
        yield server
