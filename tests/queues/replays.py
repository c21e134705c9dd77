"""What an operator does with the letters of queue messages."""

from deadletters import stopped_runs, wording
from deadletters.batches import controls, previews, single, waves
from deadletters.models import Letter
from deadletters.plans import Options
from tests.support import ANA, drain


def replay(letter, **options):
    """Confirm its plan and let the engine send it. Returns the step of that call."""
    options = Options(**options)
    steps_hash = stopped_runs.get(letter.pk).plan("replay", options).steps_hash
    single.act("replay", letter.pk, actor=ANA, reason="x", options=options, steps_hash=steps_hash)
    drain()
    return letter.run.steps.latest("pk")


def why_not(letter, **options):
    return wording.sentence(stopped_runs.get(letter.pk).plan("replay", Options(**options)).blocker)


def start_batch(letters):
    chosen = Letter.objects.filter(pk__in=[letter.pk for letter in letters])
    options = Options(may_repeat=True)
    batch = previews.preview("replay", chosen, actor=ANA, scope="some", options=options)
    return controls.confirm(batch.pk, actor=ANA, reason="mended", rate=1000)


def advance(batch):
    """Let the batch go as far as it can now. Returns its letters' states."""
    for _ in range(2):
        while waves.turn(batch.pk):
            drain()
    batch.refresh_from_db()
    return list(batch.items.order_by("letter").values_list("state", flat=True))
