"""What every adapter must do. Each case takes a `Case`, and the framework's name."""

from functools import partial

from deadletters.spending import runs
from tests.frameworks import trials
from tests.frameworks.ledger import MOST_CENTS
from tests.frameworks.model import NAME
from tests.frameworks.tools import NEEDS_A_YES
from tests.support import resolve, until

WORK = "tests.frameworks.tools:work"
SERVE = "tests.frameworks.tools:serve"
EXAMPLE = "tests.frameworks.forks:run_example"
CHARGE = ("charge", {"cents": 500})
MAIL = ("mail", {"text": "Hello."})
WAYS_TO_WAIT = {
    "pydantic_ai": "streamed",
    "openai_agents": "streamed",
    "langchain": "awaited",
    "langgraph": "from_its_checkpoint",
}


def shared(framework, *other_ways):
    """By name. `other_ways` are the framework's own ways of running an agent."""
    kills = {
        "killed-before-the-call": ("plain", trials.BEFORE_THE_CHARGE),
        "killed-after-the-effect": ("streamed", trials.AFTER_THE_CHARGE),
        "killed-after-the-receipt": ("awaited", trials.AFTER_ITS_RECEIPT),
        "killed-in-a-model-call": ("streamed", trials.AT_THE_SECOND_TURN),
    }
    cases = {name: partial(survives_a_kill, way=way, at=at) for name, (way, at) in kills.items()}
    for way in other_ways:
        cases[way] = partial(is_resumed_and_delivered_again, way=way)
    cases["waits"] = partial(leaves_while_a_person_is_asked, way=WAYS_TO_WAIT[framework])
    for case in (
        a_second_delivery_gets_the_record,
        reused_ids_are_told_apart,
        a_refusal_is_met_again,
        doubt_is_not_swallowed,
        the_model_hears_of_a_verdict_without_a_result,
        a_failed_turn_is_asked_again,
        new_instructions_diverge,
        an_approval_leaves_the_run_open,
        the_example_runs,
    ):
        cases[case.__name__] = case
    return {
        f"{framework}-{name}": partial(case, framework=framework) for name, case in cases.items()
    }


def agent(case, framework, way="plain"):
    """A function that runs the agent's process to its end."""
    return partial(case.run, WORK, framework=framework, way=way)


def survives_a_kill(case, framework, way, at):
    run = agent(case, framework, way)
    case.at(at, case.kill)
    assert run() is None
    case.settle()
    assert run()["value"].startswith("All is done.")

    assert case.status == "succeeded"
    assert case.applied == [1, 1]
    assert len(case.verdicts) == len(set(case.verdicts))
    if at in (trials.BEFORE_THE_CHARGE, trials.AFTER_THE_CHARGE):
        assert "charge" in case.verdicts
    else:
        assert "charge" not in case.verdicts
    for turn in range(3):
        assert case.asked(turn) == (2 if at == ("model", turn) else 1)


def is_resumed_and_delivered_again(case, framework, way):
    run = agent(case, framework, way)
    if framework == "pydantic_ai":  # its `run_stream` takes the first text for the answer
        case.model.wordless.add(case.customer)
    case.at(trials.AT_THE_THIRD_TURN, case.kill)
    assert run() is None
    resumed = run()
    assert resumed["value"].startswith("All is done.")
    assert run() == resumed
    assert case.applied == [1, 1]
    assert [case.asked(turn) for turn in range(3)] == [1, 1, 2]
    has_the_usage_of_each_answer(case)
    spent = runs.of(case.steps().first().run).total  # the turn that was cut off counts too
    assert (spent.calls, spent.no_usage, spent.input_tokens) == (4, 1, 120)


def a_second_delivery_gets_the_record(case, framework):
    first = agent(case, framework)()
    assert agent(case, framework, "streamed")() == first
    assert first["value"].startswith("All is done.")
    assert case.applied == [1, 1]
    assert len(case.model.questions(case.customer)) == 3

    assert case.steps(tool="charge").get().rationale.startswith("The ticket calls for this.")
    turns = case.steps(tool="model")
    assert [list(turn.payload) for turn in turns] == [["question"]] * 3
    has_the_usage_of_each_answer(case)


def has_the_usage_of_each_answer(case):
    turns = case.steps(tool="model")
    (version,) = {turn.prompt_version for turn in turns}
    for turn in turns:
        detail = turn.evidence.get(outcome="accepted").detail
        assert detail.pop("endpoint").rstrip("/") == case.model.base_url
        assert detail == {
            "model": NAME,
            "prompt_version": version,
            "input_tokens": 40,
            "output_tokens": 12,
            "cache_read_tokens": 16,
            "cache_write_tokens": 8,
            "reasoning_tokens": 5,
        }


def reused_ids_are_told_apart(case, framework):
    """Three charges are alike in all but their turn and place."""
    run = agent(case, framework)
    if framework != "openai_agents":  # that SDK runs an id only once, with or without a guard
        case.model.reuses_ids.add(case.customer)
    case.plan([CHARGE, CHARGE], [CHARGE])
    case.at(trials.AT_THE_THIRD_TURN, case.kill)
    assert run() is None
    assert "value" in run()
    assert case.applied == [3, 0]
    assert case.status == "succeeded"
    assert case.letter is None


def a_refusal_is_met_again(case, framework):
    run = agent(case, framework)
    case.plan([("charge", {"cents": MOST_CENTS + 1})], [MAIL])
    case.at(trials.AT_THE_SECOND_TURN, case.kill)
    assert run() is None
    assert "value" in run()
    assert "declined" in case.model.questions(case.customer)[-1]["messages"][-3]["content"]
    assert case.steps(tool="charge").get().attempts == 1
    assert case.applied == [0, 1]


def doubt_is_not_swallowed(case, framework):
    """After the verdict, `serve` finishes the run."""
    run = agent(case, framework, "awaited")
    case.at(trials.AFTER_THE_CHARGE, lambda: True)
    assert "Stopped" in run(workflow=case.customer)["error"]
    assert case.asked(2) == 0
    case.wait_until_let_go()
    assert case.letter.reason == "unknown_outcome"
    case.settle()
    assert case.verdicts == ["charge"]  # the mail beside it was recorded, or never begun
    serving = case.forks.start(SERVE, framework=framework, way="plain", workflow=case.customer)
    until(lambda: case.status == "succeeded", 60)
    serving.kill()
    assert case.applied == [1, 1]


def the_model_hears_of_a_verdict_without_a_result(case, framework):
    """A model that read `null` might take the charge for failed, and ask for another."""
    run = agent(case, framework)
    case.plan([CHARGE])
    case.at(trials.AFTER_THE_CHARGE, lambda: True)
    assert "Stopped" in run()["error"]
    case.wait_until_let_go()
    resolve(case.customer, outcome="accepted")
    assert "value" in run()
    assert "has been made" in case.model.questions(case.customer)[-1]["messages"][-1]["content"]


def a_failed_turn_is_asked_again(case, framework):
    run = agent(case, framework, "streamed")
    case.at(trials.AT_THE_THIRD_TURN, lambda: True)
    assert "not available" in run()["message"]
    assert case.letter.reason == "workflow_error"
    case.settle()
    assert run()["value"].startswith("All is done.")
    assert case.applied == [1, 1]
    assert [case.asked(turn) for turn in range(3)] == [1, 1, 2]


def new_instructions_diverge(case, framework):
    """No stored turn fits, so the model is asked anew, and its calls have new ids."""
    case.plan([CHARGE])
    case.at(trials.AT_THE_SECOND_TURN, case.kill)
    assert agent(case, framework)() is None
    run = partial(case.run, f"{WORK}_after_a_release", framework=framework, way="plain")
    assert run()["message"].count("has stopped") == 1
    assert case.letter.reason == "diverged"
    case.say_the_same()
    assert run()["value"].startswith("All is done.")
    assert case.applied == [1, 0]


def an_approval_leaves_the_run_open(case, framework):
    """The second process has a restored history, so its mail is no repeat of the first one's."""
    run = agent(case, framework, "with_approval")
    case.plan([MAIL], [("charge", {"cents": 5000})], [MAIL])
    assert "value" in run()
    assert case.status == "running"
    assert case.applied == [0, 1]

    assert run(approve=True)["value"].startswith("All is done.")
    assert case.status == "succeeded"
    assert case.applied == [1, 2]
    assert case.letter is None
    assert case.steps(tool="charge").get().payload == {"customer": case.customer, "cents": 5000}


def leaves_while_a_person_is_asked(case, framework, way):
    """Once for a yes, and once for a no, which the model is shown."""
    large = ("charge", {"cents": NEEDS_A_YES})
    case.plan([large, MAIL], [large])
    wait = partial(case.run, f"{WORK}_until_it_waits", framework=framework, way=way)
    assert wait() == {"value": "Waiting"}
    assert case.applied == [0, 1]
    case.approve()
    assert wait() == {"value": "Waiting"}
    case.decline()
    assert agent(case, framework, way)()["value"].startswith("All is done.")
    assert "too much" in str(case.model.questions(case.customer)[-1])
    assert case.applied == [1, 1]
    assert [case.asked(turn) for turn in range(3)] == [1, 1, 1]


def the_example_runs(case, framework):
    arguments = [case.customer, f"Renew the plan of {case.customer}"]
    printed = case.run(EXAMPLE, name=f"with_{framework}.py", arguments=arguments)["value"]
    assert printed.count("Charged") == printed.count("Mailed") == printed.count("All is done") == 1
    assert case.status == "succeeded"
