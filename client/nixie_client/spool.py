"""Reports wait in files, so that a task never waits for Nixie and none is lost while it is down."""

import contextlib
import json
import logging
import os
import time
import uuid
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nixie_client.errors import NixieError

if TYPE_CHECKING:
    from nixie_client.api import Client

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
        write_durably(self.folder / f"{time.time_ns()}-{uuid.uuid4().hex}.json", {call: argument})

    def send(self, client: "Client") -> None:
        """Send all that waits, oldest first. A refusal that may pass is raised."""
        for path in sorted(self.folder.glob("*.json")):
            try:
                _send_file(path, client)
            except FileNotFoundError:
                continue  # two processes may send one file, which Nixie takes once
            except (json.JSONDecodeError, UnicodeDecodeError) as error:
                set_aside(path, error)
            except NixieError as error:
                if not _is_refused_for_good(error):
                    raise
                set_aside(path, error)

    def send_forever(self, client: "Client") -> None:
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


def spool_folder(chosen: str | Path | None) -> Path:
    """The folder that was chosen, or else NIXIE_SPOOL, or else ~/.nixie-spool."""
    return Path(os.path.expanduser(chosen or os.environ.get("NIXIE_SPOOL") or "~/.nixie-spool"))


def write_durably(path: Path, value: Any) -> None:
    """Write JSON so that the file is whole or absent, even after a power cut."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    draft = path.with_suffix(".draft")
    with draft.open("w") as file:
        json.dump(value, file)
        file.flush()
        os.fsync(file.fileno())
    draft.rename(path)
    with contextlib.suppress(OSError):  # not every system can sync a folder
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def set_aside(path: Path, error: Exception) -> None:
    """Keep a file that Nixie will never take, under a name that is not sent."""
    with contextlib.suppress(FileNotFoundError):  # another process was first
        refused = path.rename(path.with_suffix(".refused"))
        logger.error("Nixie cannot take %s: %s", refused, error)


def _send_file(path: Path, client: "Client") -> None:
    match json.loads(path.read_text()):
        case {"report": record}:
            client.report(record)
        case {"succeeded": key}:
            client.succeeded(key)
        case _:
            set_aside(path, ValueError("it holds no report"))
            return
    path.unlink()


def _is_refused_for_good(error: NixieError) -> bool:
    if error.status in NEVER_TAKEN:
        return True
    if error.code is None:  # a server of release 0.1.0 gives only the sentence
        return "No replay has this key" in str(error)
    return error.code == "unknown_replay_key"
