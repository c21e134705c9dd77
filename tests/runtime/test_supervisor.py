"""How `nixie up` tells a frozen part from a busy one."""

import sys

import pytest

from dashboard.runtime import parts, supervisor
from tests.support import until

PART = """
import pathlib, re, runpy, sys
runpy.run_path({parts!r})["follow_parent"]()
while not pathlib.Path({freeze!r}).exists():
    pass
pathlib.Path({freeze!r}).unlink()
re.search("^(a|aa)+$", "a" * 80 + "!")
"""


@pytest.fixture
def part(tmp_path, monkeypatch):
    script = tmp_path / "part.py"
    script.write_text(PART.format(parts=parts.__file__, freeze=str(tmp_path / "freeze")))
    monkeypatch.setattr(sys, "argv", [str(script)])
    monkeypatch.setattr(supervisor, "PING_EVERY", 0.1)
    part = supervisor.Part("worker", patience=0.8)
    part.keep_running()
    yield part
    if part.process:
        parts.kill(part.process)


def test_a_frozen_part_is_replaced_and_a_busy_one_is_not(part, tmp_path, capsys):
    first = part.process
    parts.ping(first)
    for _ in range(12):
        until(lambda: parts.ping(first) == 0)
        part._ping_at = 0
        part.keep_running()
    assert first.poll() is None

    (tmp_path / "freeze").touch()
    until(lambda: part.keep_running() or part.process not in (first, None))
    assert first.returncode == -9
    assert "nixie worker has been frozen" in capsys.readouterr().err
