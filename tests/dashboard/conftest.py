from datetime import timedelta

import pytest
from django.utils import timezone

from dashboard.notices import alerts, outbox
from evidence.models import Heartbeat


@pytest.fixture
def told(world, mail_server, web_server, monkeypatch):
    """`told()` watches and sends, and returns the subjects of the new mails.

    A test that sets the world up anew includes `told.toml`."""
    monkeypatch.setenv("HOOK", web_server.url.replace("http", "json") + "/hook-s3cr3t")
    toml = f"""
        mail = {{ url = "{mail_server.url}", sender = "nixie@example.com" }}
        alerts = {{ mail_to = ["ops@example.com"], apprise_env = ["HOOK"] }}
    """
    world.setup(toml, reserve={"breaker_threshold": 2})
    Heartbeat.objects.create(name="w", role="worker", seen_at=timezone.now() + timedelta(days=9))

    def look():
        before = len(mail_server.messages)
        alerts.watch()
        outbox.send_due()
        return [m["Subject"].removeprefix("[Nixie] ") for m in mail_server.messages[before:]]

    look.toml = toml
    return look
