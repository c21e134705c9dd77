"""Makes step rows, unsaved and pending, and gives each its idempotency key."""

import re
from typing import Any

from django.db.models import Max

from evidence import bulk, step_ids
from evidence.catalog import catalog
from evidence.masking import safe_text, secrets_in
from evidence.models import Run, Step
from evidence.requests import Decision, StepRequest
from evidence.teams import tools as team_tools
from evidence.tools import waits
from evidence.values import digest, storable_text, walk

MAX_ADDRESSES = 1000
_ADDRESS = re.compile(r"(?:[^<>]*<)?([^\s<>@]+@[^\s<>@]+)>?")
_LONGEST_ADDRESS = 400

# What a step's next generation takes over: its place, its decision and its action.
_INHERITED = [
    "run",
    "position",
    "step_id",
    "provisional",
    "edited",
    "undoes_id",
    "intent",
    "prompt_version",
    "model",
    "rationale",
    "decided_at",
    "tool",
    "payload",
    "fingerprint",
    "declared",
    "call_id",
]


def fingerprint(request: StepRequest) -> str:
    """The same for two requests exactly if they ask for the same call."""
    if request.tool in waits.WAITS:
        return waits.fingerprint(request.tool, request.payload)
    return digest([request.tool, request.payload])


def validated_payload(step: Step, payload: Any) -> Any:
    """Another payload for this step, as its tool would take it. Raises Rejected."""
    if step.guarded:
        tool = catalog().guarded_tool(step.tool, step.declared)
        return catalog().guarded_action(step.scope, tool, payload)
    _tool, validated = catalog().action(step.scope, step.tool, payload)
    return validated


def addresses_in(payload: Any) -> list[str]:
    """The values that are mail addresses, so that an operator can search by them."""
    addresses = set()
    for _, text in walk(payload):
        if not isinstance(text, str) or len(text) >= _LONGEST_ADDRESS:
            continue
        if "@" in text and "://" not in text and (match := _ADDRESS.fullmatch(text.strip())):
            addresses.add(storable_text(match[1]).lower())
    return sorted(addresses)[:MAX_ADDRESSES]


def new_step(
    run: Run, position: int, request: StepRequest, after: Step | None = None, **fields: Any
) -> Step:
    """The step that an agent asks for. `after` is the newest earlier row with the same step_id."""
    is_a_turn = (fields.get("declared") or {}).get("turn")
    if not is_a_turn:  # which calls no tool
        team_tools.require(run.workflow, request.tool)
    decision = request.decision or Decision()
    secrets = []
    if request.intent or decision.rationale:
        secrets = secrets_in(request.payload)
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
        **fields,
    )


def undo_step(step: Step, tool: str, position: int) -> Step:
    """The step that undoes `step`."""
    step_id = _undo_id(step)
    return _keyed(
        _newest(step.run, step_id),
        run=step.run,
        position=position,
        step_id=step_id,
        undoes=step,
        intent=f"Undo {step.step_id}",
        tool=tool,
        payload={"payload": step.payload, "result": step.result},
        declared=undo_declaration(step, tool),
    )


def undo_stand_in(step: Step, tool: str) -> Step:
    """What a plan needs to know of `undo_step`, at the cost of no query. It is never stored."""
    return Step(step_id=_undo_id(step), tool=tool, declared=undo_declaration(step, tool))


def _undo_id(step: Step) -> str:
    """No caller's step has an id that ends as this does."""
    _run_id, _, rest_of_key = step.idempotency_key.partition(":")
    return rest_of_key + step_ids.UNDO


def undo_declaration(step: Step, tool: str) -> dict[str, Any] | None:
    """An agent undoes its own step, unless workers have that tool. It declares it when it calls."""
    if step.guarded and not catalog().workers_call(tool):
        return {}
    return None


def own_step(run: Run, step_id: str, **fields: Any) -> Step:
    """A step that no agent asked for, at the end of the run."""
    position = next_position(run)
    return _keyed(_newest(run, step_id), run=run, position=position, step_id=step_id, **fields)


def next_generation(step: Step, **changes: Any) -> Step:
    """A copy of `step` under a new key, with these changes."""
    fields = {name: getattr(step, name) for name in _INHERITED}
    return _keyed(_newest(step.run, step.step_id), **fields | changes)


def first_key(run: Run, step_id: str, *, is_undo: bool = False) -> str:
    """The idempotency key of a step's first generation."""
    if is_undo:  # its id is made of a key already
        return f"{run.run_id}:{step_id}"
    return f"{run.run_id}:{step_ids.in_key(step_id)}"


def next_position(run: Run) -> int:
    """The place after the run's last step."""
    return run.steps.aggregate(last=Max("position", default=-1))["last"] + 1


def _newest(run: Run, step_id: str) -> Step | None:
    return run.steps.filter(step_id=step_id).order_by("generation").last()


def _keyed(after: Step | None, **fields: Any) -> Step:
    step = bulk.new(Step, **fields)
    step.idempotency_key = first_key(step.run, step.step_id, is_undo=bool(step.undoes_id))
    if after:
        step.generation = after.generation + 1
        step.attempts = after.attempts
        step.idempotency_key += f":{step.generation}"
    if tool := catalog().tool_of(step):
        step.provider = tool.provider
        step.effect = tool.effect
    else:
        step.effect = "once"
    step.addresses = addresses_in(step.payload)
    return step
