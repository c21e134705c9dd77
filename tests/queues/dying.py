"""A module for nixie.toml that kills its worker when both of its drainers reach DIE_AT."""

import os
import signal
import threading

from deadletters.outside import intake
from evidence.tools.sources import rabbitmq, sqs

_both = threading.Barrier(2)


def _die(*_):
    _both.wait()
    os.kill(os.getpid(), signal.SIGKILL)


def _store_and_die(records, *, actor, take=intake.take):
    take(records, actor=actor, alone=False)  # so that both get this far
    _die()


sqs.HIDDEN_SECONDS = sqs.POLL_SECONDS = 1
if os.environ["DIE_AT"] == "commit":
    intake.take = _store_and_die
if os.environ["DIE_AT"] == "removal":
    sqs._Reader.remove = rabbitmq._Reader.remove = _die
