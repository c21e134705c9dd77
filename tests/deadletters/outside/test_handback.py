import pytest
from standardwebhooks import Webhook

from deadletters import actions, audit, recovery, stopped_runs
from deadletters.batches import controls, previews, waves
from deadletters.blockers import Blocker, Code
from deadletters.models import Letter
from deadletters.outside import handback
from deadletters.plans import Options
from deadletters.rules import running
from evidence import start_run
from evidence.catalog import catalog
from evidence.errors import ConfigError
from tests.deadletters.test_rules import AT_ONCE, let_them_work, switched_on
from tests.servers import DROP, Reply
from tests.support import ANA, act, blocked, drain, held, letter_of, plan_of, resolve, text

SECRET = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw"
PAYLOAD = {"id": 9007199254740993, "odd": "\x00\ud800", "password": "hunter22"}


class Source:
    """The other system: it reports to Nixie, and keeps the calls that it gets."""

    def __init__(self, server, agent, configure):
        self.server, self.agent, self._configure = server, agent, configure
        self.setup()

    def setup(self, settings=""):
        table = f'kind = "webhook"\nurl = "{self.server.url}"\nsecret_env = "SECRET"\n'
        self._configure(f"[sources.shop]\n{table}{settings}")

    def fails(self, task="t", done=("charge",), unknown=(), **more):
        trace = {
            "completedSteps": done,
            "lastCheckpoint": done and done[-1],
            "unknownSteps": unknown,
        }
        record = {
            "taskId": task,
            "source": "shop",
            "originalPayload": PAYLOAD,
            "executionTrace": trace,
        }
        return Letter.objects.get(pk=self.agent.post("/dead-letters", record | more).json()["id"])

    def succeeds(self, call=-1):
        return self.agent.post(f"/replays/{self.calls[call]['key']}/succeeded").json()["status"]

    @property
    def calls(self):
        return [Webhook(SECRET).verify(r.body, dict(r.headers)) for r in self.server.requests]


@pytest.fixture
def source(web_server, api, configure, monkeypatch):
    monkeypatch.setenv("SECRET", SECRET)
    return Source(web_server, api("agent"), configure)


def marks(**options):
    return {line.step.step_id: line.treatment for line in plan_of("t", **options).lines}


def test_a_replay_is_a_signed_call_and_is_not_success(source, signed_in):
    letter = source.fails()
    assert marks() == {"charge": "reused", "(replay)": "runs"}
    source.server.script(Reply(429))
    act("replay", "t"), drain()
    first, second = source.calls
    assert first == second and first["key"] == source.server.requests[0].headers["webhook-id"]
    assert (first["type"], first["taskId"], first["originalPayload"]) == ("replay", "t", PAYLOAD)
    assert first["executionTrace"] == {"completedSteps": ["charge"], "lastCheckpoint": "charge"}
    page = text(signed_in().get(letter.get_absolute_url()))
    assert "Handed back to shop. Whether it then succeeded is not known." in page
    assert "hunter22" not in page and "Attempt 2: accepted" in page
    assert [source.succeeds(), source.succeeds()] == ["succeeded"] * 2
    assert "went on and succeeded" in text(signed_in().get(letter.get_absolute_url()))
    assert source.agent.post("/replays/1-none/succeeded").status_code == 404


@pytest.mark.parametrize("early", [False, True])
def test_a_new_failure_links_to_the_old_letter_even_before_the_receipt(source, early):
    old = source.fails()
    if early:
        source.server.script(lambda _: source.fails() and DROP)
    act("replay", "t"), drain()
    new = source.fails()
    assert (new.previous, new.pending, new.doubt, Letter.objects.count()) == (old, True, False, 2)
    assert old.run.steps.get().status == "accepted"
    act("replay", "t"), drain()
    assert source.calls[0]["key"] != source.calls[1]["key"]
    assert source.succeeds(0) == "handed_back"  # the first replay is known to have failed


def test_a_lost_reply_is_doubt_until_the_source_reports(source):
    source.fails()
    source.server.script(DROP)
    act("replay", "t"), drain()
    doubt = letter_of("t")
    assert (doubt.doubt, doubt.completed_steps, len(source.calls)) == (True, ["charge"], 1)
    assert blocked("t")
    assert source.succeeds() == "succeeded" and letter_of("t").status == "resolved"


@pytest.mark.parametrize(
    ("verdict", "mark"), [("rejected", "runs"), ("accepted", "repeats_effect")]
)
def test_a_verdict_on_the_call_decides_whether_another_repeats(source, verdict, mark):
    source.fails()
    source.server.script(DROP)
    act("replay", "t"), drain()
    resolve("t", verdict, then="hold")
    assert marks()["(replay)"] == mark
    act("replay", "t", plan_hash=plan_of("t").hash), drain()
    assert (source.calls[0]["key"] == source.calls[1]["key"]) == (verdict == "rejected")


@pytest.mark.parametrize("then", ["report", "accepted", "rejected"])
def test_a_promised_report_that_never_comes_is_doubt(source, clock, signed_in, then):
    source.setup("report_within = 60")
    source.fails()
    act("replay", "t"), drain(), handback.sweep()
    assert letter_of("t").status == "replayed"
    clock(seconds=61)
    handback.sweep()
    letter = letter_of("t")
    assert (letter.reason, letter.error_code, letter.doubt) == (
        "unknown_outcome",
        "no_report",
        True,
    )
    assert "Did the task succeed?" in signed_in().get(letter.get_absolute_url()).text
    source.succeeds() if then == "report" else resolve("t", then)
    if then == "rejected":
        act("replay", "t"), drain()
        assert source.succeeds(0) == "succeeded"
        assert "contradicts a verdict" in signed_in().get("/").text
    assert letter_of("t").run.status == "succeeded" and not audit.verify().problem


def test_doubt_in_a_record_is_settled_before_anything_goes_back(source):
    source.fails(unknown=["mail", "text"])
    assert blocked("t") and blocked("t", "compensate")
    resolve("t", "accepted"), resolve("t", "rejected"), drain()
    assert letter_of("t").pending and not source.calls
    act("replay", "t"), drain()
    assert source.calls[0]["executionTrace"]["completedSteps"] == ["charge", "mail"]
    assert letter_of("t").run.status == "handed_back"


def test_a_replay_can_start_earlier_and_carry_an_edit(source):
    source.fails(done=["a", "b", "c"])
    assert list(marks(from_step="b").values()) == [
        "reused",
        "repeats_effect",
        "repeats_effect",
        "runs",
    ]
    act("replay", "t", from_step="b", plan_hash=plan_of("t", from_step="b").hash), drain()
    assert source.calls[0]["executionTrace"] == {"completedSteps": ["a"], "lastCheckpoint": "a"}
    source.fails(payloadProblem="It was cut short.")
    assert "cannot be sent as it stands. It was cut short." in blocked("t")
    source.server.script(Reply(400))
    act("replay", "t", payload={"id": 1, "password": "[masked]"}), drain()
    act("replay", "t"), drain()
    assert source.calls[2]["originalPayload"] == {"id": 1, "password": "hunter22"}
    assert letter_of("t").run.input == PAYLOAD


def test_a_mask_from_an_export_is_never_sent(source):
    source.fails(originalPayload={"password": "[masked]"})
    assert "in place of a secret" in blocked("t")


def test_an_edit_outlasts_a_compensation_that_fails(source):
    source.fails()
    source.server.script(Reply(400), Reply(400))
    act("replay", "t", payload={"to": "ben"}), drain()
    act("compensate", "t"), drain()
    act("replay", "t"), drain()
    assert (source.calls[2]["type"], source.calls[2]["originalPayload"]) == (
        "replay",
        {"to": "ben"},
    )


def test_a_compensation_after_a_restore_may_have_been_asked_for_already(source):
    source.fails()
    recovery.pause_everything(actor=ANA, reason="restored")
    assert plan_of("t", "compensate").lines[-1].treatment == "may_have_run"


def test_a_compensation_is_a_call_too_and_resumes_after_a_failure(source):
    source.fails()
    source.server.script(Reply(400))
    act("compensate", "t"), drain()
    assert letter_of("t").pending and "400" in letter_of("t").compensation_error
    act("compensate", "t"), drain()
    assert (letter_of("t").status, letter_of("t").effects) == ("compensated", 0)
    assert source.calls[0] == source.calls[1] and source.calls[0]["type"] == "compensate"


def test_a_compensation_that_was_under_way_elsewhere_returns_as_doubt(source, clock):
    source.fails(status="compensating")
    clock(hours=2)
    drain(), handback.sweep()
    assert (letter_of("t").pending, letter_of("t").doubt) == (True, True)
    resolve("t", "accepted"), drain()
    assert letter_of("t").status == "compensated" and not source.calls


def batch(**options):
    made = previews.preview(
        "replay", Letter.objects.all(), actor=ANA, scope="", options=Options(**options)
    )
    return controls.confirm(made.pk, actor=ANA, reason="mended") if made.totals["letters"] else made


def test_waves_wait_for_reports(source):
    source.setup("report_within = 60")
    for number in range(8):
        source.fails(f"t{number}")
    pk = batch().pk

    def turns():
        for _ in range(3):
            waves.turn(pk), drain()
        return len(source.calls)

    assert turns() == 1
    source.succeeds()
    assert turns() == 6
    source.fails("t1")
    assert (turns(), controls.find(pk).status) == (6, "halted")


def test_an_unknown_trace_may_repeat_so_batches_ask_and_rules_leave_it(source):
    source.fails(done=None)
    assert marks() == {"(replay)": "may_repeat"}
    assert held(batch()) == {"as the trace is not known": 1}
    rule = switched_on(**AT_ONCE, cap=2)
    switched_on(**AT_ONCE, action="discard", workflow="")
    let_them_work()
    assert running.forecast(rule).totals.held == {Blocker(Code.UNTRACED): 1}
    assert letter_of("t").pending
    asked = batch(may_repeat=True)
    let_them_work()
    assert (asked.totals["repeats"], controls.progress(asked)["handed_back"]) == (1, 1)
    assert "completedSteps" not in source.calls[0]["executionTrace"]


def test_a_rule_replays_what_is_safe_to_repeat_up_to_its_cap(source):
    source.setup("safe_to_repeat = true")
    switched_on(**AT_ONCE, cap=2)
    for _ in range(4):
        source.fails(done=None)
        let_them_work()
    assert len(source.calls) == 2


def test_an_agent_cannot_call_a_source(source):
    envelope = {"originalPayload": 1}
    start_run("r", "shop", steps=[{"step_id": "s", "tool": "source:shop", "payload": envelope}])
    drain()
    assert letter_of("r").error_code == "unknown_tool" and not source.calls


def test_a_discarded_letter_can_be_restored(source):
    letter = source.fails()
    act("discard", "t")
    with stopped_runs.locked(letter.pk) as case:
        actions.undo_discard(case, actor=ANA, reason="wanted")
    assert source.fails() == letter


def test_a_bad_secret_is_named_at_the_start(source, monkeypatch):
    monkeypatch.setenv("SECRET", "whsec_")
    with pytest.raises(ConfigError, match=r"sources\.shop\.secret_env: SECRET must hold"):
        catalog().check_secrets()
