"""Group commit: what a process's runs write at about the same time shares one statement."""

import logging
import threading
from collections import defaultdict
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Any

import psycopg

from evidence.database import own_connection
from evidence.transitions.statements import Statement

logger = logging.getLogger(__name__)

MAX_ROW = 100_000  # characters; a larger write goes alone, and holds nobody up
# The plans are made once, perhaps while the tables are still empty.
BY_INDEX = "SET enable_seqscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off"


@dataclass
class _Write:
    statement: Statement
    row: str
    written_id: int | None = None
    # Gets the writes of the same commit whose threads are still to be woken.
    committed: SimpleQueue[list["_Write"]] = field(default_factory=SimpleQueue)


class GroupCommit:
    """Never waits for a locked run and never tries again: a write that it misses goes alone."""

    def __init__(self) -> None:
        self._writes: SimpleQueue[_Write | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name="group commit", daemon=True)
        self._database: psycopg.Connection[Any] | None = None
        self._running = False

    def start(self) -> None:
        """Until this is called, every write is missed."""
        self._running = True
        self._thread.start()

    def stop(self) -> None:
        """Return once the waiting writes are committed."""
        self._running = False
        self._writes.put(None)
        self._thread.join()

    def write(self, statement: Statement, row: str) -> int | None:
        """A Writer. It returns once the row is committed, or with None if it was not."""
        if not self._running or len(row) > MAX_ROW:
            return None
        write = _Write(statement, row)
        self._writes.put(write)
        _wake_next(write.committed.get())
        return write.written_id

    def _serve(self) -> None:
        while self._running or not self._writes.empty():
            for statement, writes in self._waiting().items():
                written = self._commit(statement, [write.row for write in writes])
                for ticket, write in enumerate(writes, start=1):
                    write.written_id = written.get(ticket)
                _wake_next(writes[::-1])
        self._disconnect()

    def _waiting(self) -> dict[Statement, list[_Write]]:
        """Wait for one write, and take with it all that have come."""
        writes = [self._writes.get()]
        for _ in range(self._writes.qsize()):
            writes.append(self._writes.get())
        by_statement = defaultdict(list)
        for write in writes:
            if write is not None:
                by_statement[write.statement].append(write)
        return by_statement

    def _commit(self, statement: Statement, rows: list[str]) -> dict[int, int]:
        """The ids that were written, by the number of their row."""
        parameters = {"rows": f"[{','.join(rows)}]"}
        try:
            written = self._connect().execute(statement.together, parameters, prepare=True)
            return {ticket: written_id for ticket, written_id, *_ in written}
        except Exception as error:
            logger.info("A group commit failed, so its writes go alone: %s", error)
            self._disconnect()
            return {}

    def _connect(self) -> psycopg.Connection[Any]:
        if self._database is None:
            self._database = own_connection()
            self._database.execute(BY_INDEX)
        return self._database

    def _disconnect(self) -> None:
        if self._database:
            self._database.close()
        self._database = None


def _wake_next(asleep: list[_Write]) -> None:
    """Each thread wakes the next. Woken all at once, they would only fight over the interpreter."""
    if asleep:
        write = asleep.pop()
        write.committed.put(asleep)
