import os
import re
import subprocess
import sys

import pytest


@pytest.fixture
def campaign(postgres_programs, pytestconfig):
    def run(*arguments):
        ran = subprocess.run(
            [sys.executable, "-m", "tests.faults.campaign", "--only=engine", *arguments],
            cwd=pytestconfig.rootpath,
            env=os.environ | {"NIXIE_PG_BIN": str(postgres_programs)},
            capture_output=True,
            text=True,
        )
        print(ran.stdout, ran.stderr)
        return ran.returncode, {k: int(n) for k, n in re.findall(r"(?m)^(.+?): (\d+)", ran.stdout)}

    return run


def test_nothing_repeats_or_vanishes_under_faults(campaign):
    status, counts = campaign("--runs=150", "--kills=3")
    assert (status, counts["worker SIGKILLs"], counts["immediate PostgreSQL restarts"]) == (0, 3, 1)
    assert counts["replies lost"] and counts["lost broker messages"]


def test_the_campaign_fails_with_a_guard_off(campaign):
    status, counts = campaign("--runs=40", "--kills=0", "--guard-off")
    assert status == 1 and counts["repeated effects"]


def test_the_campaign_fails_when_the_engine_does_though_no_run_is_harmed(campaign):
    status, counts = campaign("--runs=2", "--kills=0", "--engine-bug")
    assert status == 1 and counts["failures of the engine"]
    assert counts["repeated effects"] == counts["acknowledged runs unaccounted for"] == 0
