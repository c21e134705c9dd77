"""Every change of a batch's status. One batch is changed in memory, and its caller saves it."""

from django.utils import timezone

from deadletters.models import UNENDED, Batch, BatchStatus
from evidence.transitions.table import Table

PREVIEW = BatchStatus.PREVIEW
AWAITING_APPROVAL = BatchStatus.AWAITING_APPROVAL
RUNNING = BatchStatus.RUNNING
PAUSED = BatchStatus.PAUSED
HALTED = BatchStatus.HALTED

TABLE = Table(initial=PREVIEW)
REQUEST_APPROVAL = TABLE.allow(PREVIEW, to=AWAITING_APPROVAL)
START = TABLE.allow(PREVIEW, AWAITING_APPROVAL, to=RUNNING)
PAUSE = TABLE.allow(RUNNING, to=PAUSED)
HALT = TABLE.allow(RUNNING, to=HALTED)
RESUME = TABLE.allow(PAUSED, HALTED, to=RUNNING)
STOP = TABLE.allow(*UNENDED, to=BatchStatus.STOPPED)
FINISH = TABLE.allow(RUNNING, to=BatchStatus.DONE)


def request_approval(batch: Batch) -> None:
    """It waits for a second operator."""
    REQUEST_APPROVAL.apply(batch)


def start(batch: Batch) -> None:
    """Its first wave may begin."""
    START.apply(batch)
    batch.started_at = batch.next_at = timezone.now()


def pause(batch: Batch) -> None:
    """A person lets no further letter start for now."""
    PAUSE.apply(batch)


def pause_all() -> int:
    """Pause every running batch at once, and say how many. The caller puts that on record."""
    return Batch.objects.filter(status__in=PAUSE.sources).update(status=PAUSE.target)


def halt(batch: Batch, *, reason: str) -> None:
    """A wave went wrong, and the batch waits for a person."""
    HALT.apply(batch)
    batch.halt_reason = reason


def resume(batch: Batch) -> None:
    """It goes on with a wave of one again: the world may have changed meanwhile."""
    RESUME.apply(batch)
    batch.halt_reason = ""
    batch.wave += 1
    batch.wave_size = 1


def stop(batch: Batch) -> None:
    """It ends before all of its letters have started."""
    STOP.apply(batch)
    batch.ended_at = timezone.now()


def finish(batch: Batch) -> None:
    """Each of its letters has had its turn, and its outcome."""
    FINISH.apply(batch)
    batch.ended_at = timezone.now()
