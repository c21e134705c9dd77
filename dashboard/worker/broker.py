"""The broker: NIXIE_BROKER_URL, or else kombu's PGMQ transport in Nixie's own database."""

import threading
from typing import Any

import kombu
from django.conf import settings
from django.dispatch import Signal
from kombu.transport import pgmq as transport
from pgmq import PGMQueue
from pgmq.base import PGMQConfig
from psycopg import sql
from psycopg.conninfo import make_conninfo
from psycopg_pool import ConnectionPool

from dashboard.runtime.database import parameters
from evidence.errors import ConfigError
from evidence.masking import mask_text

# A message has come. A worker can look for runs at once, while Celery is still fetching it.
noticed = Signal()

# The last table is unlogged: a crash empties it, and notifications end until it is filled again.
IS_DECLARED = "SELECT FROM pgmq.notify_insert_throttle WHERE queue_name = %s"
DROP_STALE = sql.SQL("DELETE FROM {} WHERE vt < now() - interval '1 minute'")


class DjangoDatabase(PGMQConfig):
    """pgmq builds its own DSN without quoting and drops TLS options, so it is given Django's."""

    @property
    def dsn(self) -> str:
        return make_conninfo(**parameters())


class Client(PGMQueue):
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
    pgmq: Any

    def _new_queue(self, queue: str, **_: Any) -> None:
        """Kombu replaces a trigger at every declaration, and two at once deadlock or collide."""
        name = self._queue_name(queue)
        with self.pgmq.pool.connection() as database, database.transaction():
            database.execute("SELECT pgmq.acquire_queue_lock(%s)", [name])
            if not database.execute(IS_DECLARED, [name]).rowcount:
                self.pgmq.create_queue(name, conn=database)
                self.pgmq.enable_notify(name, throttle_interval_ms=0, conn=database)

    def _maybe_enable_notify(self, queue: str, queue_name: str | None = None) -> None:
        """Only a consumer comes here. A publisher that listened would never read its notices."""
        self._new_queue(queue)
        self.connection._register_notify_queue(self._queue_name(queue))

    def _put(self, queue: str, message: Any, **options: Any) -> None:
        """While no worker runs, messages must not pile up: the next one says all that they do."""
        super()._put(queue, message, **options)
        with self.pgmq.pool.connection() as database:
            table = sql.Identifier("pgmq", f"q_{self._queue_name(queue)}")
            database.execute(DROP_STALE.format(table))


class Waiter(transport._NotifyWaiter):
    def wait(self, timeout: float | None) -> bool:
        if came := super().wait(timeout):
            noticed.send(Waiter)
        return came


class Transport(transport.Transport):
    Channel = Channel
    _building = threading.Lock()

    def _get_pgmq_client(self) -> PGMQueue:
        with self._building:
            return super()._get_pgmq_client()

    def _get_notify_waiter(self) -> Waiter:
        self._notify_waiter: Any = self._notify_waiter or Waiter(self._get_pgmq_client().config.dsn)
        return self._notify_waiter

    def _create_pgmq_client(self) -> PGMQueue:
        return Client(conn_string=None, init_extension=False)


class Connection(kombu.Connection):
    def ensure_connection(self, *args: Any, **options: Any) -> Any:
        """Celery's pauses would grow to half a minute, and chores would wait that long."""
        pauses = {"interval_start": 0.25, "interval_step": 0.25, "interval_max": 2}
        return super().ensure_connection(*args, **options | pauses)


def celery_settings() -> dict[str, Any]:
    # These two, because another project's CELERY_BROKER_URL would override `broker_url`.
    url = settings.BROKER_URL or "pgmq://database"
    urls = {"broker_read_url": url, "broker_write_url": url}
    if settings.BROKER_URL:
        return urls
    return urls | {
        "broker_transport": "dashboard.worker.broker:Transport",
        "broker_transport_options": {
            "use_notify": True,
            "wait_time_seconds": 0,
            "polling_interval": 2,
        },
    }


def check() -> None:
    """A broker that is down only delays work, so this asks no more than that it could be used."""
    if settings.BROKER_URL:
        try:
            if "://" not in settings.BROKER_URL:
                raise ValueError
            _ = kombu.Connection(settings.BROKER_URL).transport
        except Exception:  # its message may quote the password
            raise ConfigError(
                "NIXIE_BROKER_URL must be an amqp:// URL, or a redis:// URL with the redis "
                "package installed"
            ) from None


def reach() -> None:
    check()
    if settings.BROKER_URL:
        try:
            with kombu.Connection(settings.BROKER_URL) as broker:
                broker.ensure_connection(max_retries=0)
        except Exception as error:
            raise ConfigError(
                f"Cannot connect to NIXIE_BROKER_URL: {mask_text(str(error))}"
            ) from None
