"""Reports wait in files, so that a task never waits for Nixie and none is lost while it is down."""

import json
import logging
import os
import time
import uuid
from pathlib import Path
from typing import Any

from nixie_client.api import Client
from nixie_client.errors import NixieError

logger = logging.getLogger("nixie_client")

NEVER_TAKEN = (413, 422)  # anything else may pass: a wrong token or address can be put right
SHORTEST_PAUSE = 0.2  # seconds
LONGEST_PAUSE = 10


class Spool:
    """A folder with one file for each call that Nixie has yet to take."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def keep(self, call: str, argument: Any) -> None:
        """Store a call of the client's `report` or `succeeded`."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft = self.folder / f"{time.time_ns()}-{uuid.uuid4().hex}.draft"
        with draft.open("w") as file:
            json.dump({call: argument}, file)
            file.flush()
            os.fsync(file.fileno())
        draft.rename(draft.with_suffix(".json"))

    def send(self, client: Client) -> None:
        """Send all that waits, oldest first. A refusal that may pass is raised."""
        for path in sorted(self.folder.glob("*.json")):
            try:
                _send_file(path, client)
            except FileNotFoundError:
                continue  # two processes may send one file, which Nixie takes once
            except json.JSONDecodeError as error:
                _set_aside(path, error)
            except NixieError as error:
                if not _is_refused_for_good(error):
                    raise
                _set_aside(path, error)

    def send_forever(self, client: Client) -> None:
        """Keep sending, with longer pauses and one warning for as long as that fails."""
        pause = SHORTEST_PAUSE
        while True:
            try:
                self.send(client)
            except Exception as error:
                is_first_failure = pause == SHORTEST_PAUSE
                if is_first_failure:
                    logger.warning("Reports for Nixie wait in %s: %s", self.folder, error)
                pause = min(pause * 2, LONGEST_PAUSE)
            else:
                pause = SHORTEST_PAUSE
            time.sleep(pause)


def _send_file(path: Path, client: Client) -> None:
    call = json.loads(path.read_text())
    if "report" in call:
        client.report(call["report"])
    else:
        client.succeeded(call["succeeded"])
    path.unlink()


def _set_aside(path: Path, error: Exception) -> None:
    refused = path.rename(path.with_suffix(".refused"))
    logger.error("Nixie cannot take %s: %s", refused, error)


def _is_refused_for_good(error: NixieError) -> bool:
    if error.status in NEVER_TAKEN:
        return True
    if error.code is None:  # a server of release 0.1.0 gives only the sentence
        return "No replay has this key" in str(error)
    return error.code == "unknown_replay_key"
