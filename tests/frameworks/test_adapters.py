"""Each framework's real agent, in processes that are killed. The cases run side by side."""

from functools import partial

from deadletters.spending import runs
from tests.docs.blocks import ROOT, blocks
from tests.frameworks import cases
from tests.frameworks.cases import CHARGE, MAIL, agent
from tests.frameworks.trials import AFTER_THE_CHARGE, AT_THE_THIRD_TURN, by_name
from tests.support import act


def test_the_adapters(trials):
    started = trials("with_pydantic_ai", "with_openai_agents", "with_langchain")
    started.run(pydantic_ai_cases() | openai_agents_cases() | langchain_and_langgraph_cases())


def test_the_manual_quotes_the_examples():
    examples = [set(path.read_text().splitlines()) for path in ROOT.glob("examples/with_*.py")]
    quotes = blocks("docs/guides/agents/frameworks.md", "python")
    assert len(quotes) == 4
    for quote in quotes:
        assert any(lines.issuperset(quote.splitlines()) for lines in examples), quote


def pydantic_ai_cases():
    own = by_name(model_retry_is_a_refusal)
    shared = cases.shared("pydantic_ai", "with_run_stream", "with_run_stream_sync")
    return shared | own


def model_retry_is_a_refusal(case):
    run = agent(case, "pydantic_ai", "with_approval")
    case.plan([("charge", {"cents": -1})], [CHARGE])
    case.at(AT_THE_THIRD_TURN, case.kill)
    assert run() is None
    assert "value" in run()
    assert [step.status for step in case.steps(tool="charge")] == ["rejected", "accepted"]
    assert "above zero" in case.model.questions(case.customer)[-1]["messages"][-3]["content"]
    assert case.applied == [1, 0]


def openai_agents_cases():
    own = by_name(a_handoff_is_guarded_too, an_unusable_answer_is_asked_for_again)
    shared = cases.shared("openai_agents", "on_responses", "streamed_on_responses")
    return shared | own


def an_unusable_answer_is_asked_for_again(case):
    run = agent(case, "openai_agents")
    case.plan([CHARGE], [("no_such_tool", {})])
    assert "ModelBehaviorError" in run()["error"]
    case.plan([CHARGE], [MAIL])
    act("replay", case.customer, from_step=case.steps(tool="model").last().step_id)
    assert "value" in run()
    assert case.applied == [1, 1]


def a_handoff_is_guarded_too(case):
    run = agent(case, "openai_agents", "after_a_handoff")
    case.plan([("transfer_to_support", {})], [CHARGE, MAIL])
    case.at(AT_THE_THIRD_TURN, case.kill)
    assert run() is None
    assert "value" in run()
    assert [case.asked(turn) for turn in range(3)] == [1, 1, 2]
    assert case.applied == [1, 1]


def langchain_and_langgraph_cases():
    own = by_name(
        a_checkpoint_resumes_amid_its_tools,
        a_call_without_a_result_is_not_met,
        commands_and_messages_come_back,
        a_breakpoint_leaves_the_run_open,
        a_structured_response_comes_back,
        refused_output_is_paid_for,
    )
    own["retried-inside-the-guard"] = partial(a_retried_tool_repeats_no_effect, guard_at=0)
    own["retried-outside-the-guard"] = partial(a_retried_tool_repeats_no_effect, guard_at=1)
    shared = cases.shared("langchain", "streamed_async")
    shared |= cases.shared("langgraph", "streamed_async")
    return shared | own


def refused_output_is_paid_for(case):
    case.plan()
    failure = agent(case, "langchain", "structured_by_the_provider")()
    assert "StructuredOutputValidationError" in failure["error"]
    spent = runs.of(case.steps().get().run)
    assert (spent.failed_calls.calls, spent.failed_calls.input_tokens) == (1, 40)


def a_checkpoint_resumes_amid_its_tools(case):
    run = agent(case, "langgraph", "from_its_checkpoint")
    case.plan([MAIL], [CHARGE], [MAIL])
    case.at(AFTER_THE_CHARGE, case.kill)
    assert run() is None
    case.settle()
    assert "value" in run()
    assert case.verdicts == ["charge"]
    assert case.applied == [1, 2]


def a_call_without_a_result_is_not_met(case):
    """The thread is asked again, so the model sees no sign of the charge, and wants another."""
    run = agent(case, "langgraph", "from_its_checkpoint")
    case.plan([CHARGE], [CHARGE])
    case.at(AFTER_THE_CHARGE, case.kill)
    assert run() is None
    case.settle()
    assert "Stopped" in run(asks_again=True)["error"]
    assert case.letter.reason == "diverged"
    assert case.applied == [1, 0]


def commands_and_messages_come_back(case):
    run = agent(case, "langgraph", "with_its_own_results")
    assert run() == {"value": [500, "charge_1", "It bounced.", "error"]}
    assert run() == {"value": [500, "charge_1", "It bounced.", "error"]}
    assert case.applied == [1, 1]


def a_breakpoint_leaves_the_run_open(case):
    run = agent(case, "langchain", "with_a_breakpoint")
    assert "value" in run(steps=0)
    assert case.status == "running"
    assert "value" in run(steps=2)
    assert case.status == "succeeded"
    assert case.applied == [1, 1]


def a_retried_tool_repeats_no_effect(case, guard_at):
    run = agent(case, "langchain", "with_a_tool_that_fails_once")
    assert run(guard_at=guard_at) == {"value": 0}
    assert case.applied == [1, 1]


def a_structured_response_comes_back(case):
    run = agent(case, "langchain", "structured")
    case.plan([CHARGE], [("Summary", {"cents": 500})])
    assert run() == {"value": "Summary(cents=500)"}
    assert run() == {"value": "Summary(cents=500)"}
    assert case.asked(1) == 1
