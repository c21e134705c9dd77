"""The first letters of a dry run in words, read before they are rolled back."""

import json

from deadletters import stopped_runs, wording
from deadletters.kinds import StoppedRun
from deadletters.models import BatchAction
from evidence.masking import mask, safe_text

MOST = 3  # letters
LONGEST = 300  # characters of a fact

Preview = dict[str, str]  # a letter's facts by their labels, with secrets masked


def of(letter_ids: list[int]) -> list[Preview]:
    """What the pages of these letters would say."""
    return [_preview(stopped) for stopped in stopped_runs.load(letter_ids)]


def _preview(stopped: StoppedRun) -> Preview:
    letter = stopped.letter
    run = stopped.run
    facts = {
        "Task": run.name,
        "Workflow": run.workflow,
        "Subject": run.subject,
        "Source": run.source,
        "Time": f"{letter.created_at:%Y-%m-%dT%H:%M:%SZ}",
        "Error code": letter.error_code,
        "Error": letter.error_message,
        "Retries": str(letter.retry_count),
        "Completed steps": _completed(stopped),
        "Payload": json.dumps(mask(run.input), ensure_ascii=False),
        "Replay": _replay(stopped),
    }
    return {label: _one_line(fact) for label, fact in facts.items() if fact}


def _completed(stopped: StoppedRun) -> str:
    if not stopped.letter.trace_known:
        return "not known"
    return ", ".join(stopped.letter.completed_steps) or "none"


def _replay(stopped: StoppedRun) -> str:
    if blocker := stopped.plan(BatchAction.REPLAY).blocker:
        return wording.sentence(blocker)
    if not stopped.letter.trace_known:
        return "Possible, but it may repeat effects."
    return "Possible."


def _one_line(fact: str) -> str:
    """A terminal would obey the control characters in it."""
    text = safe_text(fact, LONGEST)
    return "".join(sign if sign.isprintable() else " " for sign in text)
