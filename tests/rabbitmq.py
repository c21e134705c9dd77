"""One real RabbitMQ on loopback for the whole test run, with a virtual host for each test."""

import json
import os
import signal
import subprocess
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import kombu
import pytest

from dashboard.runtime import files
from dashboard.runtime.web import free_port
from evidence.tools.sources.rabbitmq import SOCKET_SETTINGS
from tests.servers import listens, program

DEBIAN = Path("/usr/lib/rabbitmq/bin/rabbitmq-server")  # the one on PATH changes its user
FEW_THREADS = "+S 1:1 +SDcpu 1:1 +sbwt none +sbwtdcpu none +sbwtdio none"
ON_LOOPBACK = "-kernel inet_dist_use_interface {127,0,0,1}"


class VirtualHost:
    """`url` is for AMQP. `api` is an HTTP client for the management API."""

    def __init__(self, broker):
        self.name = uuid.uuid4().hex
        self.port = broker["port"]
        self.url = f"amqp://guest:guest@127.0.0.1:{self.port}/{self.name}"
        self.api = httpx.Client(
            base_url=f"http://127.0.0.1:{broker['api_port']}/api",
            auth=("guest", "guest"),
            timeout=60,
            trust_env=False,
        )

    def __enter__(self):
        self.api.put(f"/vhosts/{self.name}", json={}).raise_for_status()
        return self

    def __exit__(self, *_):
        self.api.close()

    def connect(self):
        options = {"confirm_publish": True, "socket_settings": SOCKET_SETTINGS}
        return kombu.Connection(self.url, transport_options=options)


def start(folder):
    """Its ports and process ids, once it answers."""
    server = DEBIAN if DEBIAN.exists() else program("rabbitmq-server")
    port, api_port, names_port = free_port(), free_port(), free_port()
    (folder / "plugins").write_text("[rabbitmq_management].")
    (folder / "rabbitmq.conf").write_text(
        f"listeners.tcp.1 = 127.0.0.1:{port}\n"
        f"management.tcp.ip = 127.0.0.1\nmanagement.tcp.port = {api_port}\n"
    )
    environment = os.environ | {
        "HOME": str(folder),
        "ERL_EPMD_ADDRESS": "127.0.0.1",
        "ERL_EPMD_PORT": str(names_port),
        "RABBITMQ_CONFIG_FILE": str(folder / "rabbitmq.conf"),
        "RABBITMQ_DIST_PORT": str(free_port()),
        "RABBITMQ_ENABLED_PLUGINS_FILE": str(folder / "plugins"),
        "RABBITMQ_LOG_BASE": str(folder),
        "RABBITMQ_MNESIA_BASE": str(folder / "data"),
        "RABBITMQ_NODENAME": "test@localhost",
        "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": f"{FEW_THREADS} {ON_LOOPBACK}",
    }
    log = folder / "output.log"
    with log.open("w") as output:
        options = {"env": environment, "cwd": folder, "stdout": output, "stderr": output}
        # Erlang would else start its name server itself, and leave it running.
        names = subprocess.Popen([program("epmd")], start_new_session=True, **options)
        broker = subprocess.Popen([server], start_new_session=True, **options)
    while not (listens(port) and listens(api_port)):
        if broker.poll() is not None:
            names.kill()
            pytest.fail(f"RabbitMQ did not start:\n{log.read_text()}")
        time.sleep(0.1)
    return {"port": port, "api_port": api_port, "groups": [broker.pid, names.pid]}


def stop(broker):
    for group in broker["groups"]:
        with suppress(ProcessLookupError):
            os.killpg(group, signal.SIGKILL)


@contextmanager
def shared_broker(folder):
    """The first process to ask starts it, and the last to leave ends it."""
    folder.mkdir(exist_ok=True)
    state = folder / "broker.json"
    users = folder / "users"
    users.mkdir(exist_ok=True)
    with files.locked(folder / "lock"):
        if not state.exists():
            state.write_text(json.dumps(start(folder)))
        broker = json.loads(state.read_text())
        user = users / str(os.getpid())
        user.touch()
    try:
        yield broker
    finally:
        with files.locked(folder / "lock"):
            user.unlink()
            if not any(users.iterdir()):
                stop(broker)
                state.unlink()


@pytest.fixture(scope="session")
def rabbitmq_broker(tmp_path_factory, worker_id):
    of_this_run = tmp_path_factory.getbasetemp()
    if worker_id != "master":
        of_this_run = of_this_run.parent
    with shared_broker(of_this_run / "rabbitmq") as broker:
        yield broker


@pytest.fixture
def rabbitmq(rabbitmq_broker):
    """An empty virtual host. See `VirtualHost`."""
    with VirtualHost(rabbitmq_broker) as host:
        yield host
