"""Log lines, with secrets masked: JSON, or text for a person at a terminal."""

import logging
import os
import sys
from contextlib import suppress
from datetime import UTC, datetime

from evidence import logs
from evidence.errors import ConfigError
from evidence.masking import mask_text
from evidence.values import dumps, storable_text


class Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        message, ids = storable_text(super().format(record)), logs.about.get() or {}
        with suppress(ConfigError):  # the process is about to say so and end
            message = mask_text(message)
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line = {"time": time, "level": record.levelname, "logger": record.name, **ids}
        if os.environ.get("NIXIE_LOG_FORMAT", "text" if sys.stderr.isatty() else "") == "text":
            return f"{' '.join(line.values())}: {message}"
        return dumps(line | {"message": message})
