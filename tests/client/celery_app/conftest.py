import os
import signal
import subprocess
import sys
from contextlib import suppress
from unittest.mock import Mock

import pytest
from celery import Celery

from tests.docs.blocks import ROOT, blocks
from tests.stack import clean_environment
from tests.support import until

SOURCE = blocks("docs/guides/existing-systems/celery.md", "toml")[1]


class Shop:
    """The app's workers, and a producer. Each machine has a spool of its own."""

    def __init__(self, folder, broker, backend, env):
        self.folder = folder
        self.app = Celery(broker=broker, backend=backend, set_as_current=False, fixups=[])
        self.app.conf.task_default_queue = "orders"
        if backend:  # else each result unsubscribes when it is collected, after Redis is gone
            self.app.backend.result_consumer = Mock()
        self.workers = []
        self._env = clean_environment() | env
        self._env |= {
            "SHOP_BROKER": broker,
            "SHOP_BACKEND": backend or "",
            "SHOP_FOLDER": str(folder),
            "PYTHONPATH": f"{ROOT}:{ROOT / 'client'}",
            "C_FORCE_ROOT": "1",
        }
        (folder / "ledger").touch()

    def start(self, pool="prefork", *, machine="a", size=2, **env):
        options = f"-A tests.client.celery_app.shop worker -P {pool} -c {size}"
        options += " --without-mingle --without-gossip --without-heartbeat"
        env |= {"NIXIE_SPOOL": str(self.folder / machine)}
        command = [sys.executable, "-m", "celery", *options.split()]
        self.workers.append(subprocess.Popen(command, env=self._env | env, start_new_session=True))

    def kill(self):
        """Every worker, with its children."""
        while self.workers:
            worker = self.workers.pop()
            with suppress(ProcessLookupError):
                os.killpg(worker.pid, signal.SIGKILL)
            worker.wait()

    def send(self, name, trouble=None, task="renew", *, order=None, **options):
        order = {"id": name, "trouble": trouble} | (order or {})
        self.app.send_task(f"shop.{task}", [order], task_id=name, **options)

    def mend(self):
        (self.folder / "mended").touch()

    @property
    def ledger(self):
        return sorted((self.folder / "ledger").read_text().splitlines())

    def wait_for(self, *lines):
        until(lambda: set(lines) <= set(self.ledger), seconds=90)

    def waiting(self, pattern="*", machine="a"):
        """The files in a spool."""
        return list((self.folder / machine).glob(f"*/{pattern}"))


@pytest.fixture
def open_shop(api, configure, tmp_path, monkeypatch, stack):
    """Nixie is down until `stack.start(parts=["web"])`."""
    shops = []

    def open_shop(broker, backend=None):
        monkeypatch.setenv("SHOP_BROKER", broker)
        stack.env["SHOP_BROKER"] = broker
        configure(f"[engine]\nagent_lease = 2\n{SOURCE}")
        env = {"NIXIE_URL": stack.url, "NIXIE_TOKEN": api("agent").token}
        shops.append(Shop(tmp_path, broker, backend, env))
        return shops[-1]

    yield open_shop
    for shop in shops:
        shop.kill()
        shop.app.close()
