"""Django's own way to make an admin."""

import sys

import pytest
from django.core.management import call_command

from dashboard.management import passwords
from dashboard.models import User
from deadletters.models import AuditEntry
from evidence.errors import Invalid

PASSWORD = "a long and odd phrase"


def assert_is_an_admin_on_record(name):
    user = User.objects.get()
    assert (user.username, user.role) == (name, "admin")
    assert user.check_password(PASSWORD)
    entry = AuditEntry.objects.get()
    assert (entry.action, entry.target) == ("user.add", f"user {name}")


def test_it_reads_djangos_variables_and_refuses_a_second_time(db, monkeypatch):
    monkeypatch.setenv("DJANGO_SUPERUSER_USERNAME", "root")
    monkeypatch.setenv("DJANGO_SUPERUSER_PASSWORD", PASSWORD)
    call_command("createsuperuser", "--noinput")
    with pytest.raises(Invalid, match="already exists"):
        call_command("createsuperuser", "--noinput")
    assert_is_an_admin_on_record("root")


def test_it_asks_at_a_terminal(db, monkeypatch):
    monkeypatch.setattr(sys.stdin, "isatty", lambda: True)
    monkeypatch.setattr("builtins.input", lambda prompt: "ada")
    monkeypatch.setattr(passwords, "getpass", lambda prompt: PASSWORD)
    call_command("createsuperuser")
    assert_is_an_admin_on_record("ada")


def test_it_makes_no_account_without_a_password(db):
    with pytest.raises(Invalid, match="DJANGO_SUPERUSER_PASSWORD"):
        call_command("createsuperuser", "--noinput", "--username=root")
    assert not User.objects.exists()
