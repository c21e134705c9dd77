"""The recipes and the mail backends against the providers' own sandboxes.

These tests have never been run: the project has no such accounts. They are collected only when this
folder is named, and each is skipped unless its variables are set. They make real calls, so give
them test accounts only.
"""

import os
from uuid import uuid4

import httpx
import pytest

from evidence import start_run
from tests.docs.recipes import recipe, run
from tests.support import act, drain, letter_of, status_of, step_of

pytestmark = pytest.mark.usefixtures("db")


def needs(*names):
    """The values of these variables, each after NIXIE_SANDBOX_."""
    variables = [f"NIXIE_SANDBOX_{name}" for name in names]
    if not all(os.environ.get(variable) for variable in variables):
        pytest.skip(f"Set {', '.join(variables)}.")
    return [os.environ[variable] for variable in variables]


@pytest.fixture
def use(configure):
    def declare(tool, replacements=None):
        text = recipe(tool).replace('_env = "', '_env = "NIXIE_SANDBOX_')
        for placeholder, value in (replacements or {}).items():
            text = text.replace(placeholder, value)
        configure(text)

    return declare


@pytest.fixture
def run_id():
    """A new one each time, as providers remember keys."""
    return f"sandbox-{uuid4().hex}"


def assert_done_and_undone(step, run_id):
    assert (step.status, bool(step.provider_message_id)) == ("accepted", True)
    act("compensate", run_id)
    drain()
    assert status_of(run_id) == "compensated"


@pytest.fixture
def stripe_customer(use):
    (key,) = needs("STRIPE_KEY")
    assert "_test_" in key, "This is no test key."
    use("charge")
    made = httpx.post("https://api.stripe.com/v1/customers", auth=(key, ""))
    return made.raise_for_status().json()["id"]


def test_stripe_charges_and_refunds(stripe_customer, run_id):
    card = {"customer": stripe_customer, "payment_method": "pm_card_visa"}
    assert_done_and_undone(run("charge", run_id=run_id, then_fail=True, **card), run_id)


def test_stripe_declines(stripe_customer, run_id):
    card = {"customer": stripe_customer, "payment_method": "pm_card_chargeDeclined"}
    assert run("charge", run_id=run_id, **card).status == "rejected"
    assert letter_of(run_id).error_code == "card_declined"


@pytest.mark.parametrize(
    ("number", "status"), [("+14155550100", "accepted"), ("+15005550001", "rejected")]
)
def test_twilio_with_its_test_credentials(use, run_id, number, status):
    account, _token = needs("TWILIO_SID", "TWILIO_TOKEN")
    use("text", {"ACCOUNT_SID": account})
    assert run("text", run_id=run_id, to=number).status == status


def test_slack_posts_refuses_and_deletes(use, run_id):
    channel, _token = needs("SLACK_CHANNEL", "SLACK_TOKEN")
    use("post")
    assert run("post", run_id=f"{run_id}-2", channel="C0000000000").status == "rejected"
    assert_done_and_undone(run("post", run_id=run_id, then_fail=True, channel=channel), run_id)


def test_github_opens_and_closes_an_issue(use, run_id):
    repository, _token = needs("GITHUB_REPOSITORY", "GITHUB_TOKEN")
    use("open_issue", {"OWNER/REPO": repository})
    assert_done_and_undone(run("open_issue", run_id=run_id, then_fail=True), run_id)


def test_zendesk_opens_a_ticket(use, run_id):
    subdomain, agent, _token = needs("ZENDESK_SUBDOMAIN", "ZENDESK_AGENT", "ZENDESK_TOKEN")
    use("open_ticket", {"SUBDOMAIN": subdomain, "agent@example.com": agent})
    assert run("open_ticket", run_id=run_id).provider_message_id.isdigit()


def mail(configure, run_id, *, to, settings):
    configure(f'[tools.mail]\nkind = "email_api"\n{settings}')
    payload = {"to": to, "subject": "Nixie's sandbox test", "body": "Hello."}
    start_run(run_id, "shop", steps=[{"step_id": "mail", "tool": "mail", "payload": payload}])
    drain()
    assert step_of(run_id, "mail").provider_message_id


@pytest.mark.parametrize(
    ("backend", "to"),
    [("resend", "delivered@resend.dev"), ("postmark", "test@blackhole.postmarkapp.com")],
)
def test_a_mail_api_takes_a_mail(configure, run_id, backend, to):
    sender, _token = needs("SENDER", f"{backend.upper()}_TOKEN")
    settings = f"""
        backend = "{backend}"
        sender = "{sender}"
        token_env = "NIXIE_SANDBOX_{backend.upper()}_TOKEN"
    """
    mail(configure, run_id, to=to, settings=settings)


def test_ses_takes_a_mail(configure, run_id):
    sender, region, key_id, _secret = needs("SENDER", "SES_REGION", "SES_KEY_ID", "SES_SECRET")
    settings = f"""
        backend = "amazon_ses"
        sender = "{sender}"
        options = {{region_name = "{region}", aws_access_key_id = "{key_id}"}}
        options_env = {{aws_secret_access_key = "NIXIE_SANDBOX_SES_SECRET"}}
    """
    mail(configure, run_id, to="success@simulator.amazonses.com", settings=settings)
