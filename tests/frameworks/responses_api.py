"""The stand-in model's answers in the form of OpenAI's Responses API."""

import json
import uuid

from tests.servers import Reply

FIELDS = {"type", "id", "status", "role", "content", "call_id", "name", "arguments", "output"}


def reply(question, message, usage):
    """`message` and `usage` are those of a chat completion."""
    for item in question["input"]:
        if unknown := item.keys() - FIELDS:
            return Reply(400, {"error": {"message": f"Unknown parameters: {sorted(unknown)}"}})
    response = {
        "id": _id("resp"),
        "object": "response",
        "created_at": 1_700_000_000,
        "model": question["model"],
        "status": "completed",
        "output": [_text(message), *map(_call, message.get("tool_calls", []))],
        "usage": {
            "input_tokens": usage["prompt_tokens"],
            "output_tokens": usage["completion_tokens"],
            "input_tokens_details": usage["prompt_tokens_details"],
            "output_tokens_details": usage["completion_tokens_details"],
            "total_tokens": usage["total_tokens"],
        },
    }
    if not question.get("stream"):
        return Reply(200, response)
    body = ""
    for number, event in enumerate(_events(response)):
        body += f"data: {json.dumps(event | {'sequence_number': number})}\n\n"
    return Reply(200, body.encode(), {"Content-Type": "text/event-stream"})


def _id(prefix):
    return f"{prefix}_{uuid.uuid4().hex}"


def _text(message):
    part = {"type": "output_text", "text": message["content"], "annotations": []}
    item = {"type": "message", "id": _id("msg"), "status": "completed"}
    return item | {"role": "assistant", "content": [part]}


def _call(call):
    item = {"type": "function_call", "id": _id("fc"), "status": "completed"}
    return item | {"call_id": call["id"], **call["function"]}


def _events(response):
    begun = response | {"status": "in_progress", "output": [], "usage": None}
    yield {"type": "response.created", "response": begun}
    for index, item in enumerate(response["output"]):
        yield {"type": "response.output_item.added", "output_index": index, "item": item}
        if item["type"] == "message":
            place = {"output_index": index, "item_id": item["id"], "content_index": 0}
            yield place | {
                "type": "response.output_text.delta",
                "delta": item["content"][0]["text"],
            }
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    yield {"type": "response.completed", "response": response}
