"""Lists that have more rows than are fetched or counted."""

import itertools

import pytest
from django.db import connection

from dashboard.counts import Count
from dashboard.models import Alert
from dashboard.views import letter_tabs, paging
from dashboard.web.admin import ReadOnly
from deadletters import filters
from deadletters.filters import LetterFilter
from evidence import Rejected, Retryable, Unknown
from tests.support import act, letter_of, text


def found(q):
    return sorted(LetterFilter.select({"q": q}).values_list("run__run_id", flat=True))


@pytest.mark.parametrize("most_fetched", [0, 100])
def test_a_part_finds_open_letters_however_many_match(world, monkeypatch, most_fetched):
    monkeypatch.setattr(filters, "MOST_FETCHED", most_fetched)
    for name, number in (("open", 4711), ("undoing", 4712), ("gone", 4713)):
        refusal = Rejected(f"Invoice {number} is void")
        world.fail(f"shop-{name}", "charge", "mail", how=refusal, subject=f"{name}@example.com")
    world.fail("other", "mail", how=Rejected("No 471"))
    act("compensate", "shop-undoing")
    act("discard", "shop-gone")
    assert found("HOP-") == found("@example") == found("ice 47") == ["shop-open", "shop-undoing"]
    assert found("471") == ["other", "shop-open", "shop-undoing"]
    assert found("is void") == ["shop-gone", "shop-open", "shop-undoing"]
    assert found("4713") == found("s%p") == []


def test_a_search_counts_and_lists_settled_letters_without_their_parts(world, signed_in):
    for name in ("shop-open", "shop-gone", "other"):
        world.fail(name, "mail", how=Rejected("Out of stock" if name == "other" else "No shop-"))
    world.fail("shop-lost", "mail", how=Rejected("Full"))
    for name in ("shop-gone", "shop-lost"):
        act("discard", name)
    page = text(signed_in().get("/dead-letters/", {"q": "shop-", "status": "discarded"}))
    assert "To review 1" in page and "Discarded 1" in page
    assert "shop-gone" in page and "shop-lost" not in page


def test_letters_of_one_error_are_told_apart_by_their_source(api):
    for source in ("billing", "shipping"):
        record = {"task_id": f"{source}-1", "source": source}
        assert api("agent").post("/dead-letters", record).status_code == 201
    letters = LetterFilter.select({"source": "billing"})
    assert [letter.run.task_id for letter in letters] == ["billing-1"]


def test_a_search_says_where_it_stopped_counting(world, signed_in, monkeypatch):
    monkeypatch.setattr(paging, "COUNT_UP_TO", 2)
    world.outage(3, "mail", how=Rejected("full"))
    operator = signed_in()
    searched = text(operator.get("/dead-letters/", {"q": "full"}))
    assert "To review 2+" in searched and "All 2+ matching" in searched
    assert "All 3 matching" in text(operator.get("/dead-letters/", {"tool": "mail"}))


def test_the_count_to_review_is_that_of_the_list_under_any_filter(world, signed_in, monkeypatch):
    world.outage(3, "mail", how=Rejected("full"))
    world.fail("charged", "charge", "mail", how=Rejected("full"))
    world.fail("doubtful", "charge", how=Unknown("timed out"))
    cause = letter_of("doubtful").cause
    operator = signed_in()

    def count(**given):
        return operator.get("/dead-letters/", given).context["matching"]

    of_causes = [{}, {"reason": "rejected", "tool": "mail"}, {"cause": cause.pk}, {"source": "x"}]
    of_causes += [{"workflow": cause.workflow}, {"provider": cause.provider}]
    others = [{}, {"effects": "yes"}, {"effects": "no"}, {"doubt": "yes"}, {"doubt": "no"}]
    others += [{"effects": "no", "doubt": "no"}]
    for first, second in itertools.product(of_causes, others):
        assert count(**first, **second) == Count(LetterFilter.select(first | second).count())
    monkeypatch.setattr(paging, "COUNT_UP_TO", 2)
    assert (str(count(stage="tool_call")), str(count(tool="mail"))) == ("2+", "4")


@pytest.mark.parametrize(("limit", "discarded"), [(1, "1+"), (2, "2"), (3, "2")])
def test_the_settled_tabs_of_a_short_list(world, signed_in, monkeypatch, limit, discarded):
    monkeypatch.setattr(paging, "COUNT_UP_TO", limit)
    monkeypatch.setattr(letter_tabs, "COUNT_UP_TO", limit)
    world.outage(4, "mail", how=Rejected("full"))
    world.fail("other", "charge", how=Rejected("no"))
    for action, run_id in [("replay", "r0"), *(("discard", r) for r in ("r1", "r2", "other"))]:
        act(action, run_id)
    shown = text(signed_in().get("/dead-letters/", {"tool": "mail"}))
    assert f"Replayed 1 Resolved 0 Compensated 0 Discarded {discarded} " in shown


def test_the_admin_counts_only_past_its_page_and_says_so(world, signed_in, monkeypatch):
    monkeypatch.setattr(ReadOnly, "list_per_page", 1)
    world.outage(5, "mail", how=Rejected("full"))
    admin = signed_in("root", "admin")
    first = text(admin.get("/admin/deadletters/letter/"))
    assert "3+ letters" in first and "Select all 3+ letters" in first
    assert "1 2 3 4 5 5 letters" in text(admin.get("/admin/deadletters/letter/", {"p": 3}))
    assert admin.get("/admin/deadletters/letter/", {"p": "9" * 30}).status_code == 302


def test_the_page_of_an_outages_alert_counts_to_the_end(world, told, signed_in, monkeypatch):
    monkeypatch.setattr(paging, "COUNT_UP_TO", 2)
    world.outage(3, "mail", how=Retryable("busy"))
    told()
    assert "To review 3 " in text(signed_in().get(Alert.objects.get().path))


def test_parts_have_indexes_where_postgresql_has_the_extension(db):
    with connection.cursor() as cursor:
        cursor.execute("SELECT indexname FROM pg_indexes WHERE indexdef LIKE '%gin_trgm_ops%'")
        assert sorted(cursor.fetchall()) == [("audit_parts",), ("letter_parts",), ("run_parts",)]
