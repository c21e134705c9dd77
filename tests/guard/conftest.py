import pytest

from tests.guard.agent import Agent


@pytest.fixture
def agent(api):
    """A process that holds the new run "r"."""
    started = Agent(api("agent"))
    assert started.enter(input={"ticket": 81}, subject="ana@example.com").status_code == 200
    return started
