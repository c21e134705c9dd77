"""Real workers that are slow, killed, or told the same thing twice."""

import time

from dashboard.worker.app import wake
from deadletters.models import Letter
from evidence import start_run
from evidence.models import Run
from tests.servers import HANG, Reply
from tests.support import letter_of, status_of, step_of, until


def charge(configure, web_server, settings=""):
    tool = f'[tools.charge]\nkind = "http"\nurl = "{web_server.url}"\n{settings}'
    configure(f"[engine]\nlease = 2\n{tool}")
    return lambda run_id: start_run(
        run_id, "shop", steps=[{"step_id": "charge", "tool": "charge", "payload": {}}]
    )


def test_a_call_that_outlasts_the_lease_is_made_once(stack, configure, web_server):
    start = charge(configure, web_server)
    stack.start(parts=["worker", "worker"])
    web_server.script(lambda _: time.sleep(5) or Reply(200, {"id": "ch_1"}))
    start("r")
    until(lambda: status_of("r") != "running")
    assert (status_of("r"), len(web_server.requests)) == ("succeeded", 1)


def test_a_worker_killed_mid_step_leaves_one_letter_and_a_doubt(stack, configure, web_server):
    start = charge(configure, web_server)
    stack.start(parts=["worker"])
    web_server.script(HANG)
    start("r")
    until(lambda: web_server.requests)
    stack.kill(stack.worker)
    stack.add("worker")
    assert until(lambda: letter_of("r")).reason == "unknown_outcome"
    assert (step_of("r", "charge").status, Letter.objects.count()) == ("unknown", 1)
    assert len(web_server.requests) == 1


def test_a_message_delivered_again_during_a_backoff_sends_nothing(stack, configure, web_server):
    start = charge(configure, web_server, "backoff = 3600")
    stack.start(parts=["worker"])
    web_server.script(Reply(429))
    start("waits")
    until(lambda: Run.objects.filter(steps__status="retryable", lease=None).exists())
    start("goes")
    for _ in range(5):
        wake.delay()
    until(lambda: status_of("goes") == "succeeded")
    assert [request.key for request in web_server.requests] == ["waits:charge", "goes:charge"]
