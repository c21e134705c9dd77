"""Group commit: what a worker's runs write at about the same time shares one statement."""

import logging
import threading
from collections import defaultdict
from queue import SimpleQueue
from typing import Any
from uuid import UUID

import psycopg
from django.db import connection

logger = logging.getLogger(__name__)

MAX_ROW = 100_000  # characters; a larger write goes alone, and holds nobody up
# The plans are made once, perhaps while the tables are still empty.
BY_INDEX = "SET enable_seqscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off"

Write = tuple[str, UUID | None, str, SimpleQueue[Any]]
Answers = list[tuple[SimpleQueue[Any], int | None]]


class Group:
    """Never waits for a locked run and never tries again: a write that it misses goes alone."""

    def __init__(self) -> None:
        self._writes: SimpleQueue[Write | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name="group", daemon=True)
        self._database: psycopg.Connection[Any] | None = None
        self._running = False

    def start(self) -> None:
        self._running = True
        self._thread.start()

    def stop(self) -> None:
        self._running = False
        self._writes.put(None)
        self._thread.join()

    def write(self, statement: str, lease: UUID | None, row: str) -> int | None:
        """What the statement returns for this lease, once it is committed."""
        if not self._running or len(row) > MAX_ROW:
            return None
        answer: SimpleQueue[tuple[int | None, Answers]] = SimpleQueue()
        self._writes.put((statement, lease, row, answer))
        result, others = answer.get()
        _pass_on(others)
        return result

    def _serve(self) -> None:
        while self._running or not self._writes.empty():
            waiting = defaultdict(list)
            first = self._writes.get()
            for write in [first, *(self._writes.get() for _ in range(self._writes.qsize()))]:
                if write:
                    waiting[write[0]].append(write)
            for statement, writes in waiting.items():
                found = self._commit(statement, ",".join(row for _, _, row, _ in writes))
                _pass_on([(answer, found.get(lease)) for _, lease, _, answer in reversed(writes)])
        self._disconnect()

    def _commit(self, statement: str, rows: str) -> dict[UUID | None, int]:
        try:
            if self._database is None:
                settings = connection.get_connection_params()
                settings["cursor_factory"] = psycopg.Cursor
                self._database = psycopg.connect(autocommit=True, **settings)
                self._database.execute(BY_INDEX)
            return dict(self._database.execute(statement, {"rows": f"[{rows}]"}, prepare=True))
        except Exception as error:
            logger.info("A group commit failed, so its writes go alone: %s", error)
            self._disconnect()
            return {}

    def _disconnect(self) -> None:
        if self._database:
            self._database.close()
        self._database = None


def _pass_on(answers: Answers) -> None:
    """Each thread wakes the next. Woken all at once, they would only fight over the interpreter."""
    if answers:
        answer, result = answers.pop()
        answer.put((result, answers))
