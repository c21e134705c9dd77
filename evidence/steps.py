"""Makes step rows, and gives each its idempotency key."""

import re
from typing import Any

from django.db.models import Max
from django.utils import timezone

from evidence.catalog import catalog
from evidence.masking import safe_text, secrets_in
from evidence.models import Run, Step, StepStatus
from evidence.requests import Decision, StepRequest
from evidence.values import digest, storable_text, walk

_ADDRESS = re.compile(r"(?:[^<>]*<)?([^\s<>@]+@[^\s<>@]+)>?")
MAX_ADDRESSES = 1000


def fingerprint(request: StepRequest) -> str:
    return digest([request.tool, request.payload])


def addresses_in(payload: Any) -> list[str]:
    """The values that are mail addresses, so that an operator can search by them."""
    texts = (text for _, text in walk(payload) if isinstance(text, str) and len(text) < 400)
    found = (
        _ADDRESS.fullmatch(text.strip()) for text in texts if "@" in text and "://" not in text
    )
    return sorted({storable_text(match[1]).lower() for match in found if match})[:MAX_ADDRESSES]


def new_step(run: Run, position: int, request: StepRequest, after: Step | None = None) -> Step:
    """An unsaved step. `after` is the newest earlier row with the same step_id."""
    decision = request.decision or Decision()
    secrets = secrets_in(request.payload) if request.intent or decision.rationale else []
    return _keyed(
        after,
        run=run,
        position=position,
        step_id=request.step_id,
        intent=safe_text(request.intent or "", 20_000, secrets),
        prompt_version=decision.prompt_version or "",
        model=decision.model or "",
        rationale=safe_text(decision.rationale or "", 20_000, secrets),
        decided_at=decision.decided_at,
        tool=storable_text(request.tool, 128),
        payload=request.payload,
        fingerprint=fingerprint(request),
    )


def undo_step(step: Step, tool: str, position: int) -> Step:
    """An unsaved step that undoes `step`. The colon keeps its id apart from any caller's."""
    step_id = step.idempotency_key.partition(":")[2] + ":undo"
    return _keyed(
        step.run.steps.filter(step_id=step_id).order_by("generation").last(),
        run=step.run,
        position=position,
        step_id=step_id,
        undoes=step,
        intent=f"Undo {step.step_id}",
        tool=tool,
        payload={"payload": step.payload, "result": step.result},
    )


def own_step(run: Run, step_id: str, **fields: Any) -> Step:
    """An unsaved step that no agent asked for, under a key of its own."""
    earlier = run.steps.filter(step_id=step_id).order_by("generation").last()
    return _keyed(earlier, run=run, position=next_position(run), step_id=step_id, **fields)


def supersede(step: Step, **changes: Any) -> Step:
    """Replace `step` by a pending copy under a new key. The old row keeps its evidence."""
    kept = (
        "run position step_id provisional edited undoes_id intent prompt_version model rationale "
        "decided_at tool payload fingerprint"
    )
    Step.objects.filter(pk=step.pk).update(superseded=True, provisional=False)
    newest = step.run.steps.filter(step_id=step.step_id).latest("generation")
    copy = _keyed(newest, **{name: getattr(step, name) for name in kept.split()} | changes)
    copy.save()
    return copy


def try_again(*steps: Step, provisional: bool = False) -> None:
    """Give steps that have not been accepted a new round of tries."""
    for step in steps:
        if step.key_spent:
            supersede(step, provisional=provisional)
    Step.objects.filter(pk__in=[step.pk for step in steps if not step.key_spent]).update(
        status=StepStatus.PENDING, tries=0, closed_at=None, provisional=provisional
    )


def conclude(step: Step, status: StepStatus) -> None:
    """Set a status that the engine will not move on from by itself. Does not save."""
    step.status = status
    step.doubt = status == StepStatus.UNKNOWN
    step.closed_at = None if step.doubt else timezone.now()
    step.look_up_at = timezone.now() if step.doubt else None


def next_position(run: Run) -> int:
    return run.steps.aggregate(last=Max("position", default=-1))["last"] + 1


def _keyed(after: Step | None, **fields: Any) -> Step:
    step = Step(**fields)
    step.idempotency_key = f"{step.run.run_id}:{step.step_id}"
    if after:
        step.generation, step.attempts = after.generation + 1, after.attempts
        step.idempotency_key += f":{step.generation}"
    tool = catalog().tools.get(step.tool)
    step.provider, step.effect = (tool.provider, tool.effect) if tool else ("", "once")
    step.addresses = addresses_in(step.payload)
    return step
