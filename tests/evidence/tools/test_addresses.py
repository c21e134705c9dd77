"""Which mail addresses are taken, at the domains that email-validator reserves."""

import email_validator
import pytest

from evidence.tools.addresses import on_the_wire
from evidence.tools.mail import Mail


def normalised(address):
    return Mail(to=address, subject="", body="").to[0]


def test_other_users_of_the_library_still_get_its_defaults():
    normalised("ana@shop.local")
    with pytest.raises(email_validator.EmailSyntaxError, match="special-use"):
        email_validator.validate_email("ana@shop.local", check_deliverability=False)


@pytest.mark.parametrize("ending", ["arpa", "invalid", "local", "localhost", "onion", "test"])
def test_a_special_use_domain_is_accepted(ending):
    assert normalised(f"ana@shop.{ending}") == f"ana@shop.{ending}"


@pytest.mark.parametrize(
    ("given", "normal", "wire"),
    [
        ("ana@localhost", "ana@localhost", "ana@localhost"),
        ("Ana <Ana@Shop.LOCAL>", "Ana <Ana@shop.local>", "Ana@shop.local"),
        ("local@local.local", "local@local.local", "local@local.local"),
        ("ana@bücher.test", "ana@bücher.test", "ana@xn--bcher-kva.test"),
        ("ana@shop。ｌｏｃａｌ", "ana@shop.local", "ana@shop.local"),
    ],
)
def test_it_is_normalised_like_any_other(given, normal, wire):
    assert normalised(given) == normal
    assert on_the_wire(given).addr_spec == wire


@pytest.mark.parametrize(
    ("address", "problem"),
    [
        ("ana@local", "should have a period"),
        ("ana@test", "should have a period"),
        ("ana@shop..local", "two periods in a row"),
        ("ana@shop.local.", "cannot end with a period"),
        ("a na@shop.local", "invalid characters"),
        ("shop.local", "must have an @-sign"),
    ],
)
def test_it_is_checked_like_any_other(address, problem):
    with pytest.raises(ValueError, match=problem):
        normalised(address)


def test_the_longest_address_has_254_characters():
    longest = f"{'a' * 64}@{'b' * 61}.{'c' * 61}.{'d' * 59}.local"
    assert len(normalised(longest)) == 254
    with pytest.raises(ValueError, match="too long"):
        normalised(longest.replace(".local", "d.local"))
