"""Works every feature for one person, so that a search of the database can tell what is left."""

import io
import json
from base64 import b64encode

from django.contrib.admin.models import LogEntry
from django.contrib.sessions.backends.db import SessionStore

from dashboard.measures import rollups
from dashboard.models import Schedule, User
from dashboard.notices import reports
from deadletters import approvals, claims, exports
from deadletters.batches import controls, previews, waves
from deadletters.models import Letter
from deadletters.outside import imports
from deadletters.plans import Options
from evidence import Rejected, start_run
from evidence.models import EventKind
from evidence.reconciliation import deliveries
from tests.erasure.conftest import ADDRESS
from tests.guard.agent import Agent
from tests.support import ANA, BEN, act, drain, letter_of, plan_of, resolve, step_of
from tests.waiting import helpers
from tests.world import LOST

# Nobody searches for these. They must go because they are in the person's runs.
PRIVATE = "Wexford Lane"
ENCODED = b64encode(f"To: {ADDRESS.upper()}\r\n\r\nHello".encode()).decode()
ANY_TRACE = f"zora|quill|wexford|{ENCODED[:24]}"
PAYLOAD = {"to": ADDRESS, "street": PRIVATE}
RECORD = {
    "taskId": f"welcome-{ADDRESS}",
    "source": "shop",
    "originalPayload": PAYLOAD,
    "failureReason": {"errorMessage": f"No such street as {PRIVATE}", "traceback": PRIVATE},
    "executionTrace": {"completedSteps": [f"mail {ADDRESS}"], "lastCheckpoint": "mail zora.quill"},
    "effects": [
        {
            "step": f"mail {ADDRESS}",
            "tool": "mail",
            "recipients": [ADDRESS],
            "notDelivered": {ADDRESS: f"Bounced: {PRIVATE}"},
        }
    ],
}


def load(text, **options):
    file = io.BytesIO(text.encode())
    *_, progress = imports.run(file, "in.jsonl", actor=ANA, dry_run=False, **options)
    return str(progress)


def start(run_id, payload=PAYLOAD, *, tool="mail", subject=ADDRESS, **step):
    steps = [{"step_id": tool, "tool": tool, "payload": payload} | step]
    start_run(run_id, "shop", steps=steps, subject=subject)


def work(world, told, api, signed_in):
    """Returns an export that was made while her letters were open."""
    toml = f"{told.toml}\napprovals.sensitive = true"
    world.setup(toml, reserve={"approve_if": {}}, pay={"sensitive": True})
    _failures(world)
    load(json.dumps(RECORD))
    load(json.dumps(RECORD | {"enqueuedAt": "2026-01-01T00:00:00Z"}))  # joins its letter
    start("zora.quill-queued")
    rollups.roll_up()
    drain()
    told()
    report = reports.last_day()
    report.save()
    Schedule.objects.create(name="daily")
    export = "".join(exports.letters(Letter.objects.all(), "jsonl"))
    _settle(world, signed_in)
    _waits(api)
    _guarded(api)
    told()
    return export


def _failures(world):
    world.script("mail", Rejected(f"{PRIVATE} is no street of {ADDRESS}"), LOST)
    decision = {"rationale": f"She moved to {PRIVATE}"}
    start("zora.quill-refused", intent=f"Write to {PRIVATE}", decision=decision)
    drain()
    start("lost", subject=None, step_id=f"mail:{ADDRESS}")  # hers by its address alone
    drain()
    world.script("pay", Rejected(f"Declined at {PRIVATE}"))
    start("sensitive", {"street": PRIVATE}, tool="pay", subject=ADDRESS.upper())
    drain()


def _settle(world, signed_in):
    letter = letter_of("zora.quill-refused")
    claims.add_note(letter, actor=ANA, text=f"Rang her at {PRIVATE}")
    claims.add_note(letter.cause, actor=ANA, text=f"All about {PRIVATE}")
    letters, scope = previews.by_filter({"q": ADDRESS, "reason": "rejected", "tool": "mail"})
    batch = previews.preview("discard", letters, actor=ANA, scope=scope, options=Options())
    controls.confirm(batch.pk, actor=ANA, reason=f"She left {PRIVATE}")

    edit = {"payload": {"street": f"2 {PRIVATE}"}}
    shown = plan_of("sensitive", **edit).hash
    request = act("replay", "sensitive", reason=f"It is 2 {PRIVATE}", plan_hash=shown, **edit)
    controls.approve(request.pk, actor=BEN, reason=f"Yes, {PRIVATE}")

    receipt = {"provider_message_id": "m-1", "result": {"at": PRIVATE}}
    resolve("lost", "accepted", reason=f"It came to {PRIVATE}", **receipt)
    for external_id, message_id in ((f"bounce {ADDRESS}", "m-1"), ("stray", "m-2")):
        deliveries.record(
            provider=step_of("lost", f"mail:{ADDRESS}").provider,
            kind=EventKind.BOUNCED,
            external_id=external_id,
            provider_message_id=message_id,
            message=f"{ADDRESS}: no mailbox",
        )
    act("discard", RECORD["taskId"], reason=f"Not for {PRIVATE}")
    for _ in range(3):
        waves.advance()
        drain()


def _waits(api):
    def flow(run, given):
        run.step("reserve", "reserve", given)
        return run.wait_for("wait", "moved")

    helpers.start(flow, "flow", input=PAYLOAD, metadata={"street": PRIVATE})
    approvals.approve(helpers.asked("flow").pk, actor=ANA, reason=f"{PRIVATE} is right")
    drain()
    signal = {"signal_id": f"moved-{ADDRESS}", "name": "moved", "data": PRIVATE}
    assert api("agent").post("/runs/flow/signals", signal).status_code == 201
    drain()


def _guarded(api):
    agent = Agent(api("agent"), "chat-zora_quill")
    agent.enter(subject=ADDRESS, input={"said": f"I live at {PRIVATE}"})
    turn = {"effect": "none", "turn": True}
    agent.ask("model-1", {"messages": [{"role": "user", "content": PRIVATE}]}, declared=turn)
    agent.report("model-1", result={"content": f"{PRIVATE}, noted"})
    agent.do("charge-1", {"street": PRIVATE})
    agent.go_silent()
    agent.restarted().ask("charge-2", {"street": PRIVATE.upper()})
    assert letter_of("chat-zora_quill").diverged
    act("discard", "chat-zora_quill")


def mention(world, signed_in):
    """Other people's work, which names her in several spellings."""
    spellings = {
        "to": "bob@example.org",
        "cc": [ADDRESS.title(), "eve@example.org"],
        "link": "https://shop.example/?who=zora.quill%40example.org&page=2",
        "json": json.dumps({"a": f"x\n{ADDRESS}"}).replace("@", "\\u0040"),
        "raw": ENCODED,
        ADDRESS: "as a key",
    }
    world.script("mail", Rejected(f"Mailbox <{ADDRESS}> is full"))
    start("bobs", spellings, subject="bob@example.org")
    drain()
    claims.add_note(letter_of("bobs"), actor=ANA, text=f"Bob knows {ADDRESS}.")
    act("discard", "bobs", reason=f"Asked {ADDRESS} about it")

    start("zora.quill-cancelled")
    page = signed_in()
    form = {"runs": step_of("zora.quill-cancelled", "mail").run_id, "reason": PRIVATE}
    assert page.post("/cancel/confirm/", form | {"csrfmiddlewaretoken": "x"}).status_code == 302
    act("discard", "zora.quill-cancelled")
    LogEntry.objects.create(user=User.objects.first(), object_repr=ADDRESS, action_flag=2)
    session = SessionStore()
    session["_messages"] = f'[["__json_message",0,25,"{ADDRESS} is cancelled."]]'
    session.create()
    return session.session_key
