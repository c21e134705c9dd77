"""A provider on loopback that knows no idempotency key: it applies every request that it gets."""

from collections import defaultdict

from tests.servers import DROP, Reply, WebServer

BEFORE_THE_CALL = "before the call"
AFTER_THE_EFFECT = "after the effect"
AFTER_THE_RECEIPT = "after the receipt"
MOST_CENTS = 10_000  # a larger charge is declined


class Ledger(WebServer):
    """Takes `POST /charge` and `POST /mail`, each with a `customer`.

    `on_moment(customer, tool, moment)` is called before and after a request is applied, and when an
    agent posts to `/TOOL/received` that Nixie has its receipt. If it returns true, the request goes
    no further and gets no answer.
    """

    def __init__(self):
        super().__init__(self._answer)
        self.entries = defaultdict(list)  # by customer and tool
        self.on_moment = lambda customer, tool, moment: False

    def count(self, customer, tool):
        return len(self.entries[customer, tool])

    def _answer(self, request):
        entry = request.json
        customer = entry["customer"]
        tool, _, received = request.path.strip("/").partition("/")
        if received:
            self.on_moment(customer, tool, AFTER_THE_RECEIPT)
            return Reply(200, {})
        if entry.get("cents", 0) > MOST_CENTS:
            return Reply(402, {"error": "card_declined"})
        if self.on_moment(customer, tool, BEFORE_THE_CALL):
            return DROP
        self.entries[customer, tool].append(entry)
        if self.on_moment(customer, tool, AFTER_THE_EFFECT):
            return DROP
        return Reply(200, {"id": f"{tool}_{self.count(customer, tool)}"})
