"""A backup that the release made is restored, read whole, and its open work is finished."""

import json
import re
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

import httpx
import psycopg
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.release import shop
from tests.servers import WebServer
from tests.stack import Stack, current_database_url
from tests.support import until

HERE = Path(__file__).parent
RELEASE = json.loads((HERE / "answers.json").read_text())
BATCHES = RELEASE["batches"]
SCOPE = '[workflows.order]\ntools = ["draft", "charge", "mail"]'  # so its replays need no approval


class Restored:
    """Real processes on the restored database, as their users reach them."""

    def __init__(self, stack, source, http):
        self.stack = stack
        self.source = source
        self.http = http

    def ask(self, method, path, who="ana", body=None):
        headers = {"Authorization": f"Bearer {RELEASE['tokens'][who]}"}
        return self.http.request(method, path, headers=headers, json=body)

    def get(self, path):
        return self.ask("GET", f"/api/v1{path}").json()

    def post(self, path, who="ana", **body):
        answer = self.ask("POST", f"/api/v1{path}", who, body)
        assert answer.is_success, f"{path}: {answer.text}"

    def sign_in(self, name):
        self.http.get("/accounts/login/")
        form = {
            "username": name,
            "password": shop.PASSWORD,
            "csrfmiddlewaretoken": self.http.cookies["csrftoken"],
        }
        assert self.http.post("/accounts/login/", data=form).is_redirect

    def act(self, action, run_id, **body):
        """Act on the run's letter, once it has one to review."""
        inbox = f"/dead-letters?run_id={run_id}&status=pending_review"
        (letter,) = until(lambda: self.get(inbox)["items"])
        self.post(f"/dead-letters/{letter['id']}/{action}", reason="Checked.", **body)

    def verify_audit_log(self):
        verified = self.stack.run("audit", "verify", "--head", RELEASE["audit_head"])
        assert "The audit log is intact" in verified.stdout, verified.stderr


@contextmanager
def new_database():
    name = f"test_release_{uuid4().hex}"
    with psycopg.connect(current_database_url(), autocommit=True) as server:
        server.execute(f"CREATE DATABASE {name} TEMPLATE template0")
        try:
            yield current_database_url(name)
        finally:
            server.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def restored(db, tmp_path, postgres_programs):
    with new_database() as url, WebServer() as source, Stack(tmp_path, url) as stack:
        (tmp_path / "ledger").touch()
        (tmp_path / "nixie.toml").write_text(shop.config(source.url) + SCOPE)
        stack.env |= {
            "SHOP_LEDGER": str(tmp_path / "ledger"),
            "SOURCE_SECRET": shop.SOURCE_SECRET,
            "NIXIE_PG_BIN": str(postgres_programs),
        }
        restore = stack.run("restore", "--complete", HERE / "backup.dump")
        assert restore.returncode == 0, restore.stderr
        stack.start(parts=["web"])
        with httpx.Client(base_url=stack.url, timeout=60, trust_env=False) as http:
            yield Restored(stack, source, http)


# Their keys are data, such as the names of tools, so a further key is a change and no new field.
WHOLE_VALUES = {"calls", "held", "left_standing", "originalPayload", "result"}


# The release let a run reach a sensitive tool unapproved, and offered a replay that had to fail.
MENDED = re.compile(
    r"plan\.needs_approval was None and is 'it may go on to the sensitive tool wire'"
    r'|plan\.blocked was None and is "teleport would be refused again'
)


def changes(old, new, place):
    """Where an answer differs from the release's, other than by a new field."""
    is_whole_value = place.rpartition(".")[2] in WHOLE_VALUES
    if isinstance(old, dict) and isinstance(new, dict) and not is_whole_value:
        for name, value in old.items():
            yield from changes(value, new.get(name, "(missing)"), f"{place}.{name}")
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, (old_item, new_item) in enumerate(zip(old, new, strict=True)):
            yield from changes(old_item, new_item, f"{place}[{index}]")
    elif old != new or type(old) is not type(new):
        yield f"{place} was {old!r} and is {new!r}"


def metric_names(text):
    """Each family with its type, and each of its series with its labels' names."""
    names = set()
    for family in text_string_to_metric_families(text):
        names.add((family.name, family.type))
        names.update((sample.name, *sorted(sample.labels)) for sample in family.samples)
    return names


def test_the_backup_reads_as_it_did_in_the_release(restored):
    changed = []
    for path, answer in RELEASE["api"].items():
        changed += changes(answer, restored.get(path), path)
    assert [change for change in changed if not MENDED.search(change)] == []

    metrics = restored.ask("GET", "/metrics").text
    assert metric_names("\n".join(RELEASE["metrics"])) <= metric_names(metrics)
    assert restored.ask("GET", "/api/v1/dead-letters", "revoked").status_code == 401
    restored.verify_audit_log()

    def had(customer):
        return restored.get(f"/effects?q={customer}")["items"]

    assert had("ADA") == had("Ada") != []
    assert ("charge", "done") in [(e["step_id"], e["state"]) for e in had("task-handed-back")]
    assert [effect["word"]["name"] for effect in had("resolved")] == ["ana"]

    restored.sign_in("root")
    assert [path for path in RELEASE["pages"] if restored.http.get(path).status_code != 200] == []
    preview = f"/batches/{BATCHES['preview']}"
    page = re.sub(r"\s+", " ", restored.http.get(f"{preview}/").text)
    assert [why for why in RELEASE["api"][preview]["totals"]["held"] if why not in page] == []


# By run, how it ends and the effects that it still has to have.
FINISHED = {
    "not-begun": ("succeeded", ["reserve", "mail"]),
    "order-not-begun": ("succeeded", ["draft", "charge", "mail"]),
    "retry-waits": ("succeeded", ["mail"]),
    "worker-died": ("succeeded", ["mail"]),
    "order-worker-died": ("succeeded", ["mail"]),
    "open-idle": ("succeeded", ["mail"]),
    "compensating": ("compensated", ["release"]),
    "undo-not-begun": ("compensated", ["refund", "release"]),
    "partly-undone": ("compensated", ["release"]),
    "doubt": ("succeeded", []),
    "refused": ("succeeded", ["mail"]),
    "order-refused": ("succeeded", ["mail"]),
    "discarded": ("succeeded", ["mail"]),
    "ruled": ("succeeded", ["mail"]),
    "needs-approval": ("succeeded", ["wire"]),
    "previewed": ("succeeded", ["mail"]),
    "batched-1": ("succeeded", ["mail"]),
    "batched-2": ("succeeded", ["mail"]),
    "batched-3": ("succeeded", ["mail"]),
    "batched-skipped": ("discarded", []),
    "halted-2": ("succeeded", ["mail"]),
    "paused-1": ("succeeded", ["mail"]),
    "paused-2": ("succeeded", ["mail"]),
}


def released_letter(run_id):
    """The address of the run's newest letter in the backup."""
    letters = RELEASE["api"]["/dead-letters?limit=1000"]["items"]
    return next(f"/dead-letters/{letter['id']}" for letter in letters if letter["run_id"] == run_id)


def test_the_open_work_in_the_backup_is_finished_and_nothing_repeats(restored, tmp_path):
    # Its agent comes back before a worker can find that the run was left idle.
    restored.post("/runs/open-idle/steps", "agent", step_id="mail", tool="mail", payload={})
    restored.post("/runs/open-idle/close", "agent")
    restored.stack.start(parts=["worker", "scheduler"])

    restored.post(f"/batches/{BATCHES['request']}/approve", "ben", reason="Agreed.")
    restored.post(f"/batches/{BATCHES['preview']}/confirm", reason="Go.")
    for name in ("halted", "paused"):
        restored.post(f"/batches/{BATCHES[name]}/resume", reason="Go on.")
    for run_id in ("refused", "order-refused", "task-refused"):
        shown = RELEASE["api"][f"{released_letter(run_id)}/plan"]
        restored.act("replay", run_id, plan_hash=shown["plan_hash"])
    restored.post(f"{released_letter('discarded')}/restore", reason="A mistake.")
    restored.act("replay", "discarded")
    restored.act("compensate", "partly-undone")
    restored.post(f"/replays/{RELEASE['replay_key']}/succeeded", "agent")
    for run_id in ("doubt", "worker-died", "order-worker-died"):
        restored.act("resolve", run_id, outcome="accepted", result={"id": f"ch_{run_id}"})
    restored.act("resolve", "compensating", outcome="rejected")
    restored.act("compensate", "compensating")

    for name in ("request", "preview", "running", "halted", "paused"):
        batch = f"/batches/{BATCHES[name]}"
        until(lambda batch=batch: restored.get(batch)["status"] == "done", seconds=60)
    for run_id, (status, _) in FINISHED.items():
        until(lambda run=run_id, status=status: restored.get(f"/runs/{run}")["status"] == status)
    progress = restored.get(f"/batches/{BATCHES['running']}")["progress"]
    assert (progress["succeeded"], progress["skipped"]) == (3, 1)

    effects = shop.effects(tmp_path / "ledger")
    by_run = {run_id: [] for run_id in FINISHED}
    for run_id, tool, _ in effects:
        by_run.setdefault(run_id, []).append(tool)
    assert by_run == {run_id: tools for run_id, (_, tools) in FINISHED.items()}
    keys = Counter(key for _, _, key in RELEASE["effects"] + effects)
    assert max(keys.values()) == 1
    assert [call.json["taskId"] for call in restored.source.requests] == ["task-refused"]
    assert "Traceback" not in restored.stack.log()
    restored.verify_audit_log()
