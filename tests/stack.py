"""Real `nixie web`, `worker` and `scheduler` processes, for tests and fault campaigns.

    def test_something(stack):
        stack.start(config='modules = ["shop"]', modules=folder_of_shop_py, env={"TOKEN": "x"})
        httpx.get(f"{stack.url}/healthz")
        stack.worker.send_signal(signal.SIGSTOP)  # .web, .worker and .scheduler are Popen
        stack.kill(stack.worker)
        stack.add("worker", "--concurrency", "4")  # another; it is now stack.worker

The processes use the database of this process's Django connection, unless `database_url` names
another. Without `config` they read the nixie.toml in the stack's folder, which for the `stack`
fixture is the one that the `configure` fixture writes. Outside pytest, use
`with Stack(folder) as stack`.
"""

import os
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import quote, urlencode

import httpx
import psycopg
from django.db import connection

from dashboard.runtime import parts, web

NIXIE = [sys.executable, str(Path(__file__).parent.parent / "manage.py")]
SECONDS_TO_START = 60


def current_database_url(name=None):
    """Of the database that Django is connected to, or of another on its server."""
    found = connection.settings_dict
    user = ":".join(quote(found[key], safe="") for key in ("USER", "PASSWORD"))
    place = f"{quote(found['HOST'], safe='')}:{found['PORT'] or 5432}"
    options = urlencode(found["OPTIONS"], quote_via=quote)
    return f"postgresql://{user}@{place}/{quote(name or found['NAME'])}?{options}"


def clean_environment():
    """This process's, without anything that would point Nixie somewhere."""
    ours = ("NIXIE_", "DATABASE_URL", "DJANGO_SETTINGS_MODULE")
    return {name: value for name, value in os.environ.items() if not name.startswith(ours)}


class Stack:
    def __init__(self, folder, database_url=None, quiet=False, settings="tests.hurried"):
        self.quiet = quiet
        self.folder = Path(folder)
        self.port = web.free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.processes = []  # every one that was started, in order
        self.web = self.worker = self.scheduler = None  # the newest of each
        self.env = clean_environment() | {
            "DATABASE_URL": database_url or current_database_url(),
            "DJANGO_SETTINGS_MODULE": settings,
            "NIXIE_HOME": str(self.folder / "home"),
            "NIXIE_CONFIG": str(self.folder / "nixie.toml"),
        }
        (self.folder / "nixie.toml").touch()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self, config=None, *, env=None, modules=None, parts=("web", "worker", "scheduler")):
        """Start these parts side by side, and return once all are ready."""
        if config is not None:
            (self.folder / "nixie.toml").write_text(config)
        self.env |= env or {}
        if modules:
            self.env["PYTHONPATH"] = str(modules)
        for process in [self.add(part, wait=False) for part in parts]:
            self.wait_for(process)
        return self

    def add(self, part, *arguments, env=None, wait=True):
        """Start one more process, and return it."""
        command = [*NIXIE, part, *arguments, *([f"--port={self.port}"] if part == "web" else [])]
        with open(self.folder / "stack.log", "ab") as log:
            process = parts.spawn(command, self.env | (env or {}), stdout=log, stderr=log)
        self.processes.append(process)
        setattr(self, part, process)
        if wait:
            self.wait_for(process)
        return process

    def wait_for(self, process):
        give_up = time.monotonic() + SECONDS_TO_START
        while not self._is_ready(process):
            starting = process.poll() is None and time.monotonic() < give_up
            assert starting, f"{process.args} did not start:\n{self.log()}"
            time.sleep(0.1)

    def run(self, *arguments, input=None):
        """Run a command to its end, such as `run("token", "add", "a", "--role", "agent")`."""
        command = [*NIXIE, *arguments]
        return subprocess.run(command, env=self.env, input=input, capture_output=True, text=True)

    def log(self):
        """All that the processes have printed."""
        return (self.folder / "stack.log").read_text(errors="replace")

    def kill(self, process):
        """SIGKILL, for the process and its forks."""
        parts.kill(process)

    def stop(self):
        for process in self.processes:
            if process.returncode is None:
                parts.kill(process)
            process.stdin.close()
        if self.processes and not self.quiet:
            print(self.log())  # pytest shows this if the test failed

    def _is_ready(self, process):
        part = process.args[len(NIXIE)]
        try:
            if part == "web":
                # Loading certificates for each try would take the processor from the server.
                return httpx.get(f"{self.url}/healthz", trust_env=False, verify=False).is_success
            with psycopg.connect(self.env["DATABASE_URL"]) as database:
                pulse = "SELECT FROM evidence_heartbeat WHERE name LIKE %s"
                return database.execute(pulse, [f"{part} % {process.pid}"]).rowcount > 0
        except (httpx.TransportError, psycopg.OperationalError):
            return False
