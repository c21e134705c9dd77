"""The campaign's providers. Their ledger, and nothing of Nixie's, says what happened."""

import asyncio
import random
import re
import threading
import time
from collections import Counter
from urllib.parse import unquote

from tests.servers import DROP, MailServer, Reply, WebServer

TIMEOUT = 4
KEYED = ("charge", "refund")  # these drop repeats; reserve and release can be looked up
FATES = {"fine": 90, "lost": 3, "busy": 3, "broke": 1, "refused": 3}


class Providers(MailServer):
    def __init__(self, seed):
        super().__init__()
        self.web = WebServer(self._answer)
        self.ledger = []  # (tool, run_id, key) of every effect
        self.keys = set()
        self.lost_replies = 0
        self.mid_call = threading.Event()  # an effect has happened, and its reply has not left
        self._seed, self._calls, self._lock = seed, Counter(), threading.Lock()

    def __enter__(self):
        self.web.__enter__()
        return super().__enter__()

    def __exit__(self, *_):
        self.web.__exit__()
        super().__exit__()

    def config(self):
        def table(name, *more):
            usual = [f"timeout = {TIMEOUT}", "backoff = 0.2", "breaker_threshold = 0"]
            return "\n".join([f"[tools.{name}]", *usual, *more])

        def http(name, undo=None):
            url = f"{self.web.url}/{name}"
            proof = 'effect = "idempotent"' if name in KEYED else f'lookup_url = "{url}?{{key}}"'
            undone = [f'compensate_with = "{undo}"'] if undo else []
            return table(name, 'kind = "http"', f'url = "{url}"', proof, *undone)

        mail = table("mail", 'kind = "smtp"', f'url = "{self.url}"', 'sender = "a@example.com"')
        tools = [
            http("reserve", "release"),
            http("release"),
            http("charge", "refund"),
            http("refund"),
        ]
        return "\n".join(['modules = ["tests.faults.shop"]', "[engine]\nlease = 2", mail, *tools])

    def _fate(self, tool, run_id, key):
        """Applies the call or not. The seed, the key and the call's number decide how it goes."""
        with self._lock:
            self._calls[key] += 1
            dice = random.Random(f"{self._seed} {key} {self._calls[key]}")
            (fate,) = dice.choices(list(FATES), list(FATES.values()))
            if tool in KEYED and key in self.keys:
                return "fine" if fate == "refused" else fate, 0
            if fate in ("fine", "lost") or (fate == "broke" and tool not in KEYED):
                self.ledger.append((tool, run_id, key))
                self.keys.add(key)
                self.lost_replies += fate == "lost"
                self.mid_call.set()
            return fate, dice.uniform(0.02, 0.15)

    def _answer(self, request):
        tool, _, asked = request.path[1:].partition("?")
        if asked:
            return Reply(200, {"id": asked}) if unquote(asked) in self.keys else Reply(404)
        body = request.json
        fate, seconds = self._fate(tool, body.get("payload", body)["order"], request.key)
        time.sleep(seconds)
        failures = {"lost": DROP, "busy": Reply(429), "broke": Reply(500), "refused": Reply(402)}
        return failures.get(fate) or Reply(200, {"id": request.key})

    async def handle_DATA(self, server, session, envelope):
        run_id = re.search(rb"Subject: (\S+)", envelope.content)[1].decode()
        fate, seconds = self._fate("mail", run_id, f"{run_id}:mail")
        await asyncio.sleep(seconds)
        failures = {"lost": DROP, "busy": "451 later", "broke": "oops", "refused": "554 no"}
        return failures.get(fate, "250 OK")
