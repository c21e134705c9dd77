"""Several processes of each part, on brokers and a database that are not Nixie's own."""

import json
import os
from pathlib import Path
from urllib.parse import quote

import httpx
import psycopg
import trustme

from dashboard.models import Rollup
from dashboard.runtime import web
from dashboard.runtime.cluster import Cluster
from evidence import start_run
from evidence.models import Run
from tests.database import reachable_folder
from tests.servers import closed_port
from tests.stack import Stack
from tests.support import status_of, step_of, until

PASSWORD = """two words 'and' "quotes" @\\/#%"""


def tools(server, *names):
    return "".join(
        f'[tools.{name}]\nkind = "http"\nurl = "{server.url}/{name}"\n' for name in names
    )


def steps(*names):
    return [{"step_id": name, "tool": name, "payload": {}} for name in names]


def keys(server):
    return sorted(request.headers["Idempotency-Key"] for request in server.requests)


class OverTls(Cluster):
    """Also on a loopback port, where it takes only TLS with a password."""

    def prepare(self):
        self.port, authority = web.free_port(), trustme.CA()
        authority.cert_pem.write_to_path(self.home / "ca.pem")
        with self.in_use(), self.admin() as database:
            name = psycopg.sql.SQL("CREATE USER app PASSWORD {}").format(PASSWORD)
            database.execute(name)
            database.execute("CREATE DATABASE app OWNER app")
        pem = self.data / "server.pem"
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
        pem.chmod(0o600)
        os.chown(pem, self.data.stat().st_uid, -1)
        rules = "local all nixie trust\nhostssl app app 127.0.0.1/32 scram-sha-256\n"
        (self.data / "pg_hba.conf").write_text(rules)
        tls = f"sslmode=verify-full&sslrootcert={self.home}/ca.pem"
        return f"postgresql://app:{quote(PASSWORD, safe='')}@127.0.0.1:{self.port}/app?{tls}"

    def admin(self):
        return psycopg.connect(host=str(self.sockets), user="nixie", autocommit=True)

    def _spawn(self, *command, **options):
        if (self.data / "server.pem").exists():
            tls = ["-l", "--ssl_cert_file=server.pem", "--ssl_key_file=server.pem"]
            command = (*command, *tls, "-h", "127.0.0.1", "-p", str(self.port))
        return super()._spawn(*command, **options)

    def _ping(self):
        if (self.data / "server.pem").exists():
            return psycopg.pq.PGconn.ping(f"host=127.0.0.1 port={self.port}".encode())
        return super()._ping()


def test_pgmq_over_tls_with_an_odd_password_outlasts_a_restart(
    tmp_path, web_server, postgres_programs, monkeypatch
):
    monkeypatch.setenv("NIXIE_PG_BIN", str(postgres_programs))
    with reachable_folder() as folder:
        cluster = OverTls(Path(folder).resolve())
        url = cluster.prepare()

        def measured():
            """Only a message from a scheduler, through the broker, makes a worker measure."""
            with psycopg.connect(url) as database:
                return database.execute("DELETE FROM dashboard_rollup").rowcount

        with cluster.in_use(), Stack(tmp_path, url) as stack:
            assert stack.run("migrate").returncode == 0
            token = stack.run("token", "add", "shop", "--role=agent").stdout.strip()
            stack.start(tools(web_server, "charge"), parts=["web", *["worker", "scheduler"] * 2])
            headers = {"Authorization": f"Bearer {token}"}

            def carried_out(run_id):
                run = {"run_id": run_id, "workflow": "w", "steps": steps("charge")}
                answer = httpx.post(f"{stack.url}/api/v1/runs", json=run, headers=headers)
                return answer.json().get("status") == "succeeded"

            until(lambda: carried_out("before"))
            cluster._stop()
            cluster.ensure_running()
            measured()
            until(lambda: carried_out("after"))
            until(measured, 60)
            assert keys(web_server) == ["after:charge", "before:charge"]
            assert stack.run("backup", tmp_path / "dump").returncode == 0
            assert all(process.poll() is None for process in stack.processes)
            assert "two words" not in stack.log()


def test_redis_may_be_away_and_come_back(stack, web_server, redis_server, configure):
    configure(tools(web_server, "charge", "mail"))
    parts = ["web", *["worker", "scheduler"] * 2]
    stack.start(env={"NIXIE_BROKER_URL": redis_server.url}, parts=parts)

    def carry_out(prefix):
        for number in range(10):
            start_run(f"{prefix}{number}", "w", steps=steps("charge", "mail"))
        until(lambda: not Run.objects.exclude(status="succeeded").exists())

    carry_out("before")
    redis_server.__exit__()
    carry_out("meanwhile")
    Rollup.objects.all().delete()
    redis_server.__enter__()
    carry_out("after")
    until(Rollup.objects.exists, 60)  # a periodic job has come through the broker
    assert len(keys(web_server)) == len(set(keys(web_server))) == 60
    assert all(process.poll() is None for process in stack.processes)


def test_workers_keep_to_their_tools_and_workflows_and_log_ids(stack, web_server, configure):
    configure(tools(web_server, "charge", "mail"))
    start_run("other", "other", steps=steps("charge"))
    start_run("r", "shop", steps=steps("charge", "mail"))
    stack.add("worker", "--tools=charge", "--workflows=shop", env={"NIXIE_LOG_LEVEL": "INFO"})
    until(Run.objects.exclude(lane="").exists)
    assert keys(web_server) == ["r:charge"]
    assert step_of("r", "mail").attempts == 0

    stack.add("worker", "--tools=mail", "--workflows=shop")
    until(lambda: status_of("r") == "succeeded")
    assert keys(web_server) == ["r:charge", "r:mail"]
    lines = [json.loads(line) for line in stack.log().splitlines()]
    assert ("r", "charge") in [(line.get("run_id"), line.get("step_id")) for line in lines]


def test_check_names_each_problem(stack):
    stack.env |= {"NIXIE_BROKER_URL": f"redis://:hunter2@{closed_port()}", "NIXIE_TOOLS": "mial"}
    ended = stack.run("check")
    assert ended.returncode == 1
    assert "no tool named 'mial'" in ended.stderr
    assert "Cannot connect to NIXIE_BROKER_URL" in ended.stderr and "hunter2" not in ended.stderr
    stack.env["NIXIE_URL"] = "nixie.example.com"
    assert stack.run("check").stderr.startswith("nixie: NIXIE_URL must start with")


def test_behind_a_tls_proxy(stack):
    stack.start(env={"NIXIE_URL": "https://nixie.example.com"}, parts=["web"])
    del stack.env["DATABASE_URL"]  # the tests' own may run without fsync
    ended = stack.run("check", "--deploy", "--fail-level=WARNING")
    assert (ended.returncode, ended.stderr) == (0, "")

    login, host = f"{stack.url}/accounts/login/", {"Host": "nixie.example.com"}
    assert httpx.get(login, headers=host).headers["Location"].startswith("https://nixie.example")
    proxied = httpx.get(login, headers=host | {"X-Forwarded-Proto": "https"})
    assert "Secure" in proxied.headers["Set-Cookie"]
    assert "Strict-Transport-Security" in proxied.headers
