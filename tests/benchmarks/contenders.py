"""Nixie and its peers behind one interface, each with a database in the same cluster."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from itertools import count
from urllib.parse import quote

import psycopg
from celery import Celery, chain
from dbos import DBOSClient
from django.db import connection, transaction
from django.db.models.functions import Now

from dashboard.runtime import parts
from evidence import lanes, start_run
from evidence.models import Run, Step
from tests.stack import clean_environment
from tests.support import until

CONFIG = 'modules = ["tests.benchmarks.work.on_nixie"]'


class Contender:
    def signal(self, number):
        for process in self.processes:
            os.killpg(process.pid, number)

    @contextmanager
    def awake(self):
        """Outside this block its workers are stopped, and cost the others nothing."""
        self.signal(signal.SIGCONT)
        yield
        self.signal(signal.SIGSTOP)


class Nixie(Contender):
    def __init__(self, stack, workers, concurrency):
        stack.start(CONFIG, env={"NIXIE_CONCURRENCY": str(concurrency)}, parts=["worker"] * workers)
        self.processes = stack.processes[-workers:]
        self._ids = (f"run-{self.processes[0].pid}-{number}" for number in count())

    def submit(self, runs, steps=3, wait=0):
        with transaction.atomic() if runs > 1 else nullcontext():
            work = {"steps": steps, "wait": wait}
            return [start_run(next(self._ids), "work", work) for _ in range(runs)]

    def submit_waiting(self, kind):
        start_run(kind, "wait", kind)

    def done(self):
        soon = Now() + timedelta(hours=1)
        return not Run.objects.filter(lane="", due_at__lt=soon).exists() and not lanes.occupied()

    def first_call(self, run):
        return until(Step.objects.filter(run=run, position=0, status="accepted").first).result


class Peer(Contender):
    def __init__(self, name, workers, **env):
        with connection.cursor() as cursor:
            cursor.execute(f"CREATE DATABASE {name}")
        host = quote(connection.settings_dict["HOST"], safe="")
        self.url = f"postgresql://nixie@/{name}?host={host}"
        self.database, self.processes = psycopg.connect(self.url, autocommit=True), []
        for _ in range(workers):
            command = [sys.executable, "-m", f"tests.benchmarks.work.on_{name}"]
            given = clean_environment() | {"PEER_URL": self.url, "C_FORCE_ROOT": "1", **env}
            self.processes.append(parts.spawn(command, given, stdout=subprocess.PIPE))
            assert b"ready\n" in self.processes[-1].stdout

    def close(self):
        for process in self.processes:
            parts.kill(process)


class Dbos(Peer):
    def __init__(self):
        super().__init__("dbos", 2)
        self._client = DBOSClient(system_database_url=self.url)

    def submit(self, runs):
        work = {"queue_name": "work", "workflow_name": "work"}
        return [self._client.enqueue(work) for _ in range(runs)]

    def done(self):
        left = "SELECT FROM dbos.workflow_status WHERE status IN ('ENQUEUED', 'PENDING') LIMIT 1"
        return not self.database.execute(left).rowcount

    def first_call(self, handle):
        return handle.get_result(polling_interval_sec=0.1)


class Chains(Peer):
    def __init__(self, broker):
        super().__init__("celery", 1, PEER_BROKER=broker)
        self._app, self._steps = Celery(broker=broker, fixups=[]), 0

    def submit(self, runs):
        self._steps += 3 * runs
        for _ in range(runs):
            chain(*(self._app.signature("step", immutable=True) for _ in range(3))).delay()

    def done(self):
        stored = "SELECT count(*) FROM django_celery_results_taskresult"
        return self.database.execute(stored).fetchone()[0] >= self._steps
