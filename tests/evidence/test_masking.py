import json

import pytest

from deadletters.unmasking import unmask
from evidence import Rejected, start_run, workflow
from evidence.masking import mask, mask_text
from evidence.models import Attempt
from tests.support import drain, letter_of

CARD = 4242424242424242


@pytest.mark.parametrize("value", ["tok-12345\n", " tok-12345\r\n"])
def test_a_secret_is_masked_without_the_white_space_of_its_variable(configure, monkeypatch, value):
    monkeypatch.setenv("CRM", value)
    configure('secret_env = ["CRM"]')
    assert mask_text("Bad key tok-12345.") == "Bad key [masked]."
    assert mask({"note": "tok-12345"}) == {"note": "[masked]"}


@pytest.mark.parametrize(
    "value",
    [
        {"card_number": CARD, "note": f"Charged {CARD}.", "pan": CARD},
        {"card_number": float(CARD), "note": f"Charged {CARD}."},
        json.dumps({"card_number": CARD}),
        f"{{'cardNumber': {CARD}}}",
        "card number: 4242 4242 4242 4242",
    ],
)
def test_a_secret_given_as_a_number_is_masked_wherever_it_stands(value):
    assert "4242" not in json.dumps(mask(value))


def test_a_number_that_a_provider_echoes_is_not_stored(world):
    world.script("charge", Rejected(f"{CARD} was declined"))
    start_run(
        "r", "w", steps=[{"step_id": "s", "tool": "charge", "payload": {"card_number": CARD}}]
    )
    drain()
    assert Attempt.objects.get().message == "[masked] was declined"


def test_what_is_no_secret_stays():
    value = {
        "next_page_token": "CAEQ-1",
        "next": "https://example.com/?pageToken=CAEQ-1",
        "has_password": True,
        "cvc": 1000,
        "cents": 1000,
        "credentials": {"region": "s3cr3t"},
        "note": "Any region \ud800",
    }
    assert mask(value) == value | {"cvc": "[masked]", "credentials": "[masked]"}


def test_many_secrets_are_all_masked_and_put_back():
    rows = [{"id": n, "token": f"tok_{n:08}", "note": f"uses tok_{n:08}"} for n in range(5000)]
    shown = mask(rows)
    assert "tok_" not in json.dumps(shown)
    assert unmask(shown[1:], original=rows) == rows[1:]


def test_the_error_of_a_workflows_own_code_is_masked_in_its_letter(world):
    @workflow("flow")
    def flow(run, given):
        raise ValueError(f"Could not sign in with {given['password']}")

    start_run("r", "flow", {"password": "hunter2hunter2"})
    drain()
    letter = letter_of("r")
    assert letter.error_message == "ValueError: Could not sign in with [masked]"
    assert "hunter2" not in letter.traceback + letter.cause.pattern
