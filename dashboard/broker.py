"""The default broker: kombu's PGMQ transport, in Nixie's own database."""

from typing import Any

from django.db import connection
from kombu.transport import pgmq as transport
from pgmq import PGMQueue
from pgmq.base import PGMQConfig
from psycopg.conninfo import make_conninfo

DJANGO_ONLY = {"cursor_factory", "context", "prepare_threshold"}


class DjangoDatabase(PGMQConfig):
    """pgmq builds its own DSN without quoting and drops TLS options, so it is given Django's."""

    @property
    def dsn(self) -> str:
        parameters = connection.get_connection_params().items()
        return make_conninfo(**{key: value for key, value in parameters if key not in DJANGO_ONLY})


class Transport(transport.Transport):
    def _create_pgmq_client(self) -> PGMQueue:
        client = PGMQueue(
            config=DjangoDatabase(conn_string=None, init_extension=False, pool_size=2)
        )
        client.pool.timeout = 5
        return client


SETTINGS: dict[str, Any] = {
    "broker_url": "pgmq://",
    "broker_transport": "dashboard.broker:Transport",
    "broker_transport_options": {
        "use_notify": True,
        "wait_time_seconds": 0,
        "notify_throttle_interval_ms": 0,
    },
}
