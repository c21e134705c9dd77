"""Receipts, and word that a run was left, wait in files for as long as Nixie cannot take them."""

import json
import logging
import threading
import time
import uuid
from http import HTTPStatus
from pathlib import Path
from typing import Any

from nixie_client.errors import NixieError
from nixie_client.ids import digest
from nixie_client.spool import LONGEST_PAUSE, NEVER_TAKEN, SHORTEST_PAUSE, set_aside, write_durably
from nixie_client.transport import Transport, run_path

logger = logging.getLogger("nixie_client")

FOLDER = "_guard"  # no source has such a name, so no Celery hook reads it
PATIENCE = 10  # seconds for one try


class Outbox:
    """Delivers each run's messages in their order."""

    def __init__(self, transport: Transport, spool: Path) -> None:
        self._transport = transport
        self.folder = spool / FOLDER
        # The folder may be shared by clients of several Nixies. A file is ours if the address or
        # the token is, as either may be changed while it waits.
        self._marks = [_mark(transport.url), _mark(transport.token)]
        self._lock = threading.Lock()
        self._behind: set[str] = set()  # the runs for which this process has kept a file
        self._is_sending = False

    def deliver(self, run_id: str, route: str, body: dict[str, Any]) -> dict[str, Any] | None:
        """Nixie's answer, or None if the message has to wait. OSError if it cannot."""
        try:
            self.catch_up(run_id, tries=1)
            return self._post(run_id, route, body, tries=1)
        except NixieError as error:
            if _is_refused_for_good(error):
                raise
            logger.warning("A message about run %s waits in %s: %s", run_id, self.folder, error)
        self.keep(run_id, route, body)
        return None

    def keep(self, run_id: str, route: str, body: dict[str, Any]) -> None:
        """Store a message, and have it sent in the background."""
        parts = [str(time.time_ns()), uuid.uuid4().hex, *self._marks, _mark(run_id)]
        message = {"run_id": run_id, "route": route, "body": body}
        write_durably(self.folder / f"{'-'.join(parts)}.json", message)
        with self._lock:
            self._behind.add(run_id)
        self.send_in_background()

    def catch_up(self, run_id: str, tries: int | None = None) -> None:
        """Send what this process has kept for the run. Usually that is nothing, and is free."""
        if run_id not in self._behind:
            return
        self.send(run_id, tries)
        with self._lock:
            if not self._waiting(run_id):
                self._behind.discard(run_id)

    def send(self, run_id: str, tries: int | None = None) -> None:
        """Send what any process has kept for the run. A refusal that may pass is raised."""
        for path in self._waiting(run_id):
            self._send_file(path, tries)

    def send_in_background(self) -> None:
        """If anything waits, have a thread send it."""
        with self._lock:
            if self._is_sending or not self._waiting():
                return
            self._is_sending = True
        threading.Thread(target=self._send_all, name="nixie-spool", daemon=True).start()

    def _send_all(self) -> None:
        pause = SHORTEST_PAUSE
        while True:
            time.sleep(pause)
            self._try_each_run()
            with self._lock:
                if self._transport.is_closed or not self._waiting():
                    self._is_sending = False
                    return
            pause = min(pause * 2, LONGEST_PAUSE)

    def _try_each_run(self) -> None:
        stuck = set()
        for path in self._waiting():
            run = path.stem.rpartition("-")[2]
            if run in stuck:
                continue
            try:
                self._send_file(path, tries=1)
            except Exception as error:
                logger.debug("%s still waits: %s", path, error)
                stuck.add(run)

    def _waiting(self, run_id: str | None = None) -> list[Path]:
        ending = "*.json"
        if run_id is not None:
            ending = f"*-{_mark(run_id)}.json"
        paths = sorted(self.folder.glob(ending))
        return [path for path in paths if any(mark in path.name for mark in self._marks)]

    def _send_file(self, path: Path, tries: int | None) -> None:
        try:
            message = json.loads(path.read_text())
            self._post(message["run_id"], message["route"], message["body"], tries)
        except FileNotFoundError:
            return  # two processes may send one file, which Nixie takes once
        except (ValueError, KeyError, TypeError) as error:
            set_aside(path, error)
        except NixieError as error:
            if not _is_refused_for_good(error):
                raise
            set_aside(path, error)
        path.unlink(missing_ok=True)

    def _post(self, run_id: str, route: str, body: dict[str, Any], tries: int | None) -> Any:
        path = f"{run_path(run_id)}/{route}"
        try:
            return self._transport.request("POST", path, body=body, tries=tries, timeout=PATIENCE)
        except NixieError as error:
            if error.code == "unknown_ticket" and body["outcome"] == "retryable":
                return {"action": "go_on"}  # the request that it takes back never arrived
            if error.status not in NEVER_TAKEN or "result" not in body:
                raise
            problem = f"it was refused with HTTP {error.status}"
        # That it happened matters more than what it returned.
        if route == "leave":
            bare = {"hold": body["hold"], "outcome": body["outcome"]}
        else:
            bare = {"ticket": body["ticket"], "outcome": body["outcome"], "result_problem": problem}
        return self._post(run_id, route, bare, tries)


def _mark(text: str) -> str:
    return digest(text)[:16]


def _is_refused_for_good(error: NixieError) -> bool:
    if error.status in NEVER_TAKEN:
        return True
    # Without a code, the answer may be a proxy's.
    return error.code is not None and error.status in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT)
