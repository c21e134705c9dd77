import pytest

from tests.teams.company import Company


@pytest.fixture
def company(db, configure, monkeypatch):
    monkeypatch.setenv("SOURCE_SECRET", "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw")
    return Company(configure)
