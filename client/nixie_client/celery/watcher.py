"""The thread of a worker that vouches for its running tasks, and finds those that were cut off."""

import contextlib
import logging
import os
import time
from http import HTTPStatus
from pathlib import Path

from nixie_client.celery import files, marks
from nixie_client.celery.files import Progress, TryFiles
from nixie_client.celery.reporter import Reporter, with_failure
from nixie_client.errors import NixieError
from nixie_client.spool import NEVER_TAKEN

logger = logging.getLogger("nixie_client")

EVERY = 1.0  # seconds
LOST_AFTER = 15.0  # seconds; until then Celery itself may say what became of a killed child
SENDS_FOR = 2.0  # seconds of each turn, so that a backlog holds up no heartbeat
_NOT_TAKEN = (*NEVER_TAKEN, HTTPStatus.NOT_FOUND)  # the last is an older Nixie


class Watcher:
    """Looks after all tries in the spool, also those of a worker that is gone."""

    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter
        self._seen: set[str] = set()  # the holders that ran at the last turn
        self._told: dict[str, int] = {}  # the revision of each that this has told Nixie

    def watch_forever(self) -> None:
        """One warning for as long as it fails."""
        fails = False
        while True:
            try:
                self.turn()
            except Exception as error:
                if not fails:
                    logger.warning("Nixie is not told of running tasks: %s", error)
                fails = True
            else:
                fails = False
            time.sleep(EVERY)

    def turn(self) -> None:
        """Raises NixieError while Nixie is down."""
        folder = self._reporter.folder
        looks = [self._look_at(TryFiles(folder, path.stem)) for path in folder.glob("*.lock")]
        for path in folder.glob("*.running"):
            if not path.with_suffix(".lock").exists():
                self._look_at(TryFiles(folder, path.stem))
        self._vouch_for([progress for progress in looks if progress])
        give_up = time.monotonic() + SENDS_FOR
        for path in folder.glob("*.ended"):
            self._send_end(path)
            if time.monotonic() > give_up:
                break

    def _look_at(self, its_files: TryFiles) -> Progress | None:
        """Its progress, if its process is alive."""
        if not its_files.lock():
            with contextlib.suppress(FileNotFoundError):
                os.utime(its_files.running)  # when it was last seen alive
            return files.read(its_files.running)
        try:
            with contextlib.suppress(FileNotFoundError):
                if time.time() - its_files.running.stat().st_mtime > LOST_AFTER:
                    self._give_up(its_files)
        finally:
            its_files.unlock()
        return None

    def _give_up(self, its_files: TryFiles) -> None:
        if progress := files.read(its_files.running):
            its_files.write(progress | {"status": "lost"}, durably=True)
        its_files.forget()

    def _vouch_for(self, running: list[Progress]) -> None:
        """A task that takes no step is announced only once it has run for a whole turn."""
        lasting = [progress for progress in running if progress["holder"] in self._seen]
        self._seen = {progress["holder"] for progress in running}
        self._told = {holder: self._told[holder] for holder in self._seen & self._told.keys()}
        lasting = list(filter(is_watched, lasting))
        if not lasting:
            return
        holders = [progress["holder"] for progress in lasting]
        self._reporter.post("/task-progress/heartbeat", {"holders": holders})
        for progress in lasting:
            if self._told.get(progress["holder"]) != progress["revision"]:
                self._send(progress)
                self._told[progress["holder"]] = progress["revision"]

    def _send_end(self, path: Path) -> None:
        progress = files.read(path)
        if progress:
            is_taken = self._send(progress)
            if not is_taken and progress["status"] == "lost":
                lost = with_failure(progress, "WorkerLostError", "Its worker was cut off.")
                self._reporter.report(lost)
            if progress["marked"]:
                marks.remove(self._reporter.app, progress["id"])
        if files.read(path) == progress:  # a later delivery may have ended meanwhile
            path.unlink(missing_ok=True)

    def _send(self, progress: Progress) -> bool:
        """False if Nixie will never take it."""
        try:
            self._reporter.post("/task-progress", progress)
        except NixieError as error:
            if error.status not in _NOT_TAKEN:
                raise
            logger.error("Nixie cannot take a task's progress: %s", error)
            return False
        return True


def is_watched(progress: Progress) -> bool:
    """Not a redelivery that has yet to learn of the first, nor a plain task that would return."""
    trace = progress["record"]["executionTrace"]
    if trace.get("incomplete"):
        return False
    return trace["completedSteps"] is not None or not progress["comesBack"]
