"""Every route, field, command, flag, key and name of the release is still there."""

import json
import subprocess
import sys
from pathlib import Path

from tests.release.surface import REQUIRES
from tests.stack import clean_environment

RELEASED = json.loads((Path(__file__).parent / "surface.json").read_text())


def breaks(released, present):
    """Anything may be added, except a requirement."""
    for subject, facts in released.items():
        if subject not in present:
            yield f"{subject} is gone"
            continue
        for fact in facts:
            if fact not in present[subject] and not fact.startswith(REQUIRES):
                yield f"{subject} no longer {fact}"
        for fact in present[subject]:
            if fact not in facts and fact.startswith(REQUIRES):
                yield f"{subject} now {fact}"


def test_all_that_the_release_offered_is_still_offered(pytestconfig, tmp_path):
    listing = subprocess.check_output(
        [sys.executable, "-m", "tests.release.surface"],
        cwd=pytestconfig.rootpath,
        env=clean_environment() | {"PYTHONPATH": "client", "NIXIE_HOME": str(tmp_path)},
    )
    assert list(breaks(RELEASED, json.loads(listing))) == []


def test_a_loss_or_a_new_requirement_is_a_break_and_an_addition_is_not():
    released = {"a": [], "b": ["takes x", "requires x"], "c": []}
    present = {"b": ["takes y"], "c": ["takes z", "requires z"], "d": ["requires w"]}
    expected = ["a is gone", "b no longer takes x", "c now requires z"]
    assert list(breaks(released, present)) == expected
