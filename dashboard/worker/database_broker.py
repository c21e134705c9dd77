"""Kombu's PGMQ transport, in Nixie's own database.

The transport has no public hook for the changes below, so they use private names. For that reason
pyproject.toml bounds the versions of kombu and pgmq; check each name before raising a bound.

- `Channel._new_queue` and `_put`, which every virtual transport of kombu implements: to declare a
  queue under a lock, and to drop stale messages.
- `Channel._maybe_enable_notify` and `Transport._register_notify_queue`: so that only consumers
  listen, and listening does not replace the queue's trigger.
- `Transport._get_pgmq_client` and `_create_pgmq_client`, and pgmq's `PGMQueue._init_pool`: for one
  pool among all threads, with Django's connection settings and short timeouts.
"""

import threading
from typing import Any

from kombu.transport import pgmq as transport
from pgmq import PGMQueue
from pgmq.base import PGMQConfig
from psycopg import sql
from psycopg.conninfo import make_conninfo
from psycopg_pool import ConnectionPool

from dashboard.runtime.database import parameters

# The last table is unlogged: a crash empties it, and notifications end until it is filled again.
IS_DECLARED = "SELECT FROM pgmq.notify_insert_throttle WHERE queue_name = %s"
DROP_STALE = sql.SQL("DELETE FROM {} WHERE vt < now() - interval '1 minute'")


class DjangoDatabase(PGMQConfig):
    """pgmq builds its own DSN without quoting and drops TLS options, so it is given Django's."""

    @property
    def dsn(self) -> str:
        """The connection string of Django's database."""
        return make_conninfo(**parameters())


class Client(PGMQueue):
    """pgmq's client, on Django's database."""

    def _init_pool(self) -> None:
        """A pool that gives up early, since its own pauses between tries grow to minutes."""
        self.config = DjangoDatabase(conn_string=None, init_extension=False)
        self.pool = ConnectionPool(
            self.config.dsn,
            kwargs={"autocommit": True},
            min_size=1,
            max_size=2,
            timeout=2,
            reconnect_timeout=1,
            open=True,
        )


class Channel(transport.Channel):
    """A channel that many processes can use at once, and that keeps its queue short."""

    pgmq: Any

    def _new_queue(self, queue: str, **_: Any) -> None:
        """Kombu replaces a trigger at every declaration, and two at once deadlock or collide."""
        name = self.canonical_queue_name(queue)
        with self.pgmq.pool.connection() as database, database.transaction():
            database.execute("SELECT pgmq.acquire_queue_lock(%s)", [name])
            if not database.execute(IS_DECLARED, [name]).rowcount:
                self.pgmq.create_queue(name, conn=database)
                self.pgmq.enable_notify(name, throttle_interval_ms=0, conn=database)

    def _maybe_enable_notify(self, queue: str, queue_name: str | None = None) -> None:
        """Only a consumer comes here. A publisher that listened would never read its notices."""
        self._new_queue(queue)
        self.connection._register_notify_queue(self.canonical_queue_name(queue))

    def _put(self, queue: str, message: Any, **options: Any) -> None:
        """While no worker runs, messages must not pile up: the next one says all that they do."""
        super()._put(queue, message, **options)
        with self.pgmq.pool.connection() as database:
            table = sql.Identifier("pgmq", f"q_{self.canonical_queue_name(queue)}")
            database.execute(DROP_STALE.format(table))


class Transport(transport.Transport):
    """Kombu's PGMQ transport, with the channel and client above."""

    Channel = Channel
    _building = threading.Lock()

    def _get_pgmq_client(self) -> PGMQueue:
        with self._building:
            return super()._get_pgmq_client()

    def _create_pgmq_client(self) -> PGMQueue:
        return Client(conn_string=None, init_extension=False)
