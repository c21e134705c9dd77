"""Reads a chat completion as real servers write it, which is seldom quite as OpenAI does."""

import json
import re
from contextlib import suppress
from enum import StrEnum
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from evidence.tools.paths import value_at
from evidence.values import TOO_DEEP, digest, loads

# Some servers put the opening tag into the prompt, so the answer has only the closing one.
_THOUGHTS = re.compile(r"\A.*?</(think|thought)>", re.DOTALL)
_CODE_BLOCK = re.compile(r"```(?:json)?(.*?)```", re.DOTALL | re.IGNORECASE)
_LENIENT = json.JSONDecoder(strict=False)  # models write real line breaks into strings
_NOT_TAKEN_BACK = ("annotations", "audio", "index")  # strict servers refuse these in a request
_TOKENS = {
    "input_tokens": "usage.prompt_tokens",
    "output_tokens": "usage.completion_tokens",
    "cache_read_tokens": "usage.prompt_tokens_details.cached_tokens",
    "cache_write_tokens": "usage.prompt_tokens_details.cache_write_tokens",
    "reasoning_tokens": "usage.completion_tokens_details.reasoning_tokens",
}
_TOTALS = {"input_tokens", "output_tokens"}  # the other counts are parts of these
BAD_GENERATION = ("tool_use_failed", "json_validate_failed")  # Groq's, with the status 400


class Ending(StrEnum):
    """Why an answer cannot be used. It is the code of the attempt."""

    MALFORMED = "malformed_call"
    TRUNCATED = "truncated"
    REFUSED = "refusal"
    FAILED = "model_error"


# Finish reasons, of OpenAI, Gemini, Anthropic, Mistral, DeepSeek, OpenRouter and vLLM. Servers have
# many more for a normal end, so an unknown one is taken as that.
_ENDINGS = {
    Ending.MALFORMED: "malformed|unexpected_tool|too_many_tool|missing_thought|call_filter",
    Ending.TRUNCATED: "length|max_.*tokens|context_window",
    Ending.REFUSED: "content_filter|refusal|safety|recitation|blocklist|prohibited|spii|guardrail",
    Ending.FAILED: "error|abort|cancel|fail|time.?out|insufficient|pause_turn|^other$",
}


class _KeepsExtras(BaseModel):
    """A provider may need a field of its own back on the next turn, such as a signature."""

    model_config = ConfigDict(extra="allow", coerce_numbers_to_str=True)

    def extras(self) -> dict[str, Any]:
        """Those that the next request repeats."""
        return {
            name: value
            for name, value in (self.model_extra or {}).items()
            if value is not None and name not in _NOT_TAKEN_BACK
        }


class Function(_KeepsExtras):
    """The tool that a model has picked, by the name under which it was offered."""

    name: str = Field(min_length=1)
    arguments: Any = None

    def payload(self) -> Any:
        """The arguments as a value, or a ValueError. Broken JSON is never mended by a guess."""
        arguments = self.arguments
        if isinstance(arguments, str):
            arguments = _arguments_in(arguments)
        if isinstance(arguments, str) and arguments.lstrip().startswith("{"):  # encoded twice
            arguments = _arguments_in(arguments)
        if arguments is None:
            return {}
        return arguments


class ToolCall(_KeepsExtras):
    """One pick of a tool."""

    id: str | None = None
    function: Function


class Message(_KeepsExtras):
    """What the model said."""

    content: str | list[dict[str, Any]] | None = None
    refusal: str | None = None
    tool_calls: list[ToolCall] | None = None
    function_call: Function | None = None  # the protocol's older form

    @property
    def text(self) -> str:
        """Its words, without the thoughts that some servers send as further parts."""
        if isinstance(self.content, list):
            texts = [part.get("text") for part in self.content if part.get("type") == "text"]
            return "".join(text for text in texts if isinstance(text, str))
        return self.content or ""

    def calls(self, key: str) -> list[ToolCall]:
        """Its tool calls, each with an id of its own. One that lacks it is named after `key`."""
        calls = self.tool_calls or []
        if self.function_call and not calls:
            calls = [ToolCall(function=self.function_call)]
        taken = set()
        for place, call in enumerate(calls):
            if not call.id or call.id in taken:
                call.id = f"call_{digest([key, place])[:24]}"
            taken.add(call.id)
        return calls

    def output(self, *, array: bool) -> Any:
        """The JSON in its words, which may stand in a code block or among sentences."""
        text = _THOUGHTS.sub("", self.text)
        brackets = "[]" if array else "{}"
        candidates = [self.text, text]
        blocks = _CODE_BLOCK.findall(text)
        beside_the_block = _between(brackets, _CODE_BLOCK.sub("", text))
        if len(blocks) == 1 and not _is_json(beside_the_block):  # or either may be an example
            candidates += blocks
        candidates.append(_between(brackets, text))
        for candidate in candidates:
            with suppress(ValueError, RecursionError):
                return _LENIENT.decode(candidate)
        return loads(text)  # raises, with the cause


class Choice(BaseModel):
    """One answer, and how it ended."""

    message: Message = Message()
    finish_reason: str | None = None
    native_finish_reason: str | None = None  # a gateway's word for what its provider said
    error: Any = None

    @property
    def reasons(self) -> str:
        """Why it ended, in the server's words."""
        return " ".join(filter(None, [self.finish_reason, self.native_finish_reason]))

    @property
    def bad_ending(self) -> Ending | None:
        """None if the model came to its own end."""
        if self.message.refusal:
            return Ending.REFUSED
        for ending, pattern in _ENDINGS.items():
            if re.search(pattern, self.reasons, re.IGNORECASE):
                return ending
        has_calls = self.message.tool_calls or self.message.function_call
        if self.finish_reason in ("tool_calls", "function_call") and not has_calls:
            return Ending.MALFORMED
        if self.message.content is None and not has_calls and not self.finish_reason:
            return Ending.FAILED
        return None


class Completion(BaseModel):
    """What is read of an answer."""

    choices: list[Choice] = Field(min_length=1)


def detail_of(answer: Any) -> dict[str, Any]:
    """The model and the tokens that an answer names. One that cannot be used costs as much."""
    detail: dict[str, Any] = {}
    for name, path in _TOKENS.items():
        count = value_at(answer, path)
        if isinstance(count, int) and (count or name in _TOTALS):
            detail[name] = count
    total = value_at(answer, "usage.total_tokens")
    if isinstance(total, int) and detail.keys() >= _TOTALS:
        # Some servers count reasoning only in the total, and bill it as output.
        detail["output_tokens"] = max(detail["output_tokens"], total - detail["input_tokens"])
    model = value_at(answer, "model")
    if model and isinstance(model, str):
        detail["model"] = model
    return detail


def _between(brackets: str, text: str) -> str:
    return text[text.find(brackets[0]) : text.rfind(brackets[1]) + 1]


def _is_json(text: str) -> bool:
    with suppress(ValueError, RecursionError):
        _LENIENT.decode(text)
        return True
    return False


def _arguments_in(text: str) -> Any:
    text = text.strip()
    if not text:
        return None
    try:
        value, end = _LENIENT.raw_decode(text)
    except RecursionError:
        raise ValueError(TOO_DEEP) from None
    except ValueError as error:
        raise ValueError(f"has a tool call that is not valid JSON ({error})") from None
    if text[end:].strip('" \n'):  # guided decoding may leave a pair of quotes behind
        raise ValueError("has a tool call with more than one JSON value")
    return value
