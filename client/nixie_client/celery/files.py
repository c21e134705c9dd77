"""A try's progress on disk, where it outlives its process and waits while Nixie is down.

A try has up to three files. `.running` and `.ended` hold what Nixie is to be told. Its process
holds a lock on `.lock`, which the system releases however the process ends.
"""

import contextlib
import hashlib
import json
import logging
import os
import time
from pathlib import Path
from typing import Any

from nixie_client.spool import write_durably

logger = logging.getLogger("nixie_client")

Progress = dict[str, Any]  # the body of POST /task-progress


class TryFiles:
    """The files of one try. A disk that fails is logged, and breaks no task."""

    def __init__(self, folder: Path, name: str) -> None:
        self.running = folder / f"{name}.running"
        self.ended = folder / f"{name}.ended"
        self.lock_file = folder / f"{name}.lock"
        self._lock: int | None = None

    @property
    def is_locked(self) -> bool:
        """Whether this has the lock."""
        return self._lock is not None

    def lock(self, *, within: float = 0) -> bool:
        """False if another process or thread has the lock for as many seconds."""
        give_up = time.monotonic() + within
        try:
            while not self._try_lock():
                if time.monotonic() >= give_up:
                    return False
                time.sleep(0.05)
        except OSError as error:
            logger.warning("A task could not be noted on disk: %s", error)
        return True

    def unlock(self) -> None:
        """Release the lock, if this has it."""
        if self._lock is not None:
            self.lock_file.unlink(missing_ok=True)  # a fork may keep the old file locked
            os.close(self._lock)
            self._lock = None

    def read(self) -> Progress | None:
        """The latest that was written."""
        return read(self.running) or read(self.ended)

    def write(self, progress: Progress, *, durably: bool = False) -> None:
        """Replace the file that its status belongs in. An end removes `.running`."""
        path = self.running if progress["status"] == "running" else self.ended
        try:
            if durably:
                write_durably(path, progress)
            else:
                draft = path.with_suffix(".draft")
                draft.write_text(json.dumps(progress))
                draft.rename(path)
        except OSError as error:
            logger.warning("A task could not be noted on disk: %s", error)
        if path == self.ended:
            self.forget()

    def forget(self) -> None:
        """The try is no longer running."""
        with contextlib.suppress(OSError):
            self.running.unlink()

    def _try_lock(self) -> bool:
        import fcntl  # here, as Windows has none, and can run eager tasks without

        self.lock_file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor = os.open(self.lock_file, os.O_CREAT | os.O_RDWR, 0o600)
        try:
            with contextlib.suppress(BlockingIOError, FileNotFoundError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                # The last holder may have removed the file since it was opened.
                if os.path.samestat(os.fstat(descriptor), self.lock_file.stat()):
                    self._lock = descriptor
        finally:
            if self._lock is None:
                os.close(descriptor)
        return self._lock is not None


def read(path: Path) -> Progress | None:
    """None if the file is gone, or a power cut has left it empty."""
    try:
        return json.loads(path.read_text())
    except (OSError, ValueError):
        return None


def take_old_steps(spool: Path, task_id: str, header: str | None) -> dict[str, Any] | None:
    """The `executionTrace` of a delivery that was cut off under version 0.1.0 of the client."""
    name = hashlib.sha256(f"{task_id} {header}".encode()).hexdigest()
    path = spool / f"{name}.steps"
    noted = read(path)
    if noted is None:
        return None
    with contextlib.suppress(OSError):
        path.unlink()
    return {"completedSteps": noted["done"], "unknownSteps": noted["begun"]}
