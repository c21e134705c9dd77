"""`nixie up` and `nixie demo` as a person runs them, from an empty folder.

NIXIE_UNDER_TEST names an installed command; without it, the checkout's manage.py is used.
"""

import os
import re
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

from dashboard.runtime import web
from evidence.models import StopReason
from tests.database import reachable_folder
from tests.servers import closed_port
from tests.stack import NIXIE, clean_environment
from tests.support import PASSWORD, until

pytestmark = pytest.mark.installed
COMMAND = [os.environ["NIXIE_UNDER_TEST"]] if "NIXIE_UNDER_TEST" in os.environ else NIXIE


class Machine:
    def __init__(self, folder, programs):
        self.folder, self.port = folder, web.free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.env = clean_environment() | {"NIXIE_HOME": f"{folder}/home", "NIXIE_PG_BIN": programs}

    def run(self, *arguments, input=None, **env):
        place = {"cwd": self.folder, "env": self.env | env, "text": True}
        return subprocess.run([*COMMAND, *arguments], input=input, capture_output=True, **place)

    @contextmanager
    def running(self, command):
        """Yields the process and what it has said; ends it with Ctrl-C."""
        log = self.folder / "said.log"
        with open(log, "w") as output:
            process = subprocess.Popen(
                [*COMMAND, command, f"--port={self.port}"],
                cwd=self.folder,
                env=self.env,
                stdout=output,
                stderr=output,
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
        try:
            until(lambda: "Ctrl-C" in log.read_text() or process.poll() is not None, 120)
            yield process, log.read_text()
        finally:
            process.send_signal(signal.SIGINT)
            print(process.wait(60), log.read_text())
        assert process.returncode == 0 and "Traceback" not in log.read_text()
        assert not list(self.folder.rglob("postmaster.pid"))

    @contextmanager
    def signed_in(self, name, password):
        with httpx.Client(base_url=self.url, follow_redirects=True, trust_env=False) as browser:
            browser.get("/")
            form = {"username": name, "password": password}
            form["csrfmiddlewaretoken"] = browser.cookies["csrftoken"]
            assert browser.post("/accounts/login/", data=form).url.path == "/"
            yield browser


@pytest.fixture
def machine(postgres_programs):
    with reachable_folder() as folder:
        yield Machine(Path(folder).resolve(), str(postgres_programs))


def worker_of(process):
    listed = ["pgrep", "-P", str(process.pid), "-f", " worker$"]
    return subprocess.run(listed, capture_output=True, text=True).stdout.strip()


def test_up_runs_everything_restarts_a_part_and_keeps_the_data(machine, web_server):
    tool = f'\ufeff[tools.charge]\r\nkind = "http"\r\nurl = "{web_server.url}"\r\n'
    (machine.folder / "nixie.toml").write_text(tool)
    run = {"run_id": "r", "workflow": "w"}
    run["steps"] = [{"step_id": "s", "tool": "charge", "payload": {}}]
    with machine.running("up") as (process, said):
        assert "nixie user add" in said
        machine.run("user", "add", "ana", "--role", "admin", "--password-stdin", input=PASSWORD)
        token = machine.run("token", "add", "shop", "--role", "agent").stdout.strip()
        api = {"headers": {"Authorization": f"Bearer {token}"}, "trust_env": False}
        os.kill(int(worker_of(process)), signal.SIGKILL)
        assert httpx.post(f"{machine.url}/api/v1/runs", json=run, **api).status_code == 201
        until(lambda: "succeeded" in httpx.get(f"{machine.url}/api/v1/runs/r", **api).text, 60)
    with machine.running("up"), machine.signed_in("ana", PASSWORD) as browser:
        assert "Succeeded" in browser.get("/runs/r/").text
        for asset in re.findall(r'"(/static/[^"]+)"', browser.get("/").text):
            assert browser.get(asset).status_code == 200
        assert browser.get("/demo/").status_code == 404
    assert len(web_server.requests) == 1


def test_the_demo_has_letters_of_every_kind_and_an_outage(machine):
    with (
        machine.running("demo") as (_, said),
        machine.signed_in("demo", re.search(r"password (\S+)", said)[1]) as browser,
    ):

        def letters():
            rows = browser.get("/dead-letters/export.csv").text.splitlines()
            return "\n".join(row for row in rows if "demo-history" not in row)

        until(lambda: all(f'"{reason}"' in letters() for reason in StopReason.values), 90)
        waits = ("sleeps", "waits for the signal", "waits for approval")
        until(lambda: all(wait in browser.get("/runs/?status=waiting").text for wait in waits))
        finish_the_guarded_agents_run(browser)
        switch = {"switch": "outage_on", "csrfmiddlewaretoken": browser.cookies["csrftoken"]}
        browser.post("/demo/switch/", data=switch)
        until(lambda: "mail is down" in letters(), 60)
        assert "<b>0</b> duplicates" in browser.get("/demo/").text
        assert "demo data" in browser.get("/").text


def finish_the_guarded_agents_run(browser):
    def in_doubt():
        inbox = browser.get("/dead-letters/?workflow=extra-seats&reason=unknown_outcome")
        return re.search(r"/dead-letters/\d+/", inbox.text)

    letter = until(in_doubt)[0]
    form = {"outcome": "accepted", "reason": "It is in the ledger"}
    form["csrfmiddlewaretoken"] = browser.cookies["csrftoken"]
    browser.post(f"{letter}resolve/", data=form).raise_for_status()
    until(lambda: "The run went on and succeeded" in browser.get(letter).text, 60)


def test_a_bad_set_up_gets_one_line(machine):
    def refusal(**env):
        ran = machine.run("up", f"--port={machine.port}", **env)
        assert ran.returncode == 1
        (line,) = ran.stderr.splitlines()
        return line

    with web.listen("127.0.0.1", machine.port):
        assert f"Port {machine.port} is in use" in refusal()
    assert "Cannot connect" in refusal(DATABASE_URL=f"postgresql://nixie@{closed_port()}/nixie")
    (machine.folder / "nixie.toml").write_text('[tools.mail]\nkind = "smpt"')
    assert "nixie.toml: tools.mail.kind" in refusal()


def test_an_older_backup_of_the_private_cluster_repeats_no_effect(machine, mail_server):
    tool = f'[tools.mail]\nkind = "smtp"\nurl = "{mail_server.url}"\nsender = "a@example.com"'
    (machine.folder / "nixie.toml").write_text(tool)
    mail = {"to": "ana@example.com", "subject": "Renewed", "body": "Thank you."}
    steps = [{"step_id": "notify", "tool": "mail", "payload": mail}]
    machine.run("shell", "-c", f"import evidence; evidence.start_run('r', 'w', steps={steps})")
    token = machine.run("token", "add", "desk", "--role=operator").stdout.strip()
    assert machine.run("backup", "nixie.dump").returncode == 0
    assert (machine.folder / "nixie.dump").stat().st_mode & 0o077 == 0
    with machine.running("up"):
        until(lambda: mail_server.messages)
    assert "not empty" in machine.run("restore", "nixie.dump").stderr

    machine.env["NIXIE_HOME"] += "-restored"
    assert "since the backup: 1." in machine.run("restore", "nixie.dump").stdout
    assert "held after a restore" in machine.run("check").stderr
    with machine.running("up"):
        headers = {"Authorization": f"Bearer {token}"}
        api = httpx.Client(base_url=f"{machine.url}/api/v1", headers=headers, trust_env=False)
        (letter,) = until(lambda: api.get("/dead-letters").json()["items"])
    assert (letter["reason"], letter["error_code"]) == ("unknown_outcome", "restored")
    assert len(mail_server.messages) == 1
    assert machine.run("audit", "verify").returncode == 0
