"""A plan says what becomes of an edit, what a replay may go on to, and when it cannot work."""

import pytest

from deadletters.batches import controls, previews, waves
from deadletters.models import AuditEntry, Letter
from deadletters.plans import Options
from evidence import Rejected, catalog, start_run
from evidence.errors import Conflict
from tests.evidence.test_workflows import deploy, replay, start
from tests.guard.agent import Agent
from tests.support import (
    ANA,
    BEN,
    act,
    blocked,
    drain,
    held,
    letter_of,
    plan_of,
    resolve,
    status_of,
    text,
)
from tests.world import LOST

NO = Rejected("No.")
EDIT = {"to": "new"}
SENSITIVE = "approvals.sensitive = true\n"


def fates(**options):
    return {line.name: line.edit for line in plan_of("r", **options).lines if line.edit}


def page(client, query=""):
    return text(client.get(letter_of("r").get_absolute_url() + query))


def answer(run, _):
    draft = run.step("draft", "draft", {})
    run.step("mail", "mail", {"to": "old", "text": draft["id"]})


def preview():
    letters = Letter.objects.filter(status="pending_review")
    return previews.preview("replay", letters, actor=ANA, scope="all", options=Options())


class TestAnEarlierEdit:
    @pytest.fixture
    def edited(self, world):
        world.script("draft", lambda: {"id": "first"})
        world.script("mail", NO, NO)
        start(answer)
        replay(payload=EDIT)

    @pytest.mark.parametrize(("draft", "to"), [("first", "new"), ("second", "old")])
    def test_may_be_lost_if_the_model_is_asked_again(
        self, world, edited, api, signed_in, draft, to
    ):
        assert fates() == {"mail": "kept"}
        plan = api().get(f"/dead-letters/{letter_of('r').pk}/plan", from_step="draft").json()
        assert plan["edits"] == {"mail": "may_be_lost"}
        assert "mail goes out without the edit" in page(signed_in(), "?from_step=draft")
        world.script("draft", lambda: {"id": draft})
        replay(from_step="draft")
        assert [mail["to"] for mail in world.effects("mail")] == [to]
        entry = AuditEntry.objects.filter(action="letter.replay").latest("pk")
        assert entry.detail["may_lose_edits"] == ["mail"]

    def test_is_still_offered_after_a_rewind_that_fails_early(self, world, edited):
        world.script("draft", NO, lambda: {"id": "first"})
        replay(from_step="draft")
        assert fates() == {"mail": "may_be_lost"}
        replay()
        assert (status_of("r"), world.effects("mail")) == ("succeeded", [EDIT])

    def test_is_kept_by_a_list_of_steps(self, world):
        world.fail("r", "draft", "mail", how=NO)
        world.script("mail", NO)
        replay(payload=EDIT)
        assert fates(from_step="draft") == {"mail": "kept"}
        replay(from_step="draft")
        assert world.effects("mail") == [EDIT]

    def test_of_a_guarded_call_waits_for_a_word_on_the_reworded_one(self, api, signed_in):
        def mail_fails(process):
            process.do("read")
            process.ask("mail")
            process.report("mail", "rejected", code="no")
            process.leave("failed", error={"code": "no"})

        agent = Agent(api("agent"))
        agent.enter()
        mail_fails(agent)
        replay(payload=EDIT)
        mail_fails(agent.restarted())
        assert (fates(), fates(from_step="read")) == ({"mail": "kept"}, {"mail": "may_be_lost"})
        replay(from_step="read")
        assert agent.restarted().ask("mail-2")["code"] == "diverged"
        assert "New: run it as well, without the edit" in page(signed_in())

    def test_of_a_workers_call_in_a_guarded_run_is_lost(self, world, api):
        world.script("mail", NO, NO)
        agent = Agent(api("agent"))
        agent.enter()
        agent.do("read")
        agent.ask("mail", declared=None)
        drain()
        replay(payload=EDIT)
        assert fates(from_step="read") == {"mail": "lost"}
        replay(from_step="read")
        assert world.effects("mail") == []

    @pytest.mark.parametrize(("put_back", "to"), [(False, "other"), (True, "new")])
    def test_that_no_longer_fits_is_refused_with_the_way_out(
        self, world, edited, signed_in, put_back, to
    ):
        deploy(
            lambda run, _: [
                run.step("draft", "draft", {}),
                run.step("mail", "mail", {"to": "other"}),
            ]
        )
        replay()
        assert letter_of("r").reason == "workflow_changed"
        for options in ({}, {"payload": {"to": "newer"}}):
            with pytest.raises(Conflict, match="Start from mail"):
                act("replay", "r", **options)
        assert held(preview()) == {"by an edit that no longer fits the code": 1}
        said = page(signed_in())
        assert "after draft draft mail" in said  # the choice of a start
        assert "Cannot go on here" in said
        assert fates(from_step="mail") == {"mail": "may_be_lost"}
        if put_back:
            deploy(answer)
        replay(from_step="mail")
        assert (status_of("r"), world.effects("mail")[0]["to"]) == ("succeeded", to)


class TestAReplayThatWouldFail:
    def test_at_a_step_that_has_happened_depends_on_the_code(self, world, signed_in):
        world.script("mail", NO)
        start(answer)
        deploy(lambda run, _: run.step("draft", "draft", {"new": True}))
        replay()
        assert plan_of("r").misfit.step_id == "draft"
        assert plan_of("r", from_step="draft").misfit is None
        assert "this replay stops at draft again" in page(signed_in())
        deploy(answer)
        replay()
        assert status_of("r") == "succeeded"

    def test_at_a_call_that_has_moved_to_a_worker_lets_the_agent_ask_anew(self, world, api):
        agent = Agent(api("agent"))
        agent.enter()
        agent.ask("mail")
        agent.report("mail", "rejected", code="no")
        agent.leave("failed", error={"code": "no"})
        for told in ("stop", "wait"):
            replay()
            assert agent.restarted().ask("mail", declared=None)["action"] == told
        drain()
        assert world.effects() == ["mail"]

    def test_without_its_workflow_is_refused_until_that_is_back(self, world):
        deploy(answer)
        start_run("r", "flow")
        catalog.python_workflows.clear()
        catalog.catalog.cache_clear()
        drain()
        assert "No workflow is named flow" in blocked("r")
        deploy(answer)
        replay()
        assert status_of("r") == "succeeded"

    @pytest.mark.parametrize("is_open", [False, True])
    def test_at_an_invalid_action_is_refused_until_that_is_mended(self, world, is_open):
        world.setup('workflows.shop.tools = ["draft"]')
        world.start("r", "mail", open=is_open)
        drain()
        assert "mail would be refused again: 'shop' may not use" in blocked("r")
        world.setup()
        replay()
        assert world.effects() == ["mail"]


class TestASensitiveStepFurtherOn:
    def flow(self, run, _):
        run.step("mail", "mail", {})
        run.step("charge", "charge", {})

    def test_needs_a_second_operator(self, world):
        world.setup(SENSITIVE, charge={"sensitive": True})
        world.script("mail", NO)
        start(self.flow)
        batch = controls.confirm(preview().pk, actor=ANA, reason="go")
        assert batch.status == "awaiting_approval"
        controls.stop(batch.pk, actor=ANA, reason="one at a time")
        request = act("replay", "r")
        drain()
        assert world.effects() == []
        controls.approve(request.pk, actor=BEN, reason="agreed")
        waves.advance()
        drain()
        assert world.effects() == ["mail", "charge"]

    def test_is_not_reached_by_a_verdict(self, world):
        world.setup(SENSITIVE + "[workflows.flow]", charge={"sensitive": True})
        world.script("mail", LOST)
        start(self.flow)
        with pytest.raises(Conflict, match="may go on to the sensitive tool charge"):
            resolve("r", "accepted", result={"id": "m_1"})

    def test_does_not_count_outside_the_workflows_tools(self, world):
        world.setup(
            SENSITIVE + 'workflows.flow.tools = ["draft", "mail"]', charge={"sensitive": True}
        )
        world.script("mail", NO)
        start(answer)
        assert plan_of("r").needs_approval is None

    def test_counts_for_an_open_run_unless_it_is_closed(self, world):
        world.setup(SENSITIVE, charge={"sensitive": True})
        world.fail("r", "mail", how=NO, open=True)
        assert plan_of("r").needs_approval and not plan_of("r", close=True).needs_approval

    @pytest.mark.parametrize(
        ("table", "declared", "reached"),
        [
            ("", ["wire"], ["wire"]),
            ('tools.wire = { kind = "guarded", sensitive = true }', [], ["wire"]),
            ('tools.wire = { kind = "guarded", sensitive = false }', ["wire"], []),
        ],
    )
    def test_counts_for_a_guarded_run_that_has_not_called_it(
        self, api, configure, table, declared, reached
    ):
        configure(SENSITIVE + table)
        agent = Agent(api("agent"))
        agent.enter(sensitive=declared)
        agent.leave("failed", error={"code": "KeyError"})
        plan = plan_of("r")
        assert (plan.may_reach, bool(plan.needs_approval)) == (reached, bool(reached))
