"""Every route, with the requests that try it. `test_walk` fails on a route that is not here.

An address or a value may name what `Company.plant` returns, as in `{letter}`.
"""

from dataclasses import dataclass, field

from dashboard.measures.definitions import MEASURES
from tests.teams.company import record, rule_form, schedule_form, step

UUID = "00000000-0000-4000-8000-000000000000"
PROCESS = {"id": UUID, "name": "shop:1"}
RUNNING = {"id": "p", "holder": "h", "status": "running"}
WHY = {"reason": "checked"}


@dataclass
class Try:
    """`status` is the answer when it names another team's work. With None, it names none."""

    method: str
    address: str
    body: dict = field(default_factory=dict)
    status: int | None = 404
    role: str = "operator"  # of the token, for the API


def shows(*addresses):
    """Pages that must read the same whatever other teams have."""
    return [Try("GET", address, status=None) for address in addresses]


def get(*addresses, **options):
    return [Try("GET", address, **options) for address in addresses]


def post(address, body=WHY, **options):
    return [Try("POST", address, body, **options)]


def as_agent(address, status=404, **body):
    return post(f"/api/v1{address}", body, status=status, role="agent")


def in_the_admin(model, pk):
    base = f"/admin/{model}/"
    return [
        *shows(base),
        *get(f"{base}{pk}/change/", f"{base}{pk}/history/", f"{base}{pk}/delete/"),
    ]


LETTER = "/dead-letters/{letter}"
SCHEDULE = "/reports/schedules/{schedule}"
API = "/api/v1"
EVER = "since=2020-01-01&until=2100-01-01"

TRIES = [
    *shows("/", "/dead-letters/", "/dead-letters/?q=ann@example.com", "/dead-letters/import/"),
    *get("/dead-letters/?cause={cause}", "/audit/?run_id={run}", status=200),
    *post("/workers/forget/", {"name": "worker"}, status=403),
    *get("/erasure/", status=403),
    *post("/erasure/", {"subject": "ann@example.com"}, status=403),
    *post("/erasure/confirm/", WHY | {"subject": "ann@example.com", "previewed": "x"}, status=403),
    *get(f"{LETTER}/"),
    *post(f"{LETTER}/plan/"),
    *post("/dead-letters/{doubt}/ask/"),
    *post(f"{LETTER}/work/", {"do": "claim"}),
    *post(f"{LETTER}/replay/"),
    *post(f"{LETTER}/compensate/"),
    *post(f"{LETTER}/discard/"),
    *post(f"{LETTER}/restore/"),
    *post("/dead-letters/{doubt}/resolve/", WHY | {"outcome": "accepted"}),
    *shows("/causes/"),
    *get("/causes/{cause}/"),
    *post("/causes/{cause}/work/", {"do": "claim"}),
    *post("/causes/{cause}/assign/", {"owner": "ana"}),
    *shows(f"{API}/causes"),
    *get(f"{API}/causes/{{cause}}"),
    *post(f"{API}/causes/{{cause}}/assign", {"owner": "ana"}),
    *shows("/approvals/"),
    *post("/approvals/answer/", {"do": "approve", "ids": "{approval}"}),
    *get("/approvals/{approval}/"),
    *post("/approvals/{approval}/edit/"),
    *post("/approvals/{approval}/answer/", {"do": "approve"}),
    *shows("/batches/", "/batches/resolve/"),
    *post(
        "/batches/preview/", {"action": "replay", "of": "selected", "ids": "{letter}"}, status=422
    ),
    *post("/batches/preview/", {"action": "replay", "of": "batch", "batch": "{batch}"}),
    *get("/batches/{batch}/"),
    *post("/batches/{batch}/control/", WHY | {"do": "stop"}),
    *shows("/runs/", "/runs/?q=ann@example.com", "/search/?q=ann@example.com"),
    *get("/runs/{run}/", "/runs/{run}/input/", "/runs/{run}/steps/{step}/"),
    *post("/runs/{run}/evidence/{event}/review/"),
    *shows("/cancel/?filter=status%3Drunning"),
    *get("/cancel/?ids={waiting}", status=200),
    *post("/cancel/confirm/", WHY | {"runs": "{waiting}"}, status=302),
    *shows("/providers/", "/sources/"),
    *get("/sources/{team}-queue/"),
    *post("/providers/pause-workflow/", WHY | {"workflow": "{team}-flow"}),
    *post("/providers/resume-workflow/", WHY | {"workflow": "{team}-agent"}),
    *post("/providers/{team}-mail/pause/"),
    *post("/providers/{team}-mail/resume/"),
    *shows("/measures/?range=1h", "/measures/letters_in/?range=1h", "/metrics"),
    *shows(*(f"/measures/{name}/rows/?{EVER}" for name in MEASURES)),
    *shows("/models/?range=1h", "/models/spend/?range=1h", f"/models/spend/calls/?{EVER}"),
    *shows(f"{API}/costs"),
    *get(f"{API}/runs/{{run}}/cost", f"{API}/causes/{{cause}}/cost"),
    *shows("/alerts/"),
    *post("/alerts/test/", status=302),
    *post("/alerts/failures/{failure}/dismiss/"),
    *shows("/rules/", "/rules/new/"),
    *get("/rules/{rule}/"),
    *post("/rules/{rule}/", rule_form("renamed")),
    *post("/rules/{rule}/control/", WHY | {"do": "remove"}),
    *shows("/reports/", "/reports/last-day/", "/reports/schedules/new/"),
    *get("/reports/{report}/", f"{SCHEDULE}/", f"{SCHEDULE}/preview/"),
    *post(f"{SCHEDULE}/", schedule_form("renamed")),
    *post(f"{SCHEDULE}/send/"),
    *post(f"{SCHEDULE}/remove/"),
    *shows("/audit/", "/audit/export.csv", "/audit/export.jsonl"),
    *shows("/dead-letters/export.csv", "/dead-letters/export.jsonl"),
    *shows("/admin/", "/admin/evidence/", "/admin/dashboard/user/add/"),
    *shows("/admin/dashboard/token/add/"),
    *in_the_admin("deadletters/letter", "{letter}"),
    *in_the_admin("deadletters/auditentry", "{entry}"),
    *in_the_admin("evidence/run", "{waiting}"),
    *in_the_admin("evidence/step", "{step}"),
    *in_the_admin("evidence/approval", "{approval}"),
    *in_the_admin("evidence/signal", "{signal}"),
    *in_the_admin("dashboard/user", "{user}"),
    *in_the_admin("dashboard/token", "{token}"),
    *post(
        "/admin/dashboard/token/", {"action": "revoke", "_selected_action": "{token}"}, status=302
    ),
    *get("/admin/r/{letter_type}/{letter}/"),
    *as_agent("/runs", 403, run_id="new", workflow="{team}-flow", open=True),
    *as_agent("/bulk/runs", 403, runs=[{"run_id": "b", "workflow": "{team}-flow", "open": True}]),
    *get(f"{API}/runs/{{run}}", f"{API}/runs/{{team}}-task", f"{API}/runs/{{run}}/effects"),
    *as_agent("/runs/{team}-waits/steps", **step("{team}", "charge")),
    *as_agent("/runs/{team}-waits/close"),
    *as_agent("/runs/{team}-waits/signals", signal_id="new", name="paid"),
    *as_agent("/runs/{team}-guarded/hold", 403, hold=UUID, agent=PROCESS, workflow="{team}-agent"),
    *as_agent(
        "/runs/{team}-guarded/calls", hold="{guard.hold}", ticket=UUID, **step("{team}", "s")
    ),
    *as_agent("/runs/{team}-guarded/receipts", ticket="{guard.tickets[call]}", outcome="accepted"),
    *as_agent("/runs/{team}-guarded/lookups", key="{team}-guarded:call", found=True),
    *as_agent("/runs/{team}-guarded/leave", hold="{guard.hold}", outcome="paused"),
    *as_agent("/agents/heartbeat", 200, agent=PROCESS, holds=["{guard.hold}"]),
    *as_agent("/agents/work", 403, agent=PROCESS, workflows=["{team}-agent"]),
    *as_agent("/dead-letters", 403, **record("{team}")),
    *shows(f"{API}/dead-letters", f"{API}/batches", f"{API}/approvals"),
    *shows(f"{API}/effects?q=ann@example.com"),
    *get(f"{API}{LETTER}", f"{API}{LETTER}/record", f"{API}{LETTER}/plan"),
    *post(f"{API}{LETTER}/plan", {}),
    *post(f"{API}{LETTER}/replay"),
    *post(f"{API}{LETTER}/compensate"),
    *post(f"{API}{LETTER}/discard"),
    *post(f"{API}{LETTER}/restore"),
    *post(f"{API}/dead-letters/{{doubt}}/resolve", WHY | {"outcome": "accepted"}),
    *as_agent("/replays/{replay_key}/succeeded"),
    Try("POST", f"{API}/task-progress", RUNNING | {"record": record("{team}")}, 403, "agent"),
    *as_agent("/task-progress/heartbeat", 200, holders=["{team}"]),
    *post(f"{API}/batches", {"action": "replay", "filter": {"cause": "{cause}"}}, status=422),
    *get(f"{API}/batches/{{batch}}", f"{API}/batches/{{batch}}/letters"),
    *post(f"{API}/batches/{{batch}}/confirm"),
    *post(f"{API}/batches/{{batch}}/stop"),
    *get(f"{API}/approvals/{{approval}}"),
    *post(f"{API}/approvals/{{approval}}/approve"),
    *post(f"{API}/approvals/{{approval}}/decline"),
    *post(f"{API}/cancellations/preview", {"filter": {"workflow": "{team}-flow"}}, status=200),
    *post(f"{API}/cancellations", WHY | {"filter": {"workflow": "{team}-flow"}}, status=200),
    *post(f"{API}/runs/{{team}}-waits/cancel"),
    *post(f"{API}/workflows/{{team}}-flow/pause"),
]

# Routes that show and change no team's work, as patterns for `re.fullmatch`.
WITHOUT_WORK = [
    "accounts/(login|logout|sso|sso/callback|link/<int:pk>/<token>)/",
    "healthz(/engine)?",
    "static/.*plotly.*",
    "webhooks/<name>/",  # signed by a provider, which serves all teams
    "api/v1/(openapi.json|docs)?",
    "admin/(login|logout|password_change|password_change/done|jsi18n)/",
    "admin/autocomplete/",  # which no field uses, and which asks the same `get_queryset`
    r"admin/\(\?P<url>.*",  # the admin's 404
    r"admin/\w+/\w+/<path:object_id>/",  # which only redirects
    r"admin/(deadletters|evidence)/\w+/add/",  # which is always refused
]
