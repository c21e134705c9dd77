"""Whether workers and schedulers are alive, so that silence never passes for health."""

import os
import socket
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.db import Error, connection
from django.db.models import Count, Max, Q
from django.db.models.functions import Now

from evidence.models import Heartbeat

EVERY = 3  # seconds
SILENT_AFTER = timedelta(seconds=15)
FORGOTTEN_AFTER = timedelta(days=1)


class HeartbeatWriter:
    """One process's sign of life."""

    def __init__(self, role: str) -> None:
        self._role = role
        self._name = f"{role} {socket.gethostname()} {os.getpid()}"
        self._next = 0.0

    def beat(self) -> None:
        """Note that this process is alive. Call it at will: it writes only when a beat is due."""
        if time.monotonic() < self._next:
            return
        updated = Heartbeat.objects.filter(name=self._name).update(seen_at=Now())
        if not updated:
            Heartbeat.objects.filter(seen_at__lt=Now() - FORGOTTEN_AFTER).delete()
            Heartbeat.objects.create(name=self._name, role=self._role, seen_at=Now())
        self._next = time.monotonic() + EVERY

    def leave(self) -> None:
        """Sign off, if the database can be reached, and close this thread's connection."""
        with suppress(Error):
            Heartbeat.objects.filter(name=self._name).delete()
        connection.close()


@dataclass(frozen=True)
class Presence:
    """How many processes of a role are alive, and when any was last heard from."""

    alive: int
    last_seen: datetime | None


def presence(role: str) -> Presence:
    """The presence of workers or of schedulers, by the database's clock."""
    facts = Heartbeat.objects.filter(role=role).aggregate(
        alive=Count("pk", filter=Q(seen_at__gt=Now() - SILENT_AFTER)),
        last_seen=Max("seen_at"),
    )
    return Presence(**facts)
