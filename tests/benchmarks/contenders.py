"""Nixie and its peers behind one interface. Those that use PostgreSQL share one cluster."""

import asyncio
import os
import signal
import subprocess
import sys
import uuid
from contextlib import contextmanager
from datetime import timedelta
from urllib.parse import quote

import psycopg
from celery import Celery, chain
from dbos import DBOSClient
from django.db import connection
from django.db.models.functions import Now
from temporalio.client import Client as TemporalClient

from dashboard.runtime import parts
from dashboard.runtime.web import free_port
from evidence import lanes, start_run, submissions
from evidence.models import Attempt, Run, Step
from evidence.requests import RunRequest
from tests.deployment import read_config_again
from tests.servers import listens
from tests.stack import clean_environment
from tests.support import until

CONFIG = 'modules = ["tests.benchmarks.work.on_nixie"]'


def new_id():
    return f"run-{uuid.uuid4().hex}"


def coded_run(steps=3, wait=0):
    return {"run_id": new_id(), "workflow": "work", "input": {"steps": steps, "wait": wait}}


def listed_run():
    steps = [{"step_id": f"s{n}", "tool": "step", "payload": {"wait": 0}} for n in range(3)]
    return {"run_id": new_id(), "workflow": "list", "steps": steps}


class Contender:
    processes = ()

    def signal(self, number):
        for process in self.processes:
            os.killpg(process.pid, number)

    @contextmanager
    def awake(self):
        """Outside this block its workers are stopped, and cost the others nothing."""
        self.signal(signal.SIGCONT)
        yield
        self.signal(signal.SIGSTOP)

    def close(self):
        for process in self.processes:
            parts.kill(process)


class Nixie(Contender):
    def __init__(self, stack, workers, concurrency, make_run=coded_run):
        self._stack = stack
        self._make_run = make_run
        stack.start(CONFIG, env={"NIXIE_CONCURRENCY": str(concurrency)}, parts=["worker"] * workers)
        self.processes = stack.processes[len(stack.processes) - workers :]
        read_config_again()

    def start_cold(self, workers):
        self.close()
        self.processes = [self._stack.add("worker", wait=False) for _ in range(workers)]

    def submit(self, runs, **work):
        requests = [RunRequest(**self._make_run(**work)) for _ in range(runs)]
        return [started.run for started in submissions.submit_all(requests)]

    def submit_waiting(self, kind):
        start_run(kind, "wait", kind)

    def calls_begun(self):
        return Attempt.objects.order_by("pk").values_list("pk", flat=True).last()

    def done(self):
        soon = Now() + timedelta(hours=1)
        return not Run.objects.filter(lane="", due_at__lt=soon).exists() and not lanes.occupied()

    def first_call(self, run):
        return until(Step.objects.filter(run=run, position=0, status="accepted").first).result


class Peer(Contender):
    def start_workers(self, count, **env):
        self.processes = [self._spawn(env) for _ in range(count)]

    def wait_until_ready(self):
        for process in self.processes:
            assert b"ready\n" in process.stdout

    def _spawn(self, env):
        command = [sys.executable, "-m", f"tests.benchmarks.work.on_{self.name}"]
        given = clean_environment() | {"PEER_URL": self.url, "C_FORCE_ROOT": "1", **env}
        return parts.spawn(command, given, stdout=subprocess.PIPE)

    def make_database(self):
        with connection.cursor() as cursor:
            cursor.execute(f"CREATE DATABASE {self.name}")
        host = quote(connection.settings_dict["HOST"], safe="")
        self.url = f"postgresql://nixie@/{self.name}?host={host}"
        self.database = psycopg.connect(self.url, autocommit=True)


class Dbos(Peer):
    name = "dbos"

    def __init__(self, workers=2):
        self.make_database()
        self.start_workers(1)  # which makes the tables
        self.wait_until_ready()
        self.start_cold(workers)
        self.wait_until_ready()
        self._client = DBOSClient(system_database_url=self.url)

    def start_cold(self, workers):
        self.close()
        self.start_workers(workers)

    def submit(self, runs):
        work = {"queue_name": "work", "workflow_name": "work"}
        return [self._client.enqueue(work) for _ in range(runs)]

    def timed_steps(self, count):
        work = {"queue_name": "work", "workflow_name": "timed_steps"}
        return self._client.enqueue(work, count).get_result(polling_interval_sec=0.1)

    def calls_begun(self):
        return self.database.execute("SELECT count(*) FROM dbos.operation_outputs").fetchone()[0]

    def done(self):
        left = "SELECT FROM dbos.workflow_status WHERE status IN ('ENQUEUED', 'PENDING') LIMIT 1"
        return not self.database.execute(left).rowcount

    def first_call(self, handle):
        return handle.get_result(polling_interval_sec=0.1)


class Chains(Peer):
    name = "celery"

    def __init__(self, broker):
        self.make_database()
        self.start_workers(1, PEER_BROKER=broker)
        self.wait_until_ready()
        self._app = Celery(broker=broker, fixups=[])
        self._steps = 0

    def submit(self, runs):
        self._steps += 3 * runs
        for _ in range(runs):
            chain(*(self._app.signature("step", immutable=True) for _ in range(3))).delay()

    def done(self):
        stored = "SELECT count(*) FROM django_celery_results_taskresult"
        return self.database.execute(stored).fetchone()[0] >= self._steps


class Temporal(Peer):
    """Its development server, which keeps each workflow's history in a SQLite file."""

    name = "temporal"

    def __init__(self, folder):
        port = free_port()
        self.url = f"127.0.0.1:{port}"
        command = ["temporal", "server", "start-dev", "--headless", "--log-level=never"]
        command += ["--ip=127.0.0.1", f"--port={port}", f"--db-filename={folder}/temporal.db"]
        self._server = parts.spawn(command, clean_environment(), stdout=subprocess.DEVNULL)
        until(lambda: listens(port), 60)
        self._run = asyncio.Runner().run
        self._client = self._run(TemporalClient.connect(self.url))
        self._unfinished = []

    def submit(self, runs):
        for _ in range(runs):
            starting = self._client.start_workflow("work", id=new_id(), task_queue="work")
            self._unfinished.append(self._run(starting))

    @contextmanager
    def awake(self):
        """A stopped worker's polls would take tasks, which then time out. So each is a new one."""
        self.start_workers(2)
        self.wait_until_ready()
        yield
        super().close()

    def done(self):
        while self._unfinished:
            self._run(self._unfinished.pop().result())
        return True

    def close(self):
        super().close()
        parts.kill(self._server)
