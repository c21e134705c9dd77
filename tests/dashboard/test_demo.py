"""What a new demo has to show."""

from dashboard.demo import seed, standins
from dashboard.demo.ledger import Ledger
from dashboard.measures.rollups import QUARTER_DAY, roll_up
from dashboard.models import Rollup
from deadletters.models import OPEN, Letter
from tests.evidence.tools.conftest import MAIL, call, declare  # noqa: F401
from tests.servers import MailServer


def test_the_letter_charts_have_a_day_of_history_and_its_rows(db, configure):
    configure('mail = { url = "smtp://127.0.0.1:1", sender = "nixie@example.com" }')
    seed.seed()
    roll_up()
    for measure in ("letters_in", "letters_out", "settle_time", "backlog"):
        cells = Rollup.objects.filter(measure=measure, grain=QUARTER_DAY)
        assert len({cell.start for cell in cells}) >= 4
        if measure != "backlog":
            assert sum(cell.count for cell in cells) == Letter.objects.count()
    assert not Letter.objects.filter(status__in=OPEN).exists()


def test_of_two_mails_in_doubt_one_arrived_and_one_did_not(tmp_path, declare, monkeypatch):  # noqa: F811
    ledger = Ledger(tmp_path / "ledger.jsonl")
    stand_ins = standins.StandIns(ledger, "token")
    stand_ins.plan("mail", 1, standins.LOST)
    stand_ins.plan("mail", 2, standins.DROPPED)
    monkeypatch.setattr(MailServer, "handle_DATA", stand_ins.handle_DATA)
    with MailServer() as server:
        tool = declare(kind="smtp", url=server.url, sender="shop@example.com")
        for number in (1, 2):
            assert call(tool, MAIL | {"subject": f"#{number}"}).outcome == "unknown"
    assert [entry["summary"] for entry in ledger.report("")["entries"]] == [f"to {MAIL['to']}: #1"]
