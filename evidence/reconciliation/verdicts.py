"""A person's word on whether a step happened."""

from typing import Any

from evidence.catalog import catalog
from evidence.errors import Invalid
from evidence.masking import mask
from evidence.models import Event, EventKind, Step
from evidence.receipts import Outcome
from evidence.reconciliation import events
from evidence.tools.base import Tool, id_in
from evidence.tools.paths import with_value
from evidence.values import storable_text


def record(
    step: Step,
    outcome: Outcome,
    *,
    person: str,
    why: str,
    provider_message_id: str = "",
    result: Any = None,
) -> Event:
    """End the step's doubt, whatever evidence awaited review. Needs the run's lock."""
    step.events.filter(needs_review=True).update(needs_review=False)
    verdict = Event(step=step, kind=EventKind.VERDICT, source=person, outcome=outcome, message=why)
    if outcome == Outcome.ACCEPTED:
        verdict.provider_message_id = storable_text(provider_message_id, 256)
        verdict.result = result
    verdict.save()
    events.settle(step, verdict)
    return verdict


def checked_receipt(step: Step, message_id: str, result: Any) -> tuple[str, Any]:
    """The provider's id and result as a person gives them. A slip here could refund a stranger."""
    tool = catalog().tool_of(step)
    if tool is None:
        return message_id, result
    if id_field := getattr(tool, "id_field", None):
        if message_id and result is None:
            result = with_value({}, id_field, message_id)
        message_id = _id_in(result, id_field, given=message_id)
    in_result = id_in(result, id_field or "id")  # an undo is told the result, and goes by that
    if tool.compensate_with:
        for given in filter(None, {message_id, in_result}):
            _refuse_id_of_another_step(step, tool, given)
    _check_result(tool, result)
    return message_id or in_result, result


def _id_in(result: Any, id_field: str, *, given: str) -> str:
    message_id = id_in(result, id_field)
    if not message_id:
        return given
    if given and given != message_id:
        raise Invalid("result", f"its {id_field} differs from the provider's id that you gave")
    return message_id


def _refuse_id_of_another_step(step: Step, tool: Tool, message_id: str) -> None:
    """Undoing this step would undo that one; and if it is undone already, a second time."""
    message_id = storable_text(message_id, 256)
    others = Step.objects.filter(provider_message_id=message_id).exclude(pk=step.pk)
    for other in others.defer("payload", "result"):
        its_tool = catalog().tool_of(other)
        same_undo = its_tool is not None and its_tool.compensate_with == tool.compensate_with
        if other.tool == step.tool or same_undo:
            whose = f"this id is that of {other.step_id} in {other.run}"
            if other.undone_at:
                whose += ", which has been undone"
            raise Invalid("provider_message_id", whose)


def _check_result(tool: Tool, result: Any) -> None:
    try:
        tool.check_result(result)
    except ValueError as error:
        problem = "give the provider's answer as JSON; this step needs one"
        if hasattr(tool, "id_field"):
            problem = "give the provider's id, or its answer as JSON; this step needs one"
        if result is not None:
            problem, _ = mask([str(error), result])  # together, as the error may quote a secret
        raise Invalid("result", problem) from None
