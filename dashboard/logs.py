import logging

from evidence.errors import ConfigError
from evidence.masking import mask_text
from evidence.values import visible


class MaskingFormatter(logging.Formatter):
    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)s %(name)s: %(message)s")

    def format(self, record: logging.LogRecord) -> str:
        line = visible(super().format(record))
        try:
            return mask_text(line)
        except ConfigError:  # the process is about to say so and end
            return line
