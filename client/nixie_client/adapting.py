"""What an adapter for a framework needs from the guard.

An adapter does three things. It runs each tool call inside `tool_call`, so that the effects in it
are known by the call and not by the model's wording. It puts each request to the model inside a
`Turn`, so that a resumed run gets the same answer. And it says with `meet` which tool calls are in
a history that the framework restored.

    class GraphStopped(Stopped, GraphBubbleUp): ...

    LANGGRAPH = Framework(pauses=(GraphInterrupt,), stopped=GraphStopped)

    with Turn(question, LANGGRAPH, model="small") as turn:   # or `async with`
        if not turn.is_stored:
            reply = ask_the_model()
            turn.finish(to_json(reply), input_tokens=12, output_tokens=3)
    reply = from_json(turn.answer)

    with tool_call(f"{turn.step_id}/{call.id}", LANGGRAPH):
        run_the_tool()

`pause_if` keeps the run open where a framework pauses by returning. A program that holds a run
across requests uses `Guard.hold` and `Guard.leave` (`ahold`, `aleave`), and `inside` for each
request.
"""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from nixie_client import usage
from nixie_client.calls import StepCall, not_sent
from nixie_client.context import Framework, current_scope, entered, find_scope, is_async
from nixie_client.effects import Effect
from nixie_client.errors import Unstorable
from nixie_client.ids import Occurrences, digest, valid_id
from nixie_client.runs import GuardedRun
from nixie_client.values import as_result, storable_text

__all__ = [
    "CONFIRMED",
    "Framework",
    "Turn",
    "call_tool",
    "check",
    "for_the_model",
    "inside",
    "is_guarded",
    "meet",
    "pause_if",
    "pause_on",
    "tool_call",
]

PLAIN = Framework()
TURN_TIMEOUT = 600  # seconds
LONGEST_LABEL = 128
LONGEST_RATIONALE = 2000
CONFIRMED = "This call has been made: an operator confirmed it. Do not make it again."


def is_guarded() -> bool:
    """Whether this code is inside a guard. All else here raises NotGuarded outside one."""
    return find_scope() is not None


def inside(run: GuardedRun) -> AbstractContextManager[None]:
    """Be inside a run that was held in another task or thread."""
    return entered(run.scope)


def check(framework: Framework = PLAIN) -> None:
    """Raise the framework's stop if the run has stopped, as after a stop that was swallowed."""
    current_scope("An adapter").run.check(framework.stopped)


@contextmanager
def tool_call(call_id: str, framework: Framework = PLAIN, *, rationale: str = "") -> Iterator[None]:
    """The effects inside belong to this call. Entering it again meets the same steps.

    `call_id` is any text that is unique in the run. Some servers give every call the id `call_0`,
    so add the turn to it. It blocks nothing, so async code uses it too.
    """
    scope = current_scope("An adapter")
    pause_on(*framework.pauses)
    if not scope.run.is_calling:  # or else an effect inside raises it, once those have ended
        scope.run.check(framework.stopped)
    call_id = valid_id(call_id)
    inner = dataclasses.replace(
        scope,
        framework=framework,
        call_id=scope.call_id or call_id,  # an agent that is another's tool is met with that call
        parent=digest([scope.parent, call_id]),
        occurrences=Occurrences(),
        step_id=None,
        rationale=storable_text(scope.run.agent.mask(rationale.strip()), LONGEST_RATIONALE),
    )
    with entered(inner):
        yield


def for_the_model(result: Any) -> Any:
    """A tool's result, inside its `tool_call`; or a sentence, if a verdict left it without one.

    A model that reads `null` may take the call for failed, and ask for another.
    """
    scope = current_scope("An adapter")
    if result is None and scope.parent in scope.run.without_result:
        return CONFIRMED
    return result


def meet(call_ids: Iterable[str]) -> None:
    """The model has seen what came of these calls, so a new call of their tools is no repeat."""
    current_scope("An adapter").run.meet(valid_id(call_id) for call_id in call_ids)


def pause_on(*classes: type[BaseException]) -> None:
    """These exceptions leave the run open if they end its guard, and are no doubt in an effect."""
    run = current_scope("An adapter").run
    run.pauses = tuple({*run.pauses, *classes})


def pause_if(conversation: str, has_paused: Callable[[], bool]) -> None:
    """Leave the run open if this is true when its guard ends. The newest word on each counts."""
    current_scope("An adapter").run.waits[conversation] = has_paused


def call_tool(
    name: str, payload: dict[str, Any], function: Callable[[dict[str, Any]], Any], **settings: Any
) -> Any:
    """Call `function(payload)` as an effect that is known only at run time.

    `settings` are those of `@effect`. If `function` is async, await what this returns. The result
    comes back as JSON.
    """

    def call(**arguments: Any) -> Any:
        return function(arguments)

    async def acall(**arguments: Any) -> Any:
        return await function(arguments)

    if is_async(function):
        return Effect(name, acall, **settings).wrapper()(**payload)
    return Effect(name, call, **settings).wrapper()(**payload)


class Turn:
    """One request to a model, as a step without effect.

    `question` is JSON that is the same when a resumed run comes to this turn; only its hash is
    stored. After `begin`, either `is_stored` is true, or `finish` or `fail` must follow. As a
    context manager it begins, and fails unless it was finished. A turn that failed is asked again.
    """

    def __init__(
        self,
        question: Any,
        framework: Framework = PLAIN,
        *,
        model: str | None = None,
        prompt_version: str | None = None,
        timeout: float = TURN_TIMEOUT,
    ) -> None:
        scope = dataclasses.replace(current_scope("An adapter"), framework=framework, step_id=None)
        pause_on(*framework.pauses)
        self._labels = _labels(model=model, prompt_version=prompt_version)
        self._step = StepCall(
            scope,
            "model",
            {"question": digest(question)},
            {"effect": "none", "turn": True, "timeout": timeout},
            fields={"decision": self._labels or None},
        )
        self.step_id = self._step.step_id
        self.is_stored = False
        self.answer: Any = None  # the stored JSON, or what `finish` was given
        self._is_open = False
        self._detail: dict[str, Any] = dict(self._labels)

    def __enter__(self) -> "Turn":
        return self.begin()

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self.fail(error)

    async def __aenter__(self) -> "Turn":
        return await self.abegin()

    async def __aexit__(
        self, _kind: object, error: BaseException | None, _traceback: object
    ) -> None:
        await self.afail(error)

    def begin(self) -> "Turn":
        """Ask Nixie for the stored answer. Raises the framework's stop if the run has stopped."""
        self._step.begin()
        return self._begun()

    async def abegin(self) -> "Turn":
        """`begin`, without blocking the loop."""
        await self._step.abegin()
        return self._begun()

    def note(self, **detail: Any) -> None:
        """Say what the request used. That is stored even if the turn then fails.

        `detail` is any of `model`, `endpoint`, `input_tokens`, `output_tokens` and, as parts of
        those two, `cache_read_tokens`, `cache_write_tokens` and `reasoning_tokens`. With
        `invalid_output=True`, the turn counts as one whose answer could not be used.
        """
        given = {name: value for name, value in detail.items() if value is not None}
        self._detail |= given | _labels(model=given.get("model"))

    def finish(self, answer: Any, **detail: Any) -> None:
        """Store the answer. `detail` is as for `note`."""
        self._step.finish(self._accepted(answer, detail))

    async def afinish(self, answer: Any, **detail: Any) -> None:
        """`finish`, without blocking the loop."""
        await self._step.afinish(self._accepted(answer, detail))

    def fail(self, error: BaseException | None = None) -> None:
        """There is no answer. This does nothing if the turn is stored or has ended."""
        if self._is_open:
            self._step.finish(self._failed(error))

    async def afail(self, error: BaseException | None = None) -> None:
        """`fail`, without blocking the loop."""
        if self._is_open:
            await self._step.afinish(self._failed(error))

    def _begun(self) -> "Turn":
        self._is_open = self._step.call is not None
        self.is_stored = not self._is_open
        self.answer = self._step.answer.get("result")
        return self

    def _accepted(self, answer: Any, detail: dict[str, Any]) -> dict[str, Any]:
        self._is_open = False
        self.answer = answer
        self.note(**detail)
        receipt = {"outcome": "accepted", "detail": self._detail}
        try:
            return receipt | {"result": self._step.run.agent.mask(as_result(answer))}
        except Unstorable as error:
            return receipt | {"result_problem": str(error)}

    def _failed(self, error: BaseException | None) -> dict[str, Any]:
        self._is_open = False
        if error is None:
            receipt = not_sent("The answer was not read to its end.")
        else:
            receipt = self._step.failure(error)
            self.note(http_status=usage.http_status(error))
        return receipt | {"detail": self._detail}


def _labels(**labels: str | None) -> dict[str, str]:
    return {name: storable_text(text, LONGEST_LABEL) for name, text in labels.items() if text}
