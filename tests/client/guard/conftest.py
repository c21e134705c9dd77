"""One real web server and worker for all of these tests, which each have a run of their own."""

import subprocess
import sys
import threading
import uuid
from contextlib import contextmanager

import pytest
from django.db.models.functions import Now
from nixie_client import Client, effects

from dashboard.access import accounts
from dashboard.models import Token
from deadletters import divergences, stopped_runs
from evidence.models import DivergenceVerdict, Run, Step
from tests.client.guard import shop
from tests.client.guard.wire import Wire
from tests.conftest import empty_database
from tests.docs.blocks import ROOT
from tests.servers import WebServer
from tests.stack import Stack, clean_environment
from tests.support import ANA, act, letter_of, plan_of, until

LEASE = 4
SECRET = "whsec_c2VjcmV0c2VjcmV0c2VjcmV0"
CONFIG = f"""
[engine]
agent_lease = {LEASE}

[tools.post]
kind = "http"
url = "URL"

[tools.post_if_approved]
kind = "http"
url = "URL"
approve = true

[sources.helpdesk]
kind = "webhook"
url = "URL/wake"
secret_env = "HELPDESK_SECRET"
wakes = ["woken"]
"""


@pytest.fixture(scope="package")
def provider():
    with WebServer() as server:
        yield server


@pytest.fixture(scope="package")
def stack(django_db_setup, django_db_blocker, tmp_path_factory, provider):
    with django_db_blocker.unblock():
        with Stack(tmp_path_factory.mktemp("guard")) as stack:
            token = Token(name="shop", role="agent")
            stack.token = accounts.add_token(actor=accounts.COMMAND_LINE, token=token)
            stack.config = CONFIG.replace("URL", provider.url)
            yield stack.start(
                stack.config, env={"HELPDESK_SECRET": SECRET}, parts=["web", "worker"]
            )
        empty_database()


@pytest.fixture
def db(stack):
    """The stack's database, which is emptied only after the last of these tests."""


@pytest.fixture(autouse=True)
def _surroundings(db, stack, configure, tmp_path, monkeypatch):
    configure(stack.config)
    monkeypatch.setenv("NIXIE_URL", stack.url)
    monkeypatch.setenv("NIXIE_TOKEN", stack.token)
    monkeypatch.setenv("NIXIE_SPOOL", str(tmp_path / "spool"))
    monkeypatch.setenv("LEDGER", str(tmp_path / "ledger"))
    (tmp_path / "ledger").touch()
    declared = dict(effects.declared_effects)
    for function in (shop.charge, shop.refund, shop.mail):  # other modules use these names too
        effects.declared_effects[function.__name__] = function.nixie_effect
    yield
    effects.declared_effects.update(declared)
    Run.objects.update(wanted_since=None)  # or the next test's `serve` would take them up
    Step.objects.update(look_up_wanted=False)


@pytest.fixture
def run_id():
    return f"ticket-{uuid.uuid4().hex[:8]}"


@pytest.fixture
def nixie():
    with Client() as client:
        yield client


@pytest.fixture
def wire(stack):
    with Wire(stack.port) as wire:
        yield wire


@pytest.fixture
def wired(wire):
    """A client whose requests go over the wire."""
    with Client(wire.url, tries=1) as client:
        yield client


@pytest.fixture
def spooled(tmp_path):
    return lambda: list((tmp_path / "spool").glob("*/*.json"))


@pytest.fixture
def agent(stack, tmp_path):
    """`agent(*arguments, **variables)` starts shop.py, or another `script`."""
    processes = []

    def start(*arguments, script=shop.__file__, **variables):
        env = clean_environment() | {
            "NIXIE_URL": stack.url,
            "NIXIE_TOKEN": stack.token,
            "NIXIE_SPOOL": str(tmp_path / "spool"),
            "PYTHONPATH": str(ROOT / "client"),
        }
        command = [sys.executable, script, *arguments]
        processes.append(subprocess.Popen(command, env=env | variables, cwd=tmp_path))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.wait()


@contextmanager
def serving(nixie, workflows, **options):
    stop = threading.Event()
    thread = threading.Thread(target=nixie.serve, args=[workflows], kwargs=options | {"stop": stop})
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def lapse(run_id):
    """Spare the wait for a dead agent's lease, and wait for the worker to notice."""
    held = Run.objects.filter(run_id=run_id, held_until__isnull=False)
    held.update(held_until=Now())
    until(lambda: not held.exists())


def open_letter(run_id):
    until(lambda: Run.objects.get(run_id=run_id).status == "dead")
    return letter_of(run_id)


def steps_of(run_id):
    current = Step.objects.current().filter(run__run_id=run_id).order_by("position")
    return list(current.values_list("tool", "status"))


def interrupted(nixie, run_id, workflow="support", input=shop.TICKET):
    """Leave a run that waits for an agent."""
    with pytest.raises(SystemExit), nixie.guard(run_id, workflow, input=input):
        raise SystemExit


def failed_after(nixie, run_id, work):
    with pytest.raises(RuntimeError), nixie.guard(run_id, "support"):
        work()
        raise RuntimeError("out of stock")


def compensate(run_id):
    act("compensate", run_id, plan_hash=plan_of(run_id, "compensate").hash)
    until(lambda: Run.objects.get(run_id=run_id).wanted_since)


def decide(run_id, verdict):
    """Say whether the call that diverged is the `same` or `new`."""
    with stopped_runs.locked(letter_of(run_id).pk) as stopped:
        divergences.settle(stopped, actor=ANA, reason="read", verdict=DivergenceVerdict(verdict))
