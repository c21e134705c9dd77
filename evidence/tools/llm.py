"""The `llm` kind: one chat completion, from any endpoint that speaks OpenAI's protocol."""

import json
import re
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from pydantic import BaseModel, Field

from evidence.catalog import catalog
from evidence.masking import mask, mask_values
from evidence.receipts import Outcome, Receipt
from evidence.tools import statuses
from evidence.tools.base import Call, JsonSchema, Name, Seconds, Tool
from evidence.tools.remote import HttpUrl, Variable, secret
from evidence.values import loads

if TYPE_CHECKING:
    from openai import OpenAI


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

    def other_tools(self) -> dict[str, list[str]]:
        return super().other_tools() | {"tools": self.tools}

    def call(self, payload: Any, call: Call) -> Receipt:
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
        usage = completion.usage or {}
        facts = {
            "model": completion.model or self.model,
            "prompt_version": self.prompt_version,
            "input_tokens": usage.get("prompt_tokens"),
            "output_tokens": usage.get("completion_tokens"),
        }
        detail = {name: fact for name, fact in facts.items() if fact not in (None, "")}
        return replace(self._receipt(completion.choices[0]), detail=detail)

    @cached_property
    def _client(self) -> "OpenAI":
        from openai import OpenAI  # slow to import, and only workers need it

        # Without a key of its own, the SDK would send OPENAI_API_KEY to this address.
        return OpenAI(base_url=self.url, api_key=secret(self.token_env) or "none", max_retries=0)

    def _messages(self, payload: Any) -> list[Any]:
        payload = mask(payload)
        if isinstance(payload, dict) and isinstance(payload.get("messages"), list):
            turns = payload["messages"]
        else:
            text = payload if isinstance(payload, str) else json.dumps(payload, ensure_ascii=False)
            turns = [{"role": "user", "content": text}]
        system = [{"role": "system", "content": mask_values(self.prompt)}] if self.prompt else []
        return system + turns

    def _format(self) -> dict[str, Any]:
        if self.tools:
            offered = [catalog().tools[name] for name in self.tools]
            functions = [
                {
                    "name": tool.name,
                    "description": tool.description,
                    "parameters": tool.input_schema,
                }
                for tool in offered
            ]
            return {"tools": [{"type": "function", "function": each} for each in functions]}
        if self.output_schema:
            schema = {"name": "output", "schema": self.output_schema}
            return {"response_format": {"type": "json_schema", "json_schema": schema}}
        return {}

    def _receipt(self, choice: _Choice) -> Receipt:
        message, text = choice.message, choice.message.content or ""
        if message.refusal or choice.finish_reason == "content_filter":
            words = f"The model refused. {message.refusal or ''}".strip()
            return self._unusable(Outcome.REJECTED, "refusal", words, text)
        if choice.finish_reason == "length":
            cut = "The answer was cut off at its limit of tokens."
            return self._unusable(Outcome.REJECTED, "truncated", cut, text)
        try:
            return Receipt(Outcome.ACCEPTED, result=self._result(message))
        except ValueError as error:
            return self._unusable(Outcome.RETRYABLE, "schema", f"The output {error}", text)

    def _unusable(self, outcome: Outcome, code: str, message: str, text: str) -> Receipt:
        if self.effect != "none":  # whatever the endpoint did on the way stands
            return Receipt(Outcome.ACCEPTED, code, message, text, bad_output=True)
        return Receipt(outcome, code, message, text, bad_output=outcome == Outcome.RETRYABLE)

    def _result(self, message: _Message) -> Any:
        text = message.content or ""
        if self.tools:
            picked = message.tool_calls or []
            turn = {"role": "assistant", "content": message.content}
            functions = [{"type": "function"} | each.model_dump() for each in picked]
            return {
                "text": text,
                "tool_calls": [
                    {"id": c.id, "tool": c.function.name, "payload": loads(c.function.arguments)}
                    for c in picked
                ],
                "message": turn | ({"tool_calls": functions} if functions else {}),
            }
        if self.output_schema:
            return loads(re.sub(r"\A\s*```(?:json)?|```\s*\Z", "", text))
        return {"text": text}
