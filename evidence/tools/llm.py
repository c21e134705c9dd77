"""The `llm` kind: one chat completion, from any endpoint that speaks OpenAI's protocol."""

import json
import re
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from pydantic import BaseModel, Field, PrivateAttr

from evidence.receipts import Outcome, Receipt
from evidence.redaction import mask, mask_values
from evidence.tools import statuses
from evidence.tools.base import Call, Deployment, JsonSchema, Name, Seconds, Tool
from evidence.tools.remote import HttpUrl, Variable, secret
from evidence.values import loads

if TYPE_CHECKING:
    from openai import OpenAI

_CODE_FENCE = re.compile(r"\A\s*```(?:json)?|```\s*\Z")  # models like to put one around JSON


class _Function(BaseModel):
    name: str
    arguments: str


class _ToolCall(BaseModel):
    id: str
    function: _Function


class _Message(BaseModel):
    content: str | None = None
    refusal: str | None = None
    tool_calls: list[_ToolCall] | None = None


class _Choice(BaseModel):
    message: _Message
    finish_reason: str | None = None


class _Completion(BaseModel):
    """What is read of an answer. The SDK itself checks nothing."""

    choices: list[_Choice] = Field(min_length=1)
    model: str | None = None
    usage: dict[str, Any] | None = None


class LlmTool(Tool):
    """A model with its prompt. It answers with text, with JSON, or by picking tools."""

    stage: ClassVar[str] = "llm_call"

    url: HttpUrl
    model: str
    token_env: Variable | None = None
    prompt: str = ""  # the system message
    prompt_version: str = ""
    tools: list[Name] = []  # offered to the model; the workflow takes the steps that it picks
    options: dict[str, Any] = {}  # added to the request, such as max_completion_tokens
    effect: Literal["none", "once"] = "none"  # "once" if the endpoint runs tools of its own
    timeout: Seconds = 120
    input_schema: JsonSchema = {"type": ["object", "string"]}

    _deployment: Deployment = PrivateAttr()

    def join(self, deployment: Deployment) -> None:
        """Learn of the tools to offer to the model, and of the secrets to keep from it."""
        self._deployment = deployment

    def other_tools(self) -> dict[str, list[str]]:
        """Those that it offers to the model, too."""
        return super().other_tools() | {"tools": self.tools}

    def call(self, payload: Any, call: Call) -> Receipt:
        """Ask the model once, with the payload's secrets masked."""
        answer = self._client.chat.completions.with_raw_response.create(
            model=self.model,
            messages=self._messages(payload),
            extra_body=self._format() | self.options,
            timeout=call.seconds_left,
        )
        try:
            completion = _Completion.model_validate(loads(answer.text))
        except ValueError:  # some gateways answer 200 with an error
            return statuses.of_model(answer.status_code, answer.headers, answer.text)
        return replace(self._receipt(completion.choices[0]), detail=self._detail(completion))

    @cached_property
    def _client(self) -> "OpenAI":
        from openai import OpenAI  # slow to import, and only workers need it

        # Without a key of its own, the SDK would send OPENAI_API_KEY to this address.
        return OpenAI(base_url=self.url, api_key=secret(self.token_env) or "none", max_retries=0)

    def _messages(self, payload: Any) -> list[Any]:
        secrets = self._deployment.secret_values()
        messages = []
        if self.prompt:
            messages.append({"role": "system", "content": mask_values(self.prompt, secrets)})
        return messages + _turns(mask(payload, secrets))

    def _format(self) -> dict[str, Any]:
        if self.tools:
            return {"tools": [_offer(self._deployment.tools[name]) for name in self.tools]}
        if self.output_schema:
            schema = {"name": "output", "schema": self.output_schema}
            return {"response_format": {"type": "json_schema", "json_schema": schema}}
        return {}

    def _detail(self, completion: _Completion) -> dict[str, Any]:
        usage = completion.usage or {}
        facts = {
            "model": completion.model or self.model,
            "prompt_version": self.prompt_version,
            "input_tokens": usage.get("prompt_tokens"),
            "output_tokens": usage.get("completion_tokens"),
        }
        return {name: fact for name, fact in facts.items() if fact not in (None, "")}

    def _receipt(self, choice: _Choice) -> Receipt:
        message = choice.message
        if message.refusal or choice.finish_reason == "content_filter":
            words = f"The model refused. {message.refusal or ''}".strip()
            return self._unusable(message, Outcome.REJECTED, code="refusal", why=words)
        if choice.finish_reason == "length":
            words = "The answer was cut off at its limit of tokens."
            return self._unusable(message, Outcome.REJECTED, code="truncated", why=words)
        try:
            return Receipt(Outcome.ACCEPTED, result=self._result(message))
        except ValueError as error:
            words = f"The output {error}"
            return self._unusable(message, Outcome.RETRYABLE, code="schema", why=words)

    def _unusable(self, message: _Message, outcome: Outcome, *, code: str, why: str) -> Receipt:
        receipt = Receipt(outcome, code=code, message=why, reply=message.content or "")
        if self.effect != "none":  # whatever the endpoint did on the way stands
            return replace(receipt, outcome=Outcome.ACCEPTED, bad_output=True)
        return replace(receipt, bad_output=outcome == Outcome.RETRYABLE)

    def _result(self, message: _Message) -> Any:
        text = message.content or ""
        if self.tools:
            return {
                "text": text,
                "tool_calls": [_as_step(picked) for picked in message.tool_calls or []],
                "message": _as_turn(message),
            }
        if self.output_schema:
            return loads(_CODE_FENCE.sub("", text))
        return {"text": text}


def _turns(payload: Any) -> list[Any]:
    """The conversation that a payload holds, or else the payload as the user's one turn."""
    if isinstance(payload, dict) and isinstance(payload.get("messages"), list):
        return payload["messages"]
    if isinstance(payload, str):
        return [{"role": "user", "content": payload}]
    return [{"role": "user", "content": json.dumps(payload, ensure_ascii=False)}]


def _offer(tool: Tool) -> dict[str, Any]:
    function = {"name": tool.name, "description": tool.description, "parameters": tool.input_schema}
    return {"type": "function", "function": function}


def _as_step(picked: _ToolCall) -> dict[str, Any]:
    function = picked.function
    return {"id": picked.id, "tool": function.name, "payload": loads(function.arguments)}


def _as_turn(message: _Message) -> dict[str, Any]:
    """The answer in the form in which a later call's `messages` repeat it."""
    turn: dict[str, Any] = {"role": "assistant", "content": message.content}
    if message.tool_calls:
        turn["tool_calls"] = [
            {"type": "function", **picked.model_dump()} for picked in message.tool_calls
        ]
    return turn
