"""Helpers for tests that run the engine in their own process."""

import json
import re
import time
from contextlib import contextmanager
from unittest.mock import patch

from django.db import connection, connections
from django.db.models.functions import Now
from django.test import Client

from deadletters import doubts, stopped_runs, wording
from deadletters.batches import single
from deadletters.batches.totals import Totals
from deadletters.filters import LetterFilter
from deadletters.plans import Options
from evidence.access import Actor
from evidence.engine.kinds import carry
from evidence.engine.worker import Worker
from evidence.guard import watch
from evidence.models import Run, Step

PASSWORD = "correct horse battery"
ANA = Actor("ana", "operator", "page", 1)
BEN = Actor("ben", "operator", "page", 2)


@contextmanager
def kept_connection():
    """The engine hands its connection back after each write. With no pool, that would end it."""
    close = connection.close

    def close_if_broken():
        if connection.connection is None or connection.connection.closed or connection.pool:
            close()

    with patch.object(connections["default"], "close", close_if_broken):
        yield


@kept_connection()
def drain(*, skip_backoff=True):
    """Carry every due run as far as it goes. Backoffs are skipped unless asked otherwise."""
    worker = Worker(8)
    while True:
        watch.sweep()
        if skip_backoff:
            backing_off = Step.objects.filter(status="retryable", declared=None)
            waiting = Run.objects.filter(steps__in=backing_off, lease=None, lane="")
            waiting.exclude(due_at=None).update(due_at=Now())
        executors = worker.claim("", 100)
        if not executors:
            return
        for executor in executors:
            carry(executor)


def until(condition, seconds=30):
    """Wait for something that another thread or process does, and return it."""
    started = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - started
        assert waited < seconds, "it never happened"
        time.sleep(min(0.03 + waited / 10, 0.5))  # asking often would slow down what is awaited
    return value


def text(response):
    """A page's words, without its markup."""
    return " ".join(re.sub(r"<[^>]+>", " ", response.text).split())


def status_of(run_id):
    return Run.objects.get(run_id=run_id).status


def step_of(run_id, step_id):
    return Step.objects.get(run__run_id=run_id, step_id=step_id, superseded=False)


def letter_of(run_id):
    """The run's newest letter, if it has one."""
    return LetterFilter.select({"run_id": run_id}).order_by("pk").last()


def plan_of(run_id, action="replay", **options):
    return stopped_runs.get(letter_of(run_id).pk).plan(action, Options(**options))


def blocked(run_id, action="replay"):
    """Why the action is not allowed, in words."""
    return wording.sentence(plan_of(run_id, action).blocker)


def held(batch):
    """How many letters a batch holds back, by the words for why."""
    return Totals.from_json(batch.totals).held_in_words


def act(action, run_id, *, actor=ANA, reason="checked", plan_hash=None, **options):
    letter = letter_of(run_id).pk
    return single.act(
        action, letter, actor=actor, reason=reason, plan_hash=plan_hash, options=Options(**options)
    )


def resolve(run_id, outcome, *, actor=ANA, reason="checked", **verdict):
    with stopped_runs.locked(letter_of(run_id).pk) as case:
        doubts.resolve(case, actor=actor, reason=reason, outcome=outcome, **verdict)


class Api:
    def __init__(self, token):
        self.token = token
        self.client = Client(headers={"Authorization": f"Bearer {token}"})

    def get(self, path, **query):
        return self.client.get(f"/api/v1{path}", query or None)

    def post(self, path, body=None, **fields):
        text = body if isinstance(body, str | bytes) else json.dumps(body or fields)
        return self.client.post(f"/api/v1{path}", text, content_type="application/json")
