"""How far a task has come, over all its tries."""

import json
from dataclasses import dataclass, field
from typing import Any

HEADER = "nixie"  # JSON: a Trace, with which a retry or a replay begins
MAX_RESULTS = 256 * 2**10  # characters of JSON, for all the steps of a task
MAX_RESULTS_IN_HEADER = 32 * 2**10  # RabbitMQ's headers must fit in one frame


@dataclass
class Trace:
    """A task's steps. Of two accounts of them, that with the higher revision is the later."""

    key: str | None = None  # only a replay or an undo has one
    undo: bool = False
    progress_id: str = ""  # the same in each try
    revision: int = 0
    done: list[str] | None = None  # None until the task declares a step
    begun: list[str] = field(default_factory=list)  # these may have had their effect
    results: dict[str, Any] = field(default_factory=dict)
    error: str = ""  # that left a step in doubt
    incomplete: bool = False  # another delivery may have taken further steps

    @classmethod
    def from_header(cls, header: str | None, task_id: str) -> "Trace":
        """A header that a task passed on to another task says nothing about that one."""
        fields = json.loads(header or "{}")
        if fields.get("task", task_id) != task_id:
            return cls()
        return cls(**{name: fields[name] for name in cls.__dataclass_fields__ if name in fields})

    def as_header(self, task_id: str) -> str:
        """With as many results as fit. Nixie hands the next try the others."""
        results = {}
        room = MAX_RESULTS_IN_HEADER
        for name, result in self.results.items():
            size = len(json.dumps({name: result}))
            if size <= room:
                results[name] = result
                room -= size
        return json.dumps(vars(self) | {"results": results, "task": task_id})

    def as_json(self) -> dict[str, Any]:
        """As a record's `executionTrace`."""
        trace: dict[str, Any] = {
            "completedSteps": None if self.done is None else list(self.done),
            "lastCheckpoint": self.done[-1] if self.done else None,
            "unknownSteps": list(self.begun),
        }
        if self.results:
            trace["stepResults"] = dict(self.results)
        if self.incomplete:
            trace["incomplete"] = True
        return trace

    def learn(self, other: dict[str, Any], revision: int) -> None:
        """Take in another account, which is an `executionTrace`."""
        if revision > self.revision:
            self.revision = revision
            self.done = other.get("completedSteps")
            self.begun = other.get("unknownSteps") or []
        results = (other.get("stepResults") or {}) | self.results
        self.results = {name: results[name] for name in self.done or [] if name in results}

    def is_done(self, name: str) -> bool:
        """Whether this try or an earlier one completed the step."""
        return self.done is not None and name in self.done

    def begin(self, name: str) -> None:
        """The step is about to be called, and is in doubt from here on."""
        if self.done is None:
            self.done = []
        self.begun.append(name)
        self.revision += 1

    def complete(self, name: str) -> None:
        """The step returned."""
        assert self.done is not None, "a step is begun before it is completed"
        self.done.append(name)
        self.withdraw(name)

    def withdraw(self, name: str) -> None:
        """The step is no longer in doubt."""
        self.begun.remove(name)
        self.revision += 1

    def keep_result(self, name: str, stored: Any) -> None:
        """Raises ValueError if there is no room for it."""
        results = self.results | {name: stored}
        if len(json.dumps(results)) > MAX_RESULTS:
            raise ValueError(f"a task's results may have {MAX_RESULTS // 2**10} KiB in all")
        self.results = results
