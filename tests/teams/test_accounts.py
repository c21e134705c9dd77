"""The teams of accounts and tokens."""

from io import StringIO

import pytest
from django.core.management import call_command

from dashboard.access import accounts
from dashboard.models import User
from deadletters.models import AuditEntry
from evidence.config import config
from evidence.errors import ConfigError, Invalid

TEAMS = "[teams.support]\nworkflows = ['support']\n[teams.billing]\nworkflows = ['billing']\n"


def nixie(*arguments):
    out = StringIO()
    call_command(*arguments, stdout=out)
    return out.getvalue().strip()


def test_a_change_of_teams_is_on_record_once(account, configure):
    configure(TEAMS)
    account("ana")
    for _ in range(2):
        nixie("user", "teams", "ana", "--team", "support", "--team", "billing")
    assert User.objects.get().actor("page").teams == {"billing", "support"}
    assert AuditEntry.objects.get(action="user.teams").detail == {"teams": ["billing", "support"]}
    nixie("user", "teams", "ana", "--none")
    assert User.objects.get().actor("page").teams is None
    with pytest.raises(Invalid, match="no team named 'Support'"):
        nixie("user", "teams", "ana", "--team", "Support")


def test_a_token_reaches_no_further_than_its_user(account, configure):
    configure(TEAMS)
    account("ana")
    own = nixie("token", "add", "a", "--role", "agent", "--user", "ana", "--team", "support")
    plain = nixie("token", "add", "b", "--role", "agent", "--user", "ana")
    nixie("user", "teams", "ana", "--team", "billing")
    assert accounts.authenticate(own).teams == frozenset()
    assert accounts.authenticate(plain).teams == {"billing"}


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ("[teams.a]\nworkflow = ['a']", "teams.a.workflow"),
        ("[teams.a]\nsources = 'a'", "teams.a.sources"),
        ("[teams.a]\nmail_to = ['a@example.com']", "teams.a.mail_to"),
    ],
)
def test_a_wrong_setting_is_named(configure, text, key):
    configure(text)
    with pytest.raises(ConfigError, match=key):
        config()
