"""Reports wait in files, so that a task never waits for Nixie and none is lost while it is down."""

import json
import logging
import os
import time
import uuid
from pathlib import Path
from typing import Any

from nixie_client.api import Client, NixieError

logger = logging.getLogger("nixie_client")

NEVER_TAKEN = (413, 422)  # anything else may pass: a wrong token or address can be put right


class Spool:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def keep(self, call: str, argument: Any) -> None:
        """Store a call of the client's `report` or `succeeded`."""
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        draft = self.folder / f"{time.time_ns()}-{uuid.uuid4().hex}.draft"
        with draft.open("w") as file:
            json.dump({call: argument}, file)
            file.flush()
            os.fsync(file.fileno())
        draft.rename(draft.with_suffix(".json"))

    def send(self, client: Client) -> None:
        """Oldest first. Two processes may send one file, which Nixie takes once."""
        for path in sorted(self.folder.glob("*.json")):
            try:
                kept = json.loads(path.read_text())
                if "report" in kept:
                    client.report(kept["report"])
                else:
                    client.succeeded(kept["succeeded"])
                path.unlink()
            except FileNotFoundError:
                continue
            except (NixieError, json.JSONDecodeError) as error:
                if isinstance(error, NixieError) and not _for_good(error):
                    raise
                logger.error(
                    "Nixie cannot take %s: %s", path.rename(path.with_suffix(".refused")), error
                )

    def send_forever(self, client: Client) -> None:
        pause = 0.2
        while True:
            try:
                self.send(client)
                pause = 0.2
            except Exception as error:
                if pause == 0.2:
                    logger.warning("Reports for Nixie wait in %s: %s", self.folder, error)
                pause = min(pause * 2, 10)
            time.sleep(pause)


def _for_good(error: NixieError) -> bool:
    return error.status in NEVER_TAKEN or "No replay has this key" in str(error)
