"""The broker: NIXIE_BROKER_URL, or else Nixie's own database."""

from typing import Any

import kombu
from django.conf import settings

from evidence.errors import ConfigError
from evidence.redaction import GUESSES


class Connection(kombu.Connection):
    """A connection to any broker, which is quick to come back after a loss."""

    def ensure_connection(self, *args: Any, **options: Any) -> Any:
        """Celery's pauses would grow to half a minute, and periodic jobs would wait that long."""
        pauses = {"interval_start": 0.25, "interval_step": 0.25, "interval_max": 2}
        return super().ensure_connection(*args, **options | pauses)


def celery_settings() -> dict[str, Any]:
    """The part of Celery's configuration that names the broker."""
    # These two, because another project's CELERY_BROKER_URL would override `broker_url`.
    url = settings.BROKER_URL or "pgmq://database"
    urls = {"broker_read_url": url, "broker_write_url": url}
    if settings.BROKER_URL:
        return urls
    return urls | {
        "broker_transport": "dashboard.worker.database_broker:Transport",
        "broker_transport_options": {
            "use_notify": True,
            "wait_time_seconds": 0,
            "polling_interval": 2,
        },
    }


def check() -> None:
    """A broker that is down only delays work, so this asks no more than that it could be used."""
    if settings.BROKER_URL and not _has_transport(settings.BROKER_URL):
        raise ConfigError(
            "NIXIE_BROKER_URL must be an amqp:// URL, or a redis:// URL with the redis "
            "package installed"
        )


def _has_transport(url: str) -> bool:
    if "://" not in url:
        return False
    try:
        return kombu.Connection(url).transport is not None
    except Exception:  # its message may quote the password, so it is not passed on
        return False


def reach() -> None:
    """Raise a ConfigError unless the broker of NIXIE_BROKER_URL, if there is one, answers."""
    check()
    if settings.BROKER_URL:
        try:
            with kombu.Connection(settings.BROKER_URL) as broker:
                broker.ensure_connection(max_retries=0)
        except Exception as error:
            cause = GUESSES.mask_text(str(error))
            raise ConfigError(f"Cannot connect to NIXIE_BROKER_URL: {cause}") from None
