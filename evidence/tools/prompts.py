"""Keeps secrets from a model without spoiling its work.

The deployment's own secrets become the plain mask. What is only guessed to be a secret becomes a
numbered mask, which the model can hand on to a tool: the value is then put back.
"""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from evidence.redaction import CREDENTIALS, MASK, Guesses, Masker, mask_values, spellings
from evidence.values import MAX_RESULT_BYTES, dumps, loads, storable_json, walk

_NUMBERED = re.compile(re.escape(MASK) + r"\[\d+\]")
_URL = re.compile(r"https?://[^\s\"'<>]*[^\s\"'<>.,;)]")
_WORD_OR_NUMBER = re.compile(r"[^\W\d_]{1,7}|\d{1,7}")  # these turn up by chance
_ADDRESSING = ("role", "name", "tool_call_id")


class PromptMasker(Masker):
    """Masks the turns of one request, and unmasks what the answer hands on."""

    # A signature is a mail's last lines, or opens one address, or is the provider's own.
    guesses = Guesses(CREDENTIALS)

    def __init__(self, secrets: Sequence[str], payload: Any) -> None:
        embedded = [_json_in(item) for _, item in walk(payload) if isinstance(item, str)]
        guessed = self.guesses.values_in([payload, embedded])
        echoes = spellings(text for text in guessed if not _WORD_OR_NUMBER.fullmatch(text))
        super().__init__(secrets, echoes=echoes)
        self._masks: dict[str, str] = {}  # by the value's JSON
        self._hidden: dict[str, Any] = {}  # by its mask
        self._masked_urls: set[str] = set()

    def hide(self, secret: Any) -> str:
        """The value's numbered mask. One of the deployment's secrets is never put back."""
        if isinstance(secret, str) and _NUMBERED.fullmatch(secret):
            return secret
        as_json = dumps(secret)
        if MASK in mask_values(as_json, self._secrets):
            return MASK
        mask = self._masks.setdefault(as_json, f"{MASK}[{len(self._masks) + 1}]")
        self._hidden[mask] = secret
        return mask

    def mask_text(self, text: str) -> str:
        """A string, masked. A tool's result comes as JSON in a string, and is masked as JSON."""
        if (value := _json_in(text)) is not None:
            masked_value = self.mask(value)
            if masked_value == value:
                return mask_values(text, self._secrets)
            return json.dumps(masked_value, ensure_ascii=False)
        masked = super().mask_text(text)
        if masked != text and MASK not in text:  # or else the text's author chose the address
            self._masked_urls.update(_URL.findall(masked))
        return masked

    def mask_turn(self, turn: Any) -> Any:
        """One turn of a conversation. What the provider needs back unchanged stays as it is."""
        if not isinstance(turn, dict):
            return self.mask(turn)
        if turn.get("role") == "assistant":
            said = {name: turn[name] for name in ("content", "tool_calls") if name in turn}
        else:
            said = {name: part for name, part in turn.items() if name not in _ADDRESSING}
        rest = {name: part for name, part in turn.items() if name not in said}
        if isinstance(said.get("tool_calls"), list):
            rest["tool_calls"] = [self._mask_call(call) for call in said.pop("tool_calls")]
        return loads(mask_values(dumps(rest), self._secrets)) | self.mask(said)

    def unmask(self, item: Any, *, under_secret_name: bool = False) -> Any:
        """The model's JSON, with hidden values put back under secret names and in their URLs.

        Anywhere else the mask stays, so a model cannot be talked into mailing a password.
        """
        if isinstance(item, list):
            return [self.unmask(part, under_secret_name=under_secret_name) for part in item]
        if isinstance(item, dict):
            return {
                key: self.unmask(
                    part, under_secret_name=under_secret_name or self.guesses.is_secret_key(key)
                )
                for key, part in item.items()
            }
        if not isinstance(item, str):
            return item
        if under_secret_name and item in self._hidden:
            return self._hidden[item]
        if under_secret_name or item in self._masked_urls:
            return _NUMBERED.sub(lambda mask: str(self._hidden.get(mask[0], mask[0])), item)
        return item

    def _mask_call(self, call: Any) -> Any:
        with suppress(TypeError, KeyError):
            function = call["function"]
            return call | {"function": function | {"arguments": self.mask(function["arguments"])}}
        return self.mask(call)


def _json_in(text: str) -> Any:
    """The object or array that a string holds, if it holds one."""
    if text.startswith(("{", "[")):
        with suppress(ValueError):
            return storable_json(loads(text), MAX_RESULT_BYTES)
    return None
