"""The Celery hook in a real worker, against a stand-in for Nixie."""

import json
import os
import subprocess
import sys
from pathlib import Path

import nixie_client
import pytest


@pytest.fixture
def start_worker(nixie, tmp_path):
    workers = []
    env = {
        "PATH": os.environ["PATH"],
        "PYTHONPATH": str(Path(nixie_client.__file__).parents[1]),
        "NIXIE_URL": nixie.url,
        "NIXIE_TOKEN": "token",
        "NIXIE_SPOOL": str(tmp_path / "spool"),
    }

    def start(*tasks):
        command = [sys.executable, Path(__file__).with_name("worker.py"), json.dumps(tasks)]
        workers.append(subprocess.Popen(command, env=env))

    yield start
    for worker in workers:
        worker.kill()
        worker.wait()


def renew(task_id, *, charge=(None, None), mail=(None, None), **options):
    return {"name": "renew", "task_id": task_id, "args": [charge, mail], **options}


def test_a_report_tells_what_was_done_and_what_is_in_doubt(nixie, start_worker):
    tasks = [
        renew("refused", mail=["refused", "refused"]),
        renew("lost", mail=["refused", "lost"]),
        renew("lost, then refused", mail=["lost", "refused"]),
        renew("charged once", charge=[None, "lost"], mail=["refused", "refused"]),
        renew("nothing done", charge=["refused", "refused"]),
        {"name": "plain", "task_id": "no steps"},
    ]
    start_worker(*tasks)
    steps = {}
    for _ in tasks:
        _, record = nixie.next_request()
        trace = record["executionTrace"]
        steps[record["taskId"]] = (trace["completedSteps"], trace["unknownSteps"])
    assert steps == {
        "refused": (["charge"], []),
        "lost": (["charge"], ["mail"]),
        "lost, then refused": (["charge"], ["mail"]),
        "charged once": (["charge"], []),
        "nothing done": ([], []),
        "no steps": (None, []),
    }


def test_a_replay_skips_what_was_done_and_reports_its_success(nixie, start_worker):
    header = json.dumps({"key": "1-abc", "done": ["charge"]})
    start_worker(renew("t", charge=["lost", "lost"], headers={"nixie": header}))
    assert nixie.next_request() == ("/api/v1/replays/1-abc/succeeded", None)
