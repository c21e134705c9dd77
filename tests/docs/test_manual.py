import re

from tests.docs.blocks import ROOT

PAGES = [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]


def test_no_page_holds_the_marks_of_a_merge():
    assert not [page for page in PAGES if re.search(r"^(<{7}|>{7}) ", page.read_text(), re.M)]


def test_every_picture_is_shown():
    text = "".join(page.read_text() for page in PAGES)
    pictures = (ROOT / "docs/images").glob("*.png")
    assert not [picture for picture in pictures if f"images/{picture.name})" not in text]
