"""A stand-in model on loopback, which speaks both of OpenAI's APIs, streamed and not.

The last word of the first user message is the customer. The model asks for a read, then for a
charge and a mail at once, and then it answers. Like a real one it never repeats itself: each answer
has fresh call ids and new wording.
"""

import json
import uuid
from collections import Counter

from tests.frameworks import responses_api
from tests.servers import Reply, WebServer

USAGE = {
    "prompt_tokens": 40,
    "prompt_tokens_details": {"cached_tokens": 16, "cache_write_tokens": 8},
    "completion_tokens": 12,
    "completion_tokens_details": {"reasoning_tokens": 5},
    "total_tokens": 52,
}
NAME = "stand-in"


def fresh():
    return uuid.uuid4().hex[:8]


def usual_plan(customer):
    """The tool calls of each turn."""
    mail = {"customer": customer, "text": f"We have charged you. Reference {fresh()}."}
    return [
        [("find_order", {"customer": customer})],
        [("charge", {"customer": customer, "cents": 500}), ("mail", mail)],
    ]


class Model(WebServer):
    """Its address for an SDK is `base_url`.

    `plans[customer]` replaces the usual plan. For a customer in `reuses_ids`, every turn counts its
    calls from `call_0`. For one in `wordless`, calls come without text. `on_question(customer,
    turn)` is called before each answer, and turns count from 0. If it returns true, the model
    refuses the request.
    """

    def __init__(self):
        super().__init__(self._answer)
        self.base_url = f"{self.url}/v1"
        self.plans = {}
        self.reuses_ids = set()
        self.wordless = set()
        self.asked = Counter()  # by customer and turn
        self.on_question = lambda customer, turn: None

    def questions(self, customer):
        """The bodies of the requests about this customer."""
        bodies = [request.json for request in self.requests]
        return [body for body in bodies if _customer_in(body) == customer]

    def _answer(self, request):
        question = request.json
        customer = _customer_in(question)
        turn = [message.get("role") for message in _messages(question)].count("assistant")
        self.asked[customer, turn] += 1
        if self.on_question(customer, turn):
            return Reply(400, {"error": {"message": "The model is not available."}})
        message = self._message(customer, turn)
        if request.path.endswith("/responses"):
            return responses_api.reply(question, message, USAGE)
        if question.get("stream"):
            return _streamed(message)
        choice = {"index": 0, "message": message, "finish_reason": _finish_reason(message)}
        return Reply(200, _envelope("chat.completion") | {"choices": [choice], "usage": USAGE})

    def _message(self, customer, turn):
        plan = self.plans.get(customer, usual_plan(customer))
        if turn >= len(plan):
            return {"role": "assistant", "content": f"All is done. Reference {fresh()}."}
        calls = []
        for place, (tool, arguments) in enumerate(plan[turn]):
            suffix = place if customer in self.reuses_ids else fresh()
            function = {"name": tool, "arguments": json.dumps(arguments)}
            calls.append({"id": f"call_{suffix}", "type": "function", "function": function})
        words = f"The ticket calls for this. Thought {fresh()}."
        if customer in self.wordless:
            words = ""
        return {"role": "assistant", "content": words, "tool_calls": calls}


def _messages(question):
    return question.get("messages") or question["input"]


def _customer_in(question):
    content = next(m["content"] for m in _messages(question) if m.get("role") == "user")
    if isinstance(content, list):
        content = content[0]["text"]
    return content.split()[-1]


def _finish_reason(message):
    return "tool_calls" if "tool_calls" in message else "stop"


def _envelope(kind):
    return {"id": f"chatcmpl-{fresh()}", "object": kind, "created": 1_700_000_000, "model": NAME}


def _halves(text):
    middle = len(text) // 2
    return text[:middle], text[middle:]


def _streamed(message):
    deltas = [{"role": "assistant"}]
    deltas += [{"content": half} for half in _halves(message["content"]) if half]
    for index, call in enumerate(message.get("tool_calls", [])):
        first, rest = _halves(call["function"]["arguments"])
        opening = call | {"index": index, "function": call["function"] | {"arguments": first}}
        deltas.append({"tool_calls": [opening]})
        deltas.append({"tool_calls": [{"index": index, "function": {"arguments": rest}}]})
    choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
    choices.append({"index": 0, "delta": {}, "finish_reason": _finish_reason(message)})

    envelope = _envelope("chat.completion.chunk")
    chunks = [envelope | {"choices": [choice]} for choice in choices]
    chunks.append(envelope | {"choices": [], "usage": USAGE})
    events = [json.dumps(chunk) for chunk in chunks] + ["[DONE]"]
    body = "".join(f"data: {event}\n\n" for event in events)
    return Reply(200, body.encode(), {"Content-Type": "text/event-stream"})
