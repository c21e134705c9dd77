"""Drains a source's dead-letter queue into letters.

A message is removed only after its letter is committed. After any failure the connection is
closed, so the broker offers the rest again, and `message_tasks` knows those that have a letter.
"""

import base64
import logging
import threading
import time
from contextlib import suppress
from datetime import datetime, timedelta
from uuid import uuid4

from django.db import Error, connection, transaction
from django.db.models import F, Q
from django.utils import timezone

from deadletters.models import Drain
from deadletters.outside import intake
from deadletters.outside.formats import messages, rabbitmq, sqs
from deadletters.outside.intake import Result
from deadletters.outside.records import MessageRecord
from evidence.access import nixie
from evidence.database import UNREACHABLE
from evidence.errors import Invalid
from evidence.masking import safe_text
from evidence.models import Provider
from evidence.tools.sources import amqp_properties
from evidence.tools.sources.message_bodies import MAX_BODY_BYTES
from evidence.tools.sources.queues import Delivery, QueueSource, Reader

logger = logging.getLogger(__name__)

TURN = timedelta(seconds=10)  # a silent drainer is replaced after this; two at once do no harm
LONGEST_PAUSE = 10  # seconds between tries after a failure
# RabbitMQ closes a channel that holds a message for half an hour, as ours does one too large.
CONNECTION_LASTS = 25 * 60  # seconds
ERRORS_KEPT = 20


class Drainer:
    """One worker's part in draining one source. Workers take turns."""

    def __init__(self, source: QueueSource) -> None:
        self.source = source
        self.stopping = threading.Event()
        self._id = uuid4()
        self._row = Drain.objects.filter(source=source.name)
        self._too_large = 0  # held on this connection
        self._pause = 1

    def keep_draining(self) -> None:
        """Drain until `stopping` is set, through any failure."""
        while not self.stopping.is_set():
            self.drain()
            connection.close()
            self.stopping.wait(self._pause)

    def drain(self, *, until_empty: bool = False) -> None:
        """Drain on one connection, for as long as it is this drainer's turn and nothing fails."""
        try:
            if self._take_turn():
                self._too_large = 0
                with self.source.reader() as reader:
                    self._read(reader, until_empty=until_empty)
        except Exception as error:  # each library has exceptions of its own
            self._pause = min(self._pause * 2, LONGEST_PAUSE)
            self._note_failure(error)
        with suppress(Error):
            self._row.filter(holder=self._id).update(holder=None, held_until=None)

    def _read(self, reader: Reader, *, until_empty: bool) -> None:
        reconnect_at = time.monotonic() + CONNECTION_LASTS
        while True:
            depth = self._take_batch(reader)
            self._pause = 1
            if self.stopping.is_set() or time.monotonic() > reconnect_at:
                return
            if (until_empty and not depth) or not self._take_turn():
                return

    def _take_turn(self) -> bool:
        """A paused source is left alone, as is every source after a restore."""
        if Provider.objects.filter(name=self.source.provider, paused=True).exists():
            return False
        now = timezone.now()
        free = self._row.filter(Q(holder=self._id) | Q(holder=None) | Q(held_until__lt=now))
        if free.update(holder=self._id, held_until=now + TURN):
            return True
        first = {"holder": self._id, "held_until": now + TURN}
        _, created = Drain.objects.get_or_create(source=self.source.name, defaults=first)
        return created

    def _take_batch(self, reader: Reader) -> int:
        """Returns how many messages are left."""
        began_at = timezone.now()
        deliveries = reader.receive()
        if deliveries:
            self._store(deliveries)
        kept_whole = [delivery for delivery in deliveries if not _is_too_large(delivery)]
        self._too_large += len(deliveries) - len(kept_whole)
        reader.remove(kept_whole)
        depth = reader.depth()
        self._note_progress(began_at, depth, removed=len(kept_whole))
        return depth

    def _store(self, deliveries: list[Delivery]) -> None:
        """One message that cannot be stored must not hold up the others."""
        try:
            self._take([_record(self.source, delivery) for delivery in deliveries])
        except UNREACHABLE:
            raise
        except Exception as error:
            if len(deliveries) == 1:
                logger.exception("A message of %s cannot be read", self.source.name)
                self._take([_unreadable(self.source, deliveries[0], type(error).__name__)])
                return
            middle = len(deliveries) // 2
            self._store(deliveries[:middle])
            self._store(deliveries[middle:])

    @transaction.atomic
    def _take(self, records: list[MessageRecord]) -> None:
        arrivals = intake.take(list(records), actor=nixie("drain"))
        added = [arrival for arrival in arrivals if arrival.result == Result.ADDED]
        self._row.update(taken=F("taken") + len(added))

    def _note_progress(self, began_at: datetime, depth: int, *, removed: int) -> None:
        facts: dict[str, object] = {
            "read_at": timezone.now(),
            "depth": depth,
            "too_large": self._too_large,
        }
        if not depth:
            facts["emptied_at"] = began_at
        if removed or not depth:  # or else the messages that failed may only be hidden
            facts["failing_since"] = None
        self._row.update(**facts)

    def _note_failure(self, error: Exception) -> None:
        message = safe_text(f"{type(error).__name__}: {error}", 500)
        if isinstance(error, Error):
            message = f"Nixie's own database failed. {message}"
        logger.warning("%s is not drained: %s", self.source.name, message)
        connection.close()
        with suppress(Error), transaction.atomic():
            drain, _ = Drain.objects.select_for_update().get_or_create(source=self.source.name)
            _add_error(drain, message)
            drain.save(update_fields=["errors", "failing_since"])


def _add_error(drain: Drain, message: str) -> None:
    """The same error is counted for as long as the same failure lasts."""
    now = timezone.now()
    if not drain.failing_since or drain.errors[0]["message"] != message:
        entry = {"message": message, "count": 0, "first_at": now.isoformat()}
        drain.errors = [entry, *drain.errors][:ERRORS_KEPT]
    drain.errors[0]["count"] += 1
    drain.errors[0]["last_at"] = now.isoformat()
    drain.failing_since = drain.failing_since or now


def _is_too_large(delivery: Delivery) -> bool:
    return len(delivery.body) > MAX_BODY_BYTES


def _record(source: QueueSource, delivery: Delivery) -> MessageRecord:
    try:
        if source.format == "sqs":
            shown = delivery.envelope | {"Body": delivery.body.decode(errors="surrogatepass")}
            record = sqs.record(shown, source.name)
        else:
            properties = amqp_properties.decode(delivery.envelope)
            record = rabbitmq.record_of(delivery.body, properties, source.name)
    except (Invalid, ValueError) as error:
        return _unreadable(source, delivery, str(error))
    return _as_drained(record, source, delivery)


def _unreadable(source: QueueSource, delivery: Delivery, why: str) -> MessageRecord:
    envelope = delivery.envelope
    if isinstance(envelope, bytes):
        envelope = base64.b64encode(envelope).decode()
    record = messages.unreadable(delivery.body, envelope, source.name, why)
    return _as_drained(record, source, delivery)


def _as_drained(record: MessageRecord, source: QueueSource, delivery: Delivery) -> MessageRecord:
    record.drained = True
    record.redelivered = delivery.redelivered
    if _is_too_large(delivery):
        record.payload_problem += f" The message stays in {source.dead_letter_queue}."
        record.has_id = True  # it comes again with each connection, and cannot be lost
    return record
