"""An app with no process that waits is woken through its source."""

import os
import subprocess
import sys
from datetime import timedelta
from decimal import Decimal

import pytest
from django.db.models import F
from nixie_client import Stopped, effect
from standardwebhooks import Webhook

from dashboard.worker import jobs
from evidence import lanes
from evidence.catalog import catalog
from evidence.errors import ConfigError
from evidence.guard import waking
from evidence.models import Provider, Run, Step
from evidence.reconciliation import lookups
from tests.client.guard.conftest import SECRET, compensate, failed_after, interrupted, steps_of
from tests.client.guard.shop import charge, ledger, support
from tests.docs.blocks import ROOT, blocks
from tests.servers import Reply
from tests.support import act, status_of, until

WEBHOOK, CELERY = blocks("docs/guides/agents/guard-resuming.md", "toml")


@pytest.fixture
def helpdesk(web_server, configure, nixie, monkeypatch):
    def answer(request):
        message = Webhook(SECRET).verify(request.body, dict(request.headers))
        assert message["type"] == "wake"
        nixie.resume(message["run_id"], {message["workflow"]: support})
        return Reply(204)

    monkeypatch.setenv("HELPDESK_SECRET", SECRET)
    text = WEBHOOK.replace("https://helpdesk.example.com", web_server.url)
    configure(text.replace('["support"]', '["support", "transfers"]'))
    web_server.answer = answer
    return web_server


def tick():
    """What the scheduler has a worker do."""
    job = jobs.FOR_WORKERS["wakes"]
    if job.wanted():
        job.do()


def age(run_id, seconds):
    earlier = {name: F(name) - timedelta(seconds=seconds) for name in ("woken_at", "wanted_since")}
    Run.objects.filter(run_id=run_id).update(**earlier)


def test_a_webhook_is_sent_again_with_backoff_until_the_run_is_taken_up(helpdesk, nixie, run_id):
    interrupted(nixie, run_id)
    interrupted(nixie, f"{run_id}-other", workflow="not-woken")
    helpdesk.script(Reply(503), Reply(200))  # the second is lost on its way to the app's code
    sent = []
    for seconds in (0, 0, 11, 11, 11, 3600):
        age(run_id, seconds)
        tick()
        sent.append(len(helpdesk.requests))
    assert sent == [1, 1, 2, 2, 3, 3]
    assert len({request.key for request in helpdesk.requests}) == 3
    assert status_of(run_id) == "succeeded"
    assert ledger() == ["charge 5.00", "mail"]


def test_the_scheduler_has_a_worker_send_the_message(stack, provider, nixie, run_id):
    interrupted(nixie, run_id, workflow="woken")
    scheduler = stack.add("scheduler", wait=False)
    try:
        request = until(lambda: provider.sent_to("/wake"), seconds=90)[0]
    finally:
        stack.kill(scheduler)
    assert Webhook(SECRET).verify(request.body, dict(request.headers))["run_id"] == run_id


def test_each_replay_wakes_at_once_unless_source_or_workflow_is_paused(helpdesk, nixie, run_id):
    with pytest.raises(RuntimeError), nixie.guard(run_id, "support", input={}):
        raise RuntimeError
    for replays in (1, 2):
        act("replay", run_id)
        tick()
        assert (len(helpdesk.requests), status_of(run_id)) == (replays, "dead")
    act("replay", run_id)
    for name in (catalog().source("helpdesk").provider, lanes.of_workflow("support")):
        paused = Provider.objects.create(name=name, paused=True)
        assert not waking.has_work()
        paused.delete()
        assert waking.has_work()


def test_undos_wake_the_app(helpdesk, nixie, run_id):
    failed_after(nixie, run_id, lambda: charge("ana", Decimal(1)))
    compensate(run_id)
    tick()
    until(lambda: status_of(run_id) == "compensated")
    assert ledger() == ["charge 1", "refund Decimal('1') to ana"]


def test_each_look_up_wakes_the_app(helpdesk, nixie, run_id):
    findings = [None, {"id": "tr_1"}]

    @effect("transfer", lookup=lambda payload: findings.pop(0))
    def transfer():
        raise TimeoutError

    with pytest.raises(Stopped), nixie.guard(run_id, "transfers", input={"customer": "ana"}):
        transfer()
    for _time in range(2):
        lookups.ask_provider(Step.objects.get(run__run_id=run_id))
        tick()
    assert steps_of(run_id)[0] == ("transfer", "accepted")


def test_a_celery_worker_is_woken(redis_server, configure, nixie, run_id, monkeypatch):
    monkeypatch.setenv("HELPDESK_BROKER", redis_server.url)
    configure(CELERY)
    interrupted(nixie, run_id)
    tick()
    env = os.environ | {"PYTHONPATH": f"{ROOT}:{ROOT / 'client'}", "C_FORCE_ROOT": "1"}
    del env["DJANGO_SETTINGS_MODULE"]
    options = "-A tests.client.guard.helpdesk worker -c 1 --without-mingle --without-gossip"
    with subprocess.Popen([sys.executable, "-m", "celery", *options.split()], env=env) as worker:
        try:
            until(lambda: status_of(run_id) == "succeeded", seconds=60)
        finally:
            worker.terminate()
    assert ledger() == ["charge 5.00", "mail"]


def test_a_celery_source_that_wakes_must_name_its_task(configure):
    configure(CELERY.replace("wake_task", "# wake_task"))
    with pytest.raises(ConfigError, match="wake_task"):
        catalog()
