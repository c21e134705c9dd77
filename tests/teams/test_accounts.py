"""The teams of accounts and tokens."""

import re
from io import StringIO

import pytest
from django.core.management import CommandError, call_command

from dashboard import diagnosis
from dashboard.access import accounts
from dashboard.management.team_checks import check_teams
from dashboard.models import Token, User
from dashboard.runtime import home
from deadletters.models import AuditEntry
from evidence.catalog import catalog
from evidence.config import config
from evidence.errors import ConfigError, Forbidden, Invalid
from tests.support import PASSWORD
from tests.teams.company import OURS, THEIRS, rule_form, schedule_form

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


def test_a_channel_without_its_variable_is_named(configure):
    configure("teams.a.apprise_env = ['NOT_SET']")
    with pytest.raises(ConfigError, match=r"teams\.a\.apprise_env needs .* NOT_SET"):
        catalog().check_secrets()


def test_a_token_expires_and_notes_its_use_once_a_minute(db, clock, django_assert_num_queries):
    secret = nixie("token", "add", "a", "--role", "agent", "--expires", "2d")
    assert nixie("token", "list").endswith("no use on record")
    assert accounts.authenticate(secret)
    first = Token.objects.get().last_used_at
    with django_assert_num_queries(0):  # beside its own prepared statement
        assert accounts.authenticate(secret)
    clock(days=1)
    assert accounts.authenticate(secret) and Token.objects.get().last_used_at > first
    clock(days=1)
    assert accounts.authenticate(secret) is None
    assert "\texpired " in nixie("token", "list") and "\tlast used " in nixie("token", "list")
    with pytest.raises(Invalid, match="in the past"):
        nixie("token", "add", "b", "--role", "agent", "--expires", "2020-01-01")
    with pytest.raises(CommandError, match="as in 90d"):
        nixie("token", "add", "b", "--role", "agent", "--expires", "soon")


def test_a_teams_admin_hands_out_no_more_than_they_have(company):
    browser = company.browser(OURS)
    admin, everyone, both = company.user(OURS), company.user(), company.user(OURS, THEIRS)
    new = {"username": "new", "role": "admin", "new_password": PASSWORD, "is_active": "on"}
    token = {"name": "new", "role": "operator"}
    for path, form in [
        ("user/add/", new),
        ("user/add/", new | {"teams": [OURS, THEIRS]}),
        (f"user/{everyone.pk}/change/", new | {"teams": OURS}),
        (f"user/{both.pk}/change/", new | {"teams": OURS}),
        (f"user/{admin.pk}/change/", {"teams": THEIRS}),
        ("token/add/", token),
        ("token/add/", token | {"teams": OURS, "user": everyone.pk}),
    ]:
        browser.post(f"/admin/dashboard/{path}", form)
    teams = User.objects.order_by("pk").values_list("teams", flat=True)
    assert list(teams) == [[OURS], [], [OURS, THEIRS]] and not Token.objects.exists()
    with pytest.raises(Forbidden):
        accounts.set_teams(actor=admin.actor("page"), user=admin, teams=[])
    browser.post("/admin/dashboard/user/add/", new | {"teams": OURS})
    browser.post("/admin/dashboard/token/add/", token | {"teams": OURS})
    assert User.objects.get(username="new").teams == Token.objects.get().teams == [OURS]


def test_a_removed_team_stays_on_an_account_that_is_saved(company):
    user = company.user(OURS, role="viewer")
    company.setup(teams=[])
    page = company.browser().get(f"/admin/dashboard/user/{user.pk}/change/")
    assert re.search(f'value="{OURS}"[^>]* checked', page.text)


def test_the_check_for_a_deploy_names_what_has_no_team(account, configure, monkeypatch):
    monkeypatch.setattr(diagnosis, "check_everything", lambda: None)
    monkeypatch.setattr(home, "database_is_private", lambda: False)  # it is the tests' own
    nixie("token", "add", "old", "--role", "agent")
    assert check_teams() == []
    configure(TEAMS + "[workflows.support]\ntools = []")
    nixie("token", "add", "new", "--role", "agent", "--team", "billing")
    assert [warning.msg for warning in check_teams()] == [
        "teams.billing.workflows: these have no list of tools: billing",
        "These tokens have no team, and reach the work of all: old",
    ]
    configure()
    assert "The token new has a team that nixie.toml lacks" in check_teams()[0].msg
    with pytest.raises(CommandError, match="W002"):
        nixie("check", "--deploy", "--fail-level", "WARNING")


def test_the_check_names_what_a_renamed_team_leaves_behind(company, monkeypatch):
    monkeypatch.setattr(home, "database_is_private", lambda: False)
    browser = company.browser(OURS)
    browser.post("/rules/new/", rule_form("tidy"))
    browser.post("/reports/schedules/new/", schedule_form(OURS))
    company.setup("workflows.left.tools = []\nteams.new.workflows = ['Left']", teams=[THEIRS])
    warnings = "\n".join(warning.msg for warning in check_teams())
    assert "The rule tidy has a team that nixie.toml lacks" in warnings
    assert f"The schedule {OURS}-report has a team that nixie.toml lacks" in warnings
    assert "No team has these workflows, so none sees their work: left\n" in warnings
