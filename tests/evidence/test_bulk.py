import pytest

from deadletters.models import Letter
from evidence import bulk
from evidence.models import RemovedRun, Run


@pytest.mark.parametrize("model", [Run, Letter])
def test_a_new_row_is_what_the_constructor_makes(model, time_machine):
    time_machine.move_to(1793377800, tick=False)
    row = bulk.new(model, status="discarded")
    assert vars(row) | {"_state": None} == vars(model(status="discarded")) | {"_state": None}


def test_new_rows_share_no_list_and_take_related_rows():
    run = bulk.new(Run, id=7)
    first = bulk.new(Letter, run=run)
    assert (first.run, first.run_id) == (run, 7)
    assert first.completed_steps is not bulk.new(Letter).completed_steps


def test_a_list_of_texts_finds_each_as_it_is_written(db):
    texts = ['say "no"', "it's", "a\\nb", "a\nb", "{a,b}", "NULL", "100%s", "", "naïve 🙂"]
    bulk.insert(RemovedRun(run_id=text) for text in [*texts, "another"])
    found = RemovedRun.objects.filter(run_id__among=texts).values_list("pk", flat=True)
    assert sorted(found) == sorted(texts)
    assert not RemovedRun.objects.filter(run_id__among=[]).exists()
