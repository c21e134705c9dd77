from evidence import Rejected
from tests.browser.checks import assert_presentable


def test_a_letter_is_presentable(world, page):
    page.goto(world.fail("r", "charge", "mail", how=Rejected("no")).get_absolute_url())
    assert_presentable(page)
