"""Whether workers and schedulers are alive, so that silence never passes for health."""

import os
import socket
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.db import Error, connection
from django.db.models import Count, Max, Q, QuerySet
from django.db.models.functions import Now

from evidence.models import Heartbeat

EVERY = 3  # seconds
SILENT_AFTER = timedelta(seconds=15)
FORGOTTEN_AFTER = timedelta(days=30)
_SILENT = Q(seen_at__lte=Now() - SILENT_AFTER)


class HeartbeatWriter:
    """One process's sign of life.

    A worker gives the tools and workflows that it is limited to, and the lanes that it `knows`."""

    def __init__(
        self,
        role: str,
        *,
        tools: list[str] | None = None,
        workflows: list[str] | None = None,
        knows: Iterable[str] = (),
    ) -> None:
        self._name = f"{role} {socket.gethostname()} {os.getpid()}"
        self._duties = {"role": role, "tools": _sorted(tools), "workflows": _sorted(workflows)}
        self._knows = sorted(knows)
        self._next = 0.0
        self._started_at: datetime | None = None
        self._may_take_over = False

    def beat(self) -> None:
        """Note that this process is alive. Call it at will: it writes only when a beat is due."""
        if time.monotonic() < self._next:
            return
        own_row = Heartbeat.objects.filter(name=self._name)
        facts = self._duties | {"seen_at": Now(), "knows": self._knows}
        if not own_row.update(**facts):
            Heartbeat.objects.filter(seen_at__lt=Now() - FORGOTTEN_AFTER).delete()
            created = Heartbeat.objects.create(name=self._name, **facts)
            self._may_take_over = self._started_at is None
            self._started_at = created.seen_at
        if self._may_take_over:
            self._take_over()
        self._next = time.monotonic() + EVERY

    def _take_over(self) -> None:
        """Take the place of one process with the same duties that died before this one began.

        After a quick restart it takes some beats until that one counts as silent."""
        earlier = Heartbeat.objects.filter(seen_at__lt=self._started_at, **self._duties)
        candidates = earlier.exclude(name=self._name)
        dead = candidates.filter(_SILENT).order_by("-seen_at").values("pk")[:1]
        replaced, _ = Heartbeat.objects.filter(pk__in=dead).delete()
        self._may_take_over = not replaced and candidates.exists()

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
        alive=Count("pk", filter=~_SILENT),
        last_seen=Max("seen_at"),
    )
    return Presence(**facts)


def alive(role: str) -> QuerySet[Heartbeat]:
    """The processes of a role that were heard from just now."""
    return Heartbeat.objects.filter(~_SILENT, role=role)


def known_to_workers() -> set[str]:
    """The lanes that some live worker knows."""
    return {lane for known in alive("worker").values_list("knows", flat=True) for lane in known}


def some_worker_knows(lane: str, *, workflow: str) -> bool:
    """Whether a live worker that takes runs of this workflow knows the lane."""
    return any(worker.takes(workflow) for worker in alive("worker").filter(knows__contains=[lane]))


def silent(role: str) -> QuerySet[Heartbeat]:
    """Those that stopped without signing off, and whose place no other has taken."""
    return Heartbeat.objects.filter(_SILENT, role=role)


def _sorted(names: list[str] | None) -> list[str] | None:
    if names is None:
        return None
    return sorted(set(names))
