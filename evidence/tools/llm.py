"""The `llm` kind: one chat completion, from any endpoint that speaks OpenAI's protocol."""

import json
import os
import re
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, Literal
from urllib.parse import urlsplit

from pydantic import Field, PrivateAttr, ValidationError

from evidence.errors import problems
from evidence.receipts import Outcome, Receipt
from evidence.redaction import mask_values
from evidence.tools import statuses
from evidence.tools.base import Call, Deployment, JsonSchema, Name, Seconds, Tool
from evidence.tools.completions import (
    BAD_GENERATION,
    Choice,
    Completion,
    Ending,
    Message,
    ToolCall,
    detail_of,
)
from evidence.tools.exchanges import Reply, exchange, system_tls
from evidence.tools.paths import value_at
from evidence.tools.prompts import PromptMasker
from evidence.tools.remote import CaFile, HttpUrl, Variable, secret, tls
from evidence.values import digest, dumps

_PATH = "/chat/completions"
_ACCOUNT_HEADERS = {"OPENAI_ORG_ID": "OpenAI-Organization", "OPENAI_PROJECT_ID": "OpenAI-Project"}
_FUNCTION_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")  # what every provider takes
_NAMESPACE = re.compile(r"\A(functions|default_api)[.:]")  # some models put it before a name

_ENDINGS = {
    Ending.REFUSED: (Outcome.REJECTED, "The model refused."),
    Ending.TRUNCATED: (Outcome.REJECTED, "The answer was cut off at its limit of tokens."),
    Ending.MALFORMED: (Outcome.RETRYABLE, "The model's tool call was malformed."),
    Ending.FAILED: (Outcome.UNKNOWN, "The model failed before its answer was complete."),
}


class LlmTool(Tool):
    """A model with its prompt. It answers with text, with JSON, or by picking tools."""

    stage: ClassVar[str] = "llm_call"

    url: HttpUrl = Field(
        description="The base address of an endpoint that speaks OpenAI's protocol."
    )
    model: str = Field(description="The model's name at that endpoint.")
    token_env: Variable | None = Field(None, description="The variable that holds the API key.")
    token_header: str | None = Field(
        None, description="Sends the bare key in this header, and not as a Bearer."
    )
    headers: dict[str, str] = Field({}, description="Headers that every request gets.")
    ca_file: CaFile | None = Field(
        None, description="A PEM file with the certificate authorities to trust."
    )
    prompt: str = Field("", description="The system message.")
    prompt_version: str = Field(
        "", description="The prompt's version, which is recorded with each call."
    )
    schema_in_prompt: bool = Field(
        False,
        description="Puts `output_schema` into the prompt, for an endpoint that ignores "
        "`response_format`.",
    )
    tools: list[Name] = Field(
        [],
        description="The tools that the model is offered. The workflow takes the steps that it "
        "picks.",
    )
    options: dict[str, Any] = Field(
        {}, description="Added to the request, such as `max_completion_tokens`."
    )
    effect: Literal["none", "once"] = Field(
        "none", description="`once` if the endpoint runs tools of its own."
    )
    timeout: Seconds = 120
    allow_masks: bool = True
    input_schema: JsonSchema = {"type": ["object", "string"]}

    _deployment: Deployment = PrivateAttr()

    def join(self, deployment: Deployment) -> None:
        """Learn of the tools to offer to the model, and of the secrets to keep from it."""
        self._deployment = deployment

    def other_tools(self) -> dict[str, list[str]]:
        """Those that it offers to the model, too."""
        return super().other_tools() | {"tools": self.tools}

    def labelled(self, receipt: Receipt) -> Receipt:
        """A call that failed counts against its model and its prompt too."""
        detail = dict(receipt.detail)
        if detail.get("model") != self.model:
            detail["asked_model"] = self.model
        if self.prompt_version:
            detail["prompt_version"] = self.prompt_version
        return replace(receipt, detail=detail)

    def call(self, payload: Any, call: Call) -> Receipt:
        """Ask the model once, with the payload's secrets masked."""
        secrets = self._deployment.secret_values()
        masker = PromptMasker(secrets, payload)
        messages = _turns(payload, masker)
        if prompt := self._system_prompt(call):
            messages.insert(0, {"role": "system", "content": mask_values(prompt, secrets)})
        request = {"model": self.model, "messages": messages} | self._format() | self.options
        reply = exchange(
            "POST",
            self._address(),
            call,
            headers=[self._usual_headers(), self.headers],
            content=dumps(request),
            trust=tls(self.ca_file) if self.ca_file else system_tls(),
        )
        if not statuses.is_success(reply.status):
            return replace(self._failure(reply), detail={"http_status": reply.status})
        return self._answer(reply, masker, call)

    def _address(self) -> str:
        """The query stays at the end: Azure has its `api-version` there."""
        parts = urlsplit(self.url)
        return parts._replace(path=parts.path.rstrip("/").removesuffix(_PATH) + _PATH).geturl()

    def _usual_headers(self) -> dict[str, str]:
        headers = {"Content-Type": "application/json", "Accept": "application/json"}
        for variable, name in _ACCOUNT_HEADERS.items():
            if os.environ.get(variable):
                headers[name] = secret(variable)
        token = secret(self.token_env) or "none"  # some local servers want one, whatever it is
        if self.token_header:
            return headers | {self.token_header: token}
        return headers | {"Authorization": f"Bearer {token}"}

    def _system_prompt(self, call: Call) -> str:
        """A first try that failed may mean that the model was never shown the schema."""
        wants_json = self.output_schema and not self.tools
        if not wants_json or not (self.schema_in_prompt or call.attempt > 1):
            return self.prompt
        schema = json.dumps(self.output_schema, ensure_ascii=False)
        return f"{self.prompt}\n\nAnswer with JSON alone, which fits this schema: {schema}".strip()

    @cached_property
    def _offered(self) -> dict[str, str]:
        """The names of the offered tools, by the names that the model knows them under."""
        offered = {name: name for name in self.tools if _FUNCTION_NAME.fullmatch(name)}
        for name in self.tools:
            if name not in offered:
                alias = name.replace(".", "_")
                if alias in offered or not _FUNCTION_NAME.fullmatch(alias):
                    alias = f"_{alias[:54]}_{digest(name)[:8]}"
                offered[alias] = name
        return dict(sorted(offered.items(), key=lambda pair: self.tools.index(pair[1])))

    def _format(self) -> dict[str, Any]:
        if self.tools:
            tools = self._deployment.tools
            return {"tools": [_offer(alias, tools[name]) for alias, name in self._offered.items()]}
        if self.output_schema:
            schema = {"name": "output", "schema": self.output_schema}
            return {"response_format": {"type": "json_schema", "json_schema": schema}}
        return {}

    def _failure(self, reply: Reply) -> Receipt:
        receipt = statuses.of_model(reply.status, reply.headers, reply.body.excerpt)
        if receipt.code in BAD_GENERATION:
            return self._unusable(replace(receipt, outcome=Outcome.RETRYABLE))
        return receipt

    def _failure_inside(self, error: Any, reply: Reply) -> Receipt:
        status = value_at(error, "code")
        if status not in range(400, 600):
            status = reply.status
        receipt = statuses.of_model(status, reply.headers, dumps({"error": error}))
        if self.effect != "none":  # its own tools may have run before the error
            return replace(receipt, outcome=Outcome.UNKNOWN, config=False)
        return receipt

    def _answer(self, reply: Reply, masker: PromptMasker, call: Call) -> Receipt:
        try:
            answer = reply.json()
        except ValueError as error:
            return Receipt(Outcome.UNKNOWN, "unreadable", str(error), reply.body.excerpt)
        receipt = self._read(answer, reply, masker, call)
        return replace(receipt, detail={"model": self.model} | detail_of(answer))

    def _read(self, answer: Any, reply: Reply, masker: PromptMasker, call: Call) -> Receipt:
        # Gateways answer 200 with an error, once they have begun to wait for their provider.
        if error_inside := value_at(answer, "error") or value_at(answer, "choices.0.error"):
            return self._failure_inside(error_inside, reply)
        if not value_at(answer, "choices.0"):
            return self._failure(reply)
        try:
            completion = Completion.model_validate(answer)
        except ValidationError as error:
            why = f"The answer is no chat completion: {problems(error)}"
            return self._unusable(Receipt(Outcome.RETRYABLE, "schema", why, reply.body.excerpt))
        return self._receipt(completion.choices[0], masker, call)

    def _receipt(self, choice: Choice, masker: PromptMasker, call: Call) -> Receipt:
        message = choice.message
        if ending := choice.bad_ending:
            outcome, words = _ENDINGS[ending]
            why = f"{words} {message.refusal or choice.reasons}".strip()
            return self._unusable(Receipt(outcome, ending.value, why, message.text))
        try:
            return Receipt(Outcome.ACCEPTED, result=self._result(message, masker, call))
        except ValueError as error:
            why = f"The output {error}"
            return self._unusable(Receipt(Outcome.RETRYABLE, "schema", why, message.text))

    def _unusable(self, receipt: Receipt) -> Receipt:
        if receipt.outcome == Outcome.UNKNOWN:
            return receipt
        if self.effect != "none":  # whatever the endpoint did on the way stands
            return replace(receipt, outcome=Outcome.ACCEPTED, bad_output=True)
        return replace(receipt, bad_output=receipt.outcome == Outcome.RETRYABLE)

    def _result(self, message: Message, masker: PromptMasker, call: Call) -> Any:
        if self.tools:
            return self._picks(message, masker, call)
        if self.output_schema:
            return masker.unmask(message.output(array=self.output_schema.get("type") == "array"))
        if message.content is None:
            raise ValueError("is missing")
        return {"text": message.text}

    def _picks(self, message: Message, masker: PromptMasker, call: Call) -> dict[str, Any]:
        """The steps that the model asks for, and its turn as a later call repeats it."""
        steps = []
        turn: dict[str, Any] = message.extras() | {"role": "assistant", "content": message.content}
        for picked in message.calls(call.key):
            payload = masker.unmask(picked.function.payload())
            tool = self._tool_named(picked.function.name)
            steps.append({"id": picked.id, "tool": tool, "payload": payload})
            turn.setdefault("tool_calls", []).append(_repeated(picked, payload))
        return {"text": message.text, "tool_calls": steps, "message": turn}

    def _tool_named(self, name: str) -> str:
        """An invented name stays, and is refused as a step."""
        return self._offered.get(_NAMESPACE.sub("", name.strip()), name)


def _turns(payload: Any, masker: PromptMasker) -> list[Any]:
    """The conversation that a payload holds, or else the payload as the user's one turn."""
    if isinstance(payload, dict) and isinstance(payload.get("messages"), list):
        return [masker.mask_turn(turn) for turn in payload["messages"]]
    if isinstance(payload, str):
        return [{"role": "user", "content": masker.mask(payload)}]
    return [{"role": "user", "content": json.dumps(masker.mask(payload), ensure_ascii=False)}]


def _offer(name: str, tool: Tool) -> dict[str, Any]:
    parameters = tool.input_schema
    if parameters.get("type") == "object":  # OpenAI refuses an object without this key
        parameters = {"properties": {}} | parameters
    function = {"name": name, "description": tool.description, "parameters": parameters}
    return {"type": "function", "function": function}


def _repeated(picked: ToolCall, payload: Any) -> dict[str, Any]:
    """In the protocol's own form, since servers refuse the very oddities that they send."""
    arguments = json.dumps(payload, ensure_ascii=False)
    function = picked.function.extras() | {"name": picked.function.name, "arguments": arguments}
    return picked.extras() | {"id": picked.id, "type": "function", "function": function}
