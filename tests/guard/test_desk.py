"""A guarded run's letter says what is known, and settles it on one page."""

from deadletters import recovery
from deadletters.models import AuditEntry
from tests.guard.agent import Agent, pass_the_time_limits
from tests.support import ANA, act, drain, letter_of, status_of, step_of, text


def page(browser):
    return text(browser.get(letter_of("r").get_absolute_url()))


def resolve(browser, **fields):
    letter = letter_of("r")
    form = {"reason": "checked", "version": letter.version, **fields}
    return browser.post(f"{letter.get_absolute_url()}resolve/", form, follow=True)


def test_several_doubts_are_settled_on_one_page_and_then_the_run_waits_for_its_agent(
    agent, signed_in
):
    browser = signed_in()
    agent.ask("charge")
    agent.ask("mail")
    agent.go_silent()
    pass_the_time_limits()
    said = page(browser)
    for words in ("Did charge happen?", "Did mail happen?", "may only be cut off", "shop:1"):
        assert words in said
    assert "No process is serving support" in said
    first = resolve(browser, step_id="mail", outcome="rejected")
    assert "another step is still in doubt" in text(first)
    assert "If it goes on, mail is called again." in text(first)
    assert resolve(browser, step_id="mail", outcome="rejected").status_code == 409
    assert step_of("r", "charge").doubt
    resolve(browser, step_id="charge", outcome="accepted", then="continue")
    drain()
    assert "has been waiting for its agent" in page(browser)
    assert "waiting for its agent since" in text(browser.get("/runs/r/"))
    Agent(agent.api).jobs()
    assert "1 process is serving support" in page(browser)


def test_a_letter_without_effects_does_not_say_that_nothing_happened(agent, signed_in):
    agent.leave("failed", error={"code": "KeyError"})
    said = page(signed_in())
    assert "has not changed the world" not in said
    assert "what any other tool did is not known" in said


def test_a_diverged_letter_shows_both_calls_and_takes_the_verdict(agent, signed_in):
    browser = signed_in()
    agent.do("mail-1", {"body": "Thank you", "password": "hunter2hunter2"})
    agent.leave("paused")
    agent.restarted().ask("mail-2", {"body": "Many thanks", "password": "hunter2hunter2"})
    said = page(browser)
    assert ("Thank you" in said, "Many thanks" in said, "hunter2" in said) == (True, True, False)
    resolve(browser, outcome="same", then="hold")
    assert status_of("r") == "dead"
    entry = AuditEntry.objects.get(action="letter.match")
    assert (entry.actor, entry.reason, entry.detail["verdict"]) == ("ana", "checked", "same")
    act("replay", "r")
    assert agent.restarted().do("mail-3") == "reuse"


def test_its_undo_may_have_run_since_a_backup_and_is_then_in_doubt(agent, signed_in):
    browser = signed_in()
    agent.do("charge")
    agent.leave("failed", error={"code": "KeyError"})
    recovery.pause_everything(actor=ANA, reason="restored")
    assert "the undo of charge May have run since the backup" in page(browser)
    act("compensate", "r")
    drain()
    agent.restarted(offered=True).ask("charge:undo", tool="refund")
    said = page(browser)
    assert "The compensation is in doubt" in said and "whether the undo happened" in said


def test_a_models_answer_that_broke_the_code_can_be_asked_for_again(agent, signed_in):
    browser = signed_in()
    turn = {"declared": {"effect": "none", "turn": True}}
    agent.do("model-1", **turn)
    agent.do("charge")
    agent.leave("failed", error={"code": "KeyError"})
    assert "Ask the model again" not in page(browser)  # it might ask for another charge

    act("replay", "r")
    second = agent.restarted()
    second.do("model-2", **turn)
    second.do("read")
    second.leave("failed", error={"code": "IncompleteToolCall"})
    assert "Ask the model again: replay from model-2" in page(browser)

    act("replay", "r", from_step="model-2")
    third = agent.restarted()
    assert [third.do("model-1", **turn), third.do("charge")] == ["reuse", "reuse"]
    assert third.do("model-2", **turn) == "call"
