"""A check is left out only where it could remove no row."""

import operator
import random

import pytest
from django.db.models import Exists, F, OuterRef, Q

from dashboard.access.scoping import compiler
from deadletters.models import Cause, Letter
from evidence import bulk, teams
from evidence.models import Attempt, Run, Step
from tests.support import letter_of
from tests.teams.company import OURS, THEIRS, record

# For each model, the ways from it to a run, a step or a cause
WAYS = {
    Run: {"pk": Run, "steps": Step, "letters__cause": Cause},
    Step: {"pk": Step, "run": Run, "undoes": Step},
    Attempt: {"step": Step, "step__run": Run},
    Letter: {"run": Run, "step": Step, "cause": Cause},
    Cause: {"pk": Cause, "letters__run": Run},
}
NAMES = {
    "workflow": [f"{OURS}-flow", f"{THEIRS}-flow", f"{OURS}-queue", ""],
    "source": [f"{OURS}-queue", f"{THEIRS}-queue", f"{OURS}-flow", ""],
}


@pytest.fixture
def work(company):
    for team in (OURS, THEIRS):
        company.fail(team, f"{team}-run")
        company.api(team).post("/dead-letters", record(team))


def ids(rows):
    return set(rows.values_list("pk", flat=True))


def is_checked(rows):
    return f"{OURS}-agent" in str(rows.query)  # a workflow that only the team's condition names


def any_lookup(dice, model, everyone):
    way, other = dice.choice(list(WAYS[model].items()))
    some = dice.sample(sorted(everyone[other]), dice.randint(1, 2))
    column = dice.choice(list(NAMES))
    names = dice.sample(NAMES[column], dice.randint(1, 2))
    same_row = other.objects.filter(pk=OuterRef(way))
    lookups = [
        Q(**{way: some[0]}),
        Q(**{f"{way}__in": some}),
        Q(**{f"{way}__gte": some[0]}),
        Q(**{f"{way}__in": other.objects.all()}),
        Q(**{f"{way}__in": same_row}),
        Q(Exists(same_row)),
        Q(**{way: F(way)}),
    ]
    if other is not Step:
        field = f"{way}__{column}".removeprefix("pk__")
        lookups += [Q(**{field: names[0]}), Q(**{f"{field}__in": names})]
    return dice.choice(lookups)


def any_condition(dice, model, everyone, depth=2):
    if depth == 0 or dice.random() < 0.4:
        condition = any_lookup(dice, model, everyone)
    else:
        join = dice.choice([operator.and_, operator.or_, operator.xor])
        condition = join(*(any_condition(dice, model, everyone, depth - 1) for _ in range(2)))
    if dice.random() < 0.2:
        return ~condition
    return condition


def test_no_condition_finds_a_row_of_another_team(work):
    dice = random.Random(0)
    everyone = {model: ids(model.objects) for model in WAYS}
    unchecked = 0
    with teams.reaching([OURS]):
        ours = {model: ids(model.objects) for model in WAYS}
        assert all(set() < ours[model] < everyone[model] for model in WAYS)
        for _ in range(400):
            model = dice.choice(list(WAYS))
            rows = model.objects.filter(any_condition(dice, model, everyone))
            with teams.everything():
                matching = ids(rows)
            assert ids(rows) == matching & ours[model], rows.query
            unchecked += not is_checked(rows)
    assert unchecked > 10


def test_what_goes_with_a_found_row_is_not_checked_again(work):
    run = Run.objects.get(run_id=f"{OURS}-run")
    steps = Step.objects.filter(run=run)
    with teams.reaching([OURS]):
        assert is_checked(steps)
        Run.objects.get(pk=run.pk)
        assert not is_checked(steps)
        step_ids = [step.pk for step in bulk.read(steps)]
        assert not is_checked(Attempt.objects.filter(step__id__among=step_ids))
    with teams.reaching([OURS]):
        assert is_checked(steps)


def test_a_row_that_a_wider_reach_found_is_still_checked(work):
    run = Run.objects.get(run_id=f"{THEIRS}-run")
    with teams.reaching([OURS, THEIRS]):
        assert run in list(Run.objects.all())
        with teams.on_behalf_of([OURS]):
            assert not Step.objects.filter(run=run)
            with teams.everything():
                assert run in list(Run.objects.all())
            assert not Step.objects.filter(run=run)


def test_only_a_rows_own_id_counts_as_found(work):
    theirs = Run.objects.get(run_id=f"{THEIRS}-run")
    ours = Run.objects.filter(run_id=f"{OURS}-run")
    ours.update(revision=theirs.pk)
    with teams.reaching([OURS]):
        assert ours.values_list("revision", "pk").get()[0] == theirs.pk
        assert (theirs.pk,) in list(ours.values_list("pk").union(ours.values_list("revision")))
        assert not Step.objects.filter(run=theirs)
        assert not Step.objects.filter(run=theirs, run__in=ours.values("revision"))
        assert not Step.objects.filter(run__in=ours.values("revision"))


def test_a_join_to_a_found_row_is_not_enough(work):
    ours, theirs = (letter_of(f"{team}-run") for team in (OURS, THEIRS))
    Letter.objects.filter(pk=theirs.pk).update(previous=ours)
    with teams.reaching([OURS]):
        run = Run.objects.get(pk=ours.run_id)
        assert not Letter.objects.filter(previous__run=run)
        assert theirs.step_id in Step.objects.values_list(
            "run__letters__next__run__steps", flat=True
        )
        assert not Attempt.objects.filter(step=theirs.step_id)


def test_a_letter_whose_cause_is_not_the_teams_breaks_no_page(work, company):
    letter = Letter.objects.get(run__task_id=f"{OURS}-task")
    cause = Cause.objects.filter(pk=letter.cause_id)
    cause.update(workflow="shared", source="")  # as one of several sources is after an upgrade
    browser = company.browser(OURS)
    assert browser.get(letter.run.get_absolute_url()).status_code == 200
    assert not browser.get("/dead-letters/", {"run_id": f"{OURS}-task"}).context["page"].items


def test_a_source_is_not_taken_for_the_workflow_of_its_name(work):
    Run.objects.filter(task_id=f"{THEIRS}-task").update(source=f"{OURS}-flow")
    with teams.reaching([OURS]):
        assert not Run.objects.filter(source=f"{OURS}-flow")


def test_a_write_is_always_checked(work):
    theirs = Run.objects.get(run_id=f"{THEIRS}-run")
    with teams.reaching([OURS]):
        teams.found("evidence_run").add(theirs.pk)
        assert Step.objects.filter(run=theirs).update(intent="changed") == 0


def test_rows_past_the_limit_are_checked_again(work, monkeypatch):
    monkeypatch.setattr(compiler, "MOST_FOUND", 1)
    with teams.reaching([OURS]):
        first = Run.objects.get(run_id=f"{OURS}-run")
        second = Run.objects.get(task_id=f"{OURS}-task")
        assert not is_checked(Step.objects.filter(run=first))
        assert is_checked(Step.objects.filter(run=second))
