"""Walks every route as one team, past the marked work of another."""

import json
import re
from datetime import timedelta
from urllib.parse import urlsplit

import time_machine
from django.apps import apps
from django.contrib.contenttypes.models import ContentType
from django.db import connection, transaction
from django.urls import URLResolver, get_resolver, resolve
from django.utils import timezone

from dashboard.access.scoping import tables
from dashboard.measures import rollups
from dashboard.models import Rollup, Watermark
from dashboard.notices import alerts
from dashboard.web.api import api
from deadletters.models import Letter
from deadletters.tallies import Tally
from evidence.models import Run
from evidence.steps import own_step
from tests.teams.company import OURS, THEIRS
from tests.teams.routes import TRIES, WITHOUT_WORK

# What differs between two showings, and the head of the one audit log that a report vouches for.
VARYING = re.compile(r"\b[A-Za-z0-9]{64}\b|[\d,]+\s+entries")
ABOUT_ONE_ROW = re.compile("/(change|history|delete)/$")  # in the admin


def routes(patterns, prefix=""):
    for pattern in patterns:
        route = URLResolver._join_route(prefix, str(pattern.pattern))  # as `resolve` spells it
        if isinstance(pattern, URLResolver):
            yield from routes(pattern.url_patterns, route)
        else:
            yield route


def filled(value, work):
    if isinstance(value, dict):
        return {name: filled(inner, work) for name, inner in value.items()}
    if isinstance(value, list):
        return [filled(inner, work) for inner in value]
    return value.format(**vars(work)) if isinstance(value, str) else value


class Walker:
    def __init__(self, company, team):
        self.browser = company.browser(team)
        self.tokens = {role: company.api(team, role=role) for role in ("agent", "operator")}

    def ask(self, attempt, work):
        """The status and the text of the answer."""
        address = filled(attempt.address, work)
        body = filled(attempt.body, work)
        if address.startswith(("/api/", "/metrics")):
            client = self.tokens[attempt.role].client
            answer = client.generic(attempt.method, address, json.dumps(body), "application/json")
        elif attempt.method == "POST":
            answer = self.browser.post(address, body)
        else:
            answer = self.browser.get(address)
        self.browser.cookies.pop("messages", None)
        return answer.status_code, answer.getvalue().decode()

    def read_everything(self, work, moment):
        """All that the team is shown at that moment, after the scheduler's jobs."""
        with time_machine.travel(moment, tick=False):
            Rollup.objects.all().delete()
            Watermark.objects.all().delete()
            rollups.roll_up()
            alerts.watch()
            for token in self.tokens.values():  # so that each is noted as used
                token.get("/approvals")
            shown = {}
            for attempt in TRIES:
                if attempt.method == "GET" and not ABOUT_ONE_ROW.search(attempt.address):
                    status, text = self.ask(attempt, work)
                    assert status in (200, 302, 403), attempt.address
                    shown[attempt.address] = VARYING.sub("", text).splitlines()
            shown["/metrics"].sort()  # its samples come in any order
            return shown


def planted(company, team):
    work = company.plant(team)
    replay = own_step(Run.objects.get(task_id=f"{team}-task"), "(replay)")
    replay.save()
    work.replay_key = replay.reference
    work.letter_type = ContentType.objects.get_for_model(Letter).pk
    return work


def their_rows():
    """Whatever the database holds that is marked as theirs."""
    rows = []
    with connection.cursor() as cursor:
        for table in sorted({*tables.ROWS, "dashboard_user", "dashboard_token"}):
            cursor.execute(f"SELECT t::text FROM {table} t WHERE t::text LIKE '%{THEIRS}%'")
            rows += sorted(cursor.fetchall())
    return rows


def test_every_route_and_every_operation_of_the_api_is_tried():
    tried = set()
    for attempt in TRIES:
        path = urlsplit(re.sub(r"\{.*?\}", "1", attempt.address)).path
        tried.add((attempt.method.lower(), resolve(path).route))
    known = {route for _, route in tried}
    unknown = [
        route
        for route in routes(get_resolver().url_patterns)
        if route not in known and not re.fullmatch("|".join(WITHOUT_WORK), route)
    ]
    for path, operations in api.get_openapi_schema()["paths"].items():
        route = resolve(re.sub(r"\{.*?\}", "1", path)).route
        unknown += [f"{method} {path}" for method in operations if (method, route) not in tried]
    assert not unknown, "Add these to tests/teams/routes.py"


def test_every_table_says_whose_its_rows_are():
    own = [model._meta.db_table for model in [*apps.get_models(), Tally]]
    assert {table for table in own if table.startswith(tables.APPS)} == {
        *tables.ROWS,
        *tables.SHARED,
    }


def test_a_team_neither_sees_nor_changes_the_work_of_another(company):
    moment = timezone.now() + timedelta(minutes=30)
    walker = Walker(company, OURS)
    ours = planted(company, OURS)
    alone = walker.read_everything(ours, moment)
    theirs = planted(company, THEIRS)
    for address, lines in walker.read_everything(ours, moment).items():
        assert THEIRS not in "".join(lines), address
        assert lines == alone[address], address  # so no count and no chart has moved

    before = their_rows()
    for attempt in TRIES:
        if attempt.status is None:
            continue
        status, text = walker.ask(attempt, theirs)
        assert status == attempt.status, attempt.address
        if "{team}" not in str(attempt) and "{run}" not in attempt.address:  # it is only echoed
            assert THEIRS not in text, attempt.address
    assert their_rows() == before

    # The same requests do find the team's own work, so those answers were not for a slip.
    for attempt in TRIES:
        is_new = attempt.method == "POST" or attempt.address.endswith("/change/")
        if is_new and attempt.status in (404, 422):
            with transaction.atomic():
                status, _ = walker.ask(attempt, ours)
                transaction.set_rollback(True)
            assert status != 404 and status < 500, attempt.address
