"""What is kept about dead-letter queues and their messages, beside the letters."""

from django.db import models
from django.db.models import Index, Q

from evidence.fields import ExactJSONField
from evidence.models import Run


class Drain(models.Model):
    """How the draining of one source's dead-letter queue is going."""

    source = models.CharField(max_length=128, primary_key=True)
    holder = models.UUIDField(null=True)  # the one drainer whose turn it is
    held_until = models.DateTimeField(null=True)
    read_at = models.DateTimeField(null=True)
    depth = models.PositiveBigIntegerField(default=0)  # at `read_at`
    too_large = models.PositiveIntegerField(default=0)  # further messages, which stay in the queue
    emptied_at = models.DateTimeField(null=True)  # all that had died by then have their letters
    taken = models.PositiveBigIntegerField(default=0)  # messages that became letters
    failing_since = models.DateTimeField(null=True)
    errors = ExactJSONField(default=list)  # the latest first: message, count, first_at, last_at


class QueueMessage(models.Model):
    """How a run's message stands to other messages. Most have nothing to say, and no row."""

    run = models.OneToOneField(Run, models.CASCADE, primary_key=True, related_name="queue_message")
    copy_of = models.CharField(max_length=128, blank=True)  # the run id of what it may repeat
    # Its FIFO group, and its place there, which it keeps when it dies again
    group = models.CharField(max_length=64, blank=True)
    sent_at = models.DateTimeField()
    arrival = models.BigIntegerField()  # orders those that were sent in the same millisecond

    class Meta:
        indexes = [
            Index(fields=["copy_of"], condition=~Q(copy_of=""), name="message_copies"),
            Index(fields=["group", "sent_at", "arrival"], name="message_order"),
        ]
