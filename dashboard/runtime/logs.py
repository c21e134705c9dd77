"""Log lines, with secrets masked: JSON, or text for a person at a terminal."""

import logging
import os
import sys
from contextlib import suppress
from datetime import UTC, datetime
from http import HTTPStatus

from evidence import logs
from evidence.errors import ConfigError
from evidence.masking import mask_text
from evidence.values import dumps, storable_text


class Formatter(logging.Formatter):
    """The formatter of every log line."""

    def format(self, record: logging.LogRecord) -> str:
        """The masked message, with the ids of the work that this thread is doing."""
        message = storable_text(super().format(record))
        ids = logs.about.get() or {}
        with suppress(ConfigError):  # the process is about to say so and end
            message = mask_text(message)
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line = {"time": time, "level": record.levelname, "logger": record.name, **ids}
        if _wants_text():
            return f"{' '.join(line.values())}: {message}"
        return dumps(line | {"message": message})


class QuietHealth(logging.Filter):
    """The engine's health check says "not up" with a 503, as at every start. That is no error."""

    def filter(self, record: logging.LogRecord) -> bool:
        """Whether the record is anything else."""
        if getattr(record, "status_code", None) != HTTPStatus.SERVICE_UNAVAILABLE:
            return True
        return not record.getMessage().endswith("/healthz/engine")


def _wants_text() -> bool:
    if "NIXIE_LOG_FORMAT" in os.environ:
        return os.environ["NIXIE_LOG_FORMAT"] == "text"
    return sys.stderr.isatty()
