"""The HTTP API for guarded agents. docs/reference/guard-api.md says how its routes fit together."""

import time
from functools import partial

from ninja import Router

from evidence import teams
from evidence.access import Actor, Role
from evidence.config import config
from evidence.errors import Forbidden
from evidence.guard import agents, asking, entering, holds, instructions, messages, reporting
from evidence.routes import MAX_WAIT, ApiRequest, Reply, Wait, light

router = Router(tags=["guard"])


@light(router, "/runs/{run_id}/hold", response=messages.HoldOut)
def hold(request: ApiRequest, run_id: str, body: messages.HoldRequest) -> Reply:
    """Hold a run for this process, and start it if it is new."""
    _require_agent(request.auth)
    run = entering.enter(run_id, body)
    facts = {name: getattr(run, name) for name in ("status", "workflow", "subject", "input")}
    return Reply(facts | {"lease": config().engine.hold})


@light(router, "/runs/{run_id}/calls", response=messages.Instruction)
def ask(request: ApiRequest, run_id: str, body: messages.CallRequest, wait: Wait = 0) -> Reply:
    """Ask before a call. Waits up to `wait` seconds for a worker's receipt or a wait's end."""
    _require_agent(request.auth)
    return _ask(run_id, body, arrived_at=time.monotonic())


@light(router, "/runs/{run_id}/receipts", response=messages.Instruction)
def record(request: ApiRequest, run_id: str, body: messages.ReceiptRequest) -> Reply:
    """Say what a call came to, however late."""
    _require_agent(request.auth)
    return Reply(reporting.record(run_id, body))


@light(router, "/runs/{run_id}/leave", response=messages.Instruction)
def leave(request: ApiRequest, run_id: str, body: messages.LeaveRequest) -> Reply:
    """Let go of a run."""
    _require_agent(request.auth)
    return Reply(entering.leave(run_id, body))


@light(router, "/runs/{run_id}/lookups", response=messages.Instruction)
def record_look_up(request: ApiRequest, run_id: str, body: messages.LookupRequest) -> Reply:
    """Say what the provider knows of a step in doubt."""
    _require_agent(request.auth)
    reporting.record_look_up(run_id, body)
    return Reply(instructions.GO_ON)


@light(router, "/agents/heartbeat", response=messages.HeartbeatOut)
def heartbeat(request: ApiRequest, body: messages.HeartbeatRequest) -> Reply:
    """Renew this process's holds."""
    _require_agent(request.auth)
    return Reply({"lost": holds.renew(body)})


@light(router, "/agents/work", response=messages.WorkOut)
def work(request: ApiRequest, body: messages.WorkRequest, wait: Wait = 0) -> Reply:
    """Wait up to `wait` seconds (60 at most) for runs to resume, undos and look-ups."""
    _require_agent(request.auth)
    for workflow in body.workflows:
        teams.require_workflow(workflow)
    if body.run_id is None:
        agents.note_serving(body, waits=min(wait, MAX_WAIT))
    return _jobs(body)


def _require_agent(actor: Actor) -> None:
    """These routes give inputs and results as they are, and people see only masked ones."""
    if actor.role != Role.AGENT:
        raise Forbidden(f"A guard needs a token with the role agent, not {actor.role}.")


def _ask(run_id: str, body: messages.CallRequest, *, arrived_at: float) -> Reply:
    kept_for = time.monotonic() - arrived_at
    instruction = asking.ask(run_id, body)
    if body.stays and instruction["action"] == "call" and instruction["seconds"]:
        instruction["seconds"] += kept_for  # the agent counts them from when it asked
    if instruction == instructions.WAIT_FOR_A_WORKER or _is_awaited(instruction, body):
        return Reply(instruction, again=partial(_ask, run_id, body, arrived_at=arrived_at))
    return Reply(instruction)


def _is_awaited(instruction: instructions.Instruction, body: messages.CallRequest) -> bool:
    """An agent first hears at once that its step waits, and then says whether it will stay."""
    return "waits_for" in instruction and body.stays


def _jobs(body: messages.WorkRequest) -> Reply:
    if jobs := agents.take_jobs(body):
        return Reply({"jobs": jobs})
    return Reply(
        {"jobs": []},
        again=partial(_jobs, body),
        workflows=body.workflows,
        hung_up=partial(agents.note_gone, body.agent.id, body.workflows),
    )
