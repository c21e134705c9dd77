import csv
import io
import json

import pytest

from tests.deadletters.outside.test_handback import source  # noqa: F401
from tests.evidence.tools.conftest import declare  # noqa: F401
from tests.evidence.tools.test_email_api import BASIC, mailer  # noqa: F401
from tests.evidence.tools.test_smtp import smtp  # noqa: F401
from tests.support import letter_of, text


class Desk:
    """Every place that tells of an effect."""

    def __init__(self, browser, api):
        self.browser = browser
        self.api = api

    def search(self, q):
        return text(self.browser.get("/search/", {"q": q}))

    def found(self, q, part="items"):
        """Each effect's step and state, oldest first."""
        answer = self.api.get("/effects", q=q).json()
        return [(effect["step_id"], effect["state"]) for effect in reversed(answer[part])]

    def effects(self, run_id):
        return {e["step_id"]: e for e in self.api.get(f"/runs/{run_id}/effects").json()["items"]}

    def everywhere(self, run_id, q):
        """What the search, the letter, the run's page and the CSV say."""
        letter = letter_of(run_id)
        exported = self.browser.get("/dead-letters/export.csv", {"run_id": run_id})
        rows = csv.DictReader(io.StringIO(b"".join(exported.streaming_content).decode()))
        return [
            self.search(q),
            text(self.browser.get(letter.get_absolute_url())).partition("What to do")[0],
            text(self.browser.get(letter.run.get_absolute_url())).partition("Sequence")[0],
            next(rows)["account"],
        ]


@pytest.fixture
def desk(signed_in, api):
    return Desk(signed_in(), api("viewer"))


@pytest.fixture
def postmark_says(client):
    """Posts an event about the message m1."""

    def post(kind, to, minute=0):
        at = f"2026-01-01T10:{minute:02}:00Z"
        event = {"RecordType": "Delivery", "Recipient": to, "DeliveredAt": at}
        if kind != "Delivery":
            event = {"RecordType": "Bounce", "Type": kind, "Email": to, "BouncedAt": at}
            event |= {"ID": minute + 1, "Description": "No such mailbox"}
        body = json.dumps(event | {"MessageID": "m1"})
        assert (
            client.post("/webhooks/it/", body, "application/json", headers=BASIC).status_code == 200
        )

    return post
