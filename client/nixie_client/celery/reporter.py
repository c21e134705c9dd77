"""A worker's line to Nixie."""

import logging
import time
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from nixie_client.api import Client
from nixie_client.celery.files import Progress, TryFiles
from nixie_client.errors import NixieError
from nixie_client.spool import Spool

logger = logging.getLogger("nixie_client")

PATIENCE = 5  # seconds that a task waits for an answer
REST = 30  # seconds for which no task asks a Nixie that kept one waiting


class Reporter:
    """Tells Nixie of tasks at once where it can, and keeps what must wait."""

    def __init__(self, app: Any, *, source: str, client: Client | None, folder: Path) -> None:
        self.app = app
        self.source = source
        self.spool = Spool(folder / source)
        self.folder = folder / f"{source}.tasks"
        self._client = client
        self._rests_until = 0.0

    @property
    def client(self) -> Client:
        """Raises NixieError if the environment names no Nixie."""
        if self._client is None:
            self._client = Client(tries=1)
        return self._client

    def files(self, progress_id: str, retries: int) -> TryFiles:
        """Those of one try of a task."""
        return TryFiles(self.folder, f"{progress_id}-{retries}")

    def post(self, path: str, body: Any) -> dict[str, Any]:
        """Nixie's answer, or a NixieError."""
        return self.client._transport.request("POST", path, body=body, tries=1, timeout=PATIENCE)

    def tell(self, progress: Progress, *, insist: bool = False) -> dict[str, Any] | None:
        """Nixie's answer, or None. A task does not wait for a Nixie that is down."""
        started = time.monotonic()
        if started < self._rests_until and not insist:
            return None
        try:
            answer = self.post("/task-progress", progress)
        except NixieError as error:
            logger.debug("Nixie did not take a task's progress: %s", error)
            if time.monotonic() - started > 1:
                self._rests_until = time.monotonic() + REST
            return None
        self._rests_until = 0.0
        return answer

    def report(self, progress: Progress) -> None:
        """Spool the record of a failure. That of an undo belongs on the letter that asked."""
        if not progress["undo"]:
            self.spool.keep("report", progress["record"])


def with_failure(progress: Progress, code: str, message: str, traceback: str = "") -> Progress:
    """The progress of a try that has failed just now."""
    failure = {
        "errorCode": code,
        "errorMessage": message[:10_000],
        "retryCount": progress["retries"],
        "traceback": traceback[-8000:],
    }
    now = datetime.now(timezone.utc).isoformat()
    record = progress["record"] | {"failureReason": failure, "enqueuedAt": now}
    return progress | {"status": "failed", "record": record}
