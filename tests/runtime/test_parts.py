"""The web server, worker and scheduler as real processes."""

import socket
import threading

import httpx
import pytest
from django.db import connection

from dashboard.models import Rollup
from dashboard.worker import database_broker
from dashboard.worker.app import app
from evidence import start_run
from evidence.models import Step
from tests.support import status_of, step_of, until

AGENT = """
import pathlib, time
from evidence import tool
from pydantic import BaseModel

class Gate(BaseModel):
    file: str

@tool("wait")
def wait(payload: Gate) -> Gate:
    while not pathlib.Path(payload.file).exists():
        time.sleep(0.02)
    return payload
"""


def start(stack, *parts):
    (stack.folder / "gates.py").write_text(AGENT)
    return stack.start('modules = ["gates"]', parts=parts)


def waits_for(*files):
    return [
        {"step_id": f"s{number}", "tool": "wait", "payload": {"file": str(file)}}
        for number, file in enumerate(files)
    ]


def sql(statement):
    with connection.cursor() as cursor:
        cursor.execute(statement)
        return cursor.fetchall() if cursor.description else None


def test_a_run_sent_to_the_api_is_carried_out_and_periodic_jobs_are_done(stack, api):
    start(stack, "web", "worker", "scheduler")
    answer = httpx.post(
        f"{stack.url}/api/v1/runs",
        json={"run_id": "r1", "workflow": "w", "steps": waits_for(stack.folder)},
        headers={"Authorization": f"Bearer {api('agent').token}"},
    )
    assert answer.status_code == 201
    until(lambda: status_of("r1") == "succeeded")
    until(Rollup.objects.exists)
    assert httpx.get(f"{stack.url}/healthz/engine").status_code == 200

    for process in stack.processes:
        process.terminate()
    assert [process.wait(30) for process in stack.processes] == [0, 0, 0]
    assert "Traceback" not in stack.log()
    assert "WARNING" not in stack.log()


def test_sigterm_lets_the_call_in_flight_finish_and_starts_no_other(stack):
    start(stack, "worker")
    gate = stack.folder / "gate"
    start_run("r1", "w", steps=waits_for(gate, gate))
    until(lambda: step_of("r1", "s0").status == "running")

    stack.worker.terminate()
    until(lambda: "shutdown" in stack.log())
    gate.touch()

    assert stack.worker.wait(30) == 0
    assert list(Step.objects.order_by("step_id").values_list("status", "attempts")) == [
        ("accepted", 1),
        ("pending", 0),
    ]


def test_a_busy_port_is_one_line(stack):
    with socket.create_server(("127.0.0.1", stack.port)):
        ended = stack.run("web", "--port", str(stack.port))
    assert ended.returncode == 1
    assert ended.stderr == f"nixie: Port {stack.port} is in use; choose another with --port\n"


def publish():
    with app.connection_for_write() as link, link.SimpleQueue("trial") as queue:
        queue.put("wake")


@pytest.mark.filterwarnings("ignore:list_queues")  # kombu silences it for one thread only
def test_many_may_declare_the_queue_and_publish_at_once(db):
    threads = [threading.Thread(target=publish) for _ in range(12)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sql("SELECT count(*) FROM pgmq.q_trial") == [(12,)]
    sql("SELECT pgmq.drop_queue('trial')")


def test_notices_come_back_after_a_crash_and_stale_messages_go(db):
    publish()
    sql("TRUNCATE pgmq.notify_insert_throttle")  # as a crash does
    sql("UPDATE pgmq.q_trial SET vt = vt - interval '1 hour'")
    sql('LISTEN "pgmq.q_trial.INSERT"')
    publish()
    assert list(connection.connection.notifies(timeout=10, stop_after=1))
    assert sql("SELECT count(*) FROM pgmq.q_trial") == [(1,)]
    sql("UNLISTEN *; SELECT pgmq.drop_queue('trial')")


def test_the_broker_gets_djangos_password_and_tls_options(db, monkeypatch):
    monkeypatch.setitem(connection.settings_dict, "PASSWORD", "two words")
    monkeypatch.setitem(connection.settings_dict, "OPTIONS", {"sslmode": "require"})
    dsn = database_broker.DjangoDatabase(conn_string=None).dsn
    assert "password='two words'" in dsn
    assert "sslmode=require" in dsn
