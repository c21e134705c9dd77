"""One delivery of a task's message, as it was before the task could change anything."""

import hashlib
import json
from typing import Any

from nixie_client.celery.files import Progress
from nixie_client.celery.metadata import metadata_of
from nixie_client.celery.payload import payload_of
from nixie_client.celery.trace import HEADER, Trace


class Message:
    """The process that runs the task and its parent both read the same from it."""

    def __init__(self, task: Any, request: Any, source: str) -> None:
        self.request = request
        self.comes_back = bool(task.acks_late)  # if its worker dies
        self.is_redelivered = bool((request.delivery_info or {}).get("redelivered"))
        self.trace = Trace.from_header((request.headers or {}).get(HEADER), request.id)
        payload = payload_of(task, request)
        self._record = {
            "taskId": request.id,
            "source": source,
            "workflow": task.name[-128:],
            "originalPayload": payload.value,
            "payloadProblem": payload.problem,
        }
        if metadata := metadata_of(request.headers or {}):
            self._record["metadata"] = metadata
        if not self.trace.progress_id:
            identity = [request.id, task.name, self.trace.key]
            if not payload.problem:  # else they may be shown with an address in memory
                identity += [payload.value["args"], payload.value["kwargs"]]
            self.trace.progress_id = hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:32]

    @property
    def may_have_begun(self) -> bool:
        """A message that is acknowledged early comes again only if it was never started."""
        return self.is_redelivered and self.comes_back

    def progress(self, holder: str) -> Progress:
        """What Nixie is told while `holder` runs it."""
        return {
            "id": self.trace.progress_id,
            "holder": holder,
            "status": "running",
            "retries": self.request.retries,
            "revision": self.trace.revision,
            "key": self.trace.key or "",
            "undo": self.trace.undo,
            "comesBack": self.comes_back,
            "redelivered": self.is_redelivered,
            "messageId": self._message_id(),
            "marked": False,
            "record": self._record | {"executionTrace": self.trace.as_json()},
        }

    def _message_id(self) -> str:
        """Over Redis a message keeps its tag when it is delivered again. RabbitMQ has none."""
        tag = (getattr(self.request, "properties", None) or {}).get("delivery_tag")
        if isinstance(tag, str):
            return tag[:64]
        return ""
