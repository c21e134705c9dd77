"""Makes one `tools/call` as an effect, and words the caller's answer."""

import json
from concurrent.futures import Future
from typing import Any

from nixie_client import NixieError, Stopped, Waiting, adapting, current_call
from nixie_client.adapting import CONFIRMED
from nixie_client.mcp_proxy.knowledge import Knowledge, NotApplied, Unfinished
from nixie_client.mcp_proxy.pipes import Message, Pipe, member, text_result
from nixie_client.mcp_proxy.runs import HeldRun

CALL_ID = "nixie/call_id"  # in a request's _meta, from the caller
KEY = "nixie/key"  # and for the server
USUAL_TIMEOUT = 60  # seconds
NOT_YET = (
    "The call has not been made yet: the run waits for a person's approval. "
    "Make the same call again later, with the same arguments, and no other in its place."
)


class ResultNotKnown(Exception):
    """The call has happened, and there is no result that the caller would take."""


def answer(
    request: Message, reply: Future[Message], server: Pipe, run: HeldRun, knowledge: Knowledge
) -> Message:
    """The `result` or `error` for the caller. `reply` is the server's, if it comes to a call."""
    params = request["params"]
    tool = params["name"]
    arguments = params.get("arguments") or {}

    def call(payload: Message) -> Message:
        meta = (params.get("_meta") or {}) | {KEY: current_call().key}
        sent = request | {"params": params | {"arguments": payload, "_meta": meta}}
        if reply.done() or not server.send(sent):
            why = "The call was not made: it was cancelled, or the server has exited."
            raise Unfinished(why, _failure(why))
        return knowledge.result_in(reply.result(), tool)

    try:
        with run.call(tool, arguments, member(params, "_meta", CALL_ID), reply):
            stored = adapting.call_tool(tool, arguments, call, **knowledge.settings(tool))
            if not isinstance(member(stored, "content"), list) and not reply.done():
                stored = _of_an_operator(stored, knowledge.needs_structure(tool))
            return {"result": stored}
    except (NotApplied, Unfinished) as refusal:
        return refusal.reply or _failure(str(refusal))
    except ResultNotKnown:
        return _failure(CONFIRMED)
    except Waiting:
        return _failure(NOT_YET)
    except Stopped as stopped:
        if stopped.code == "run_ended":
            return _failure(f"The call was not made. {stopped} New work needs a new run id.")
        return _failure(f"{stopped} Make no other call in its place: an operator will settle it.")
    except NixieError as error:
        return _failure(f"The call was not made. {error}")


def _of_an_operator(stored: Any, needs_structure: bool) -> Message:
    """A verdict's result is whatever JSON the operator gave, if any."""
    if isinstance(stored, dict) and stored:
        return text_result(json.dumps(stored), is_error=False) | {"structuredContent": stored}
    if needs_structure:
        raise ResultNotKnown
    if not stored:
        return text_result(CONFIRMED, is_error=False)
    return text_result(json.dumps(stored), is_error=False)


def _failure(text: str) -> Message:
    return {"result": text_result(text, is_error=True)}
