"""A small outside world of Python tools, for tests of the engine and of letters."""

from collections import defaultdict, deque
from typing import Any

from evidence import Unknown, start_run, tool
from evidence.catalog import python_tools
from tests.support import drain, letter_of

LOST = "applied, but the reply is lost"

TOOLS = {
    "draft": {"effect": "none"},
    "reserve": {"compensate_with": "release"},
    "charge": {"compensate_with": "refund"},
    "pay": {"effect": "idempotent"},
    "mail": {},
    "release": {},
    "refund": {},
}


class World:
    def __init__(self, configure):
        self.calls = []  # (tool, key) of every call
        self.ledger = []  # (tool, key, payload) of every effect
        self.down = {}  # tool: what every call does
        self._scripts = defaultdict(deque)
        self._configure = configure
        self.setup()

    def setup(self, toml="", **options):
        """Declare the tools anew; `options` are further settings by tool."""
        for name, settings in TOOLS.items():
            python_tools.pop(name, None)
            tool(name, **{"max_attempts": 3} | settings | options.get(name, {}))(self._tool(name))
        self._configure(toml)

    def script(self, name, *behaviours):
        """What a tool's next calls do: raise an exception, LOST, a function, or None to work."""
        self._scripts[name].extend(behaviours)

    def effects(self, name=None):
        """The tools that had an effect, in order; or the payloads of one."""
        if name is None:
            return [tool for tool, _, _ in self.ledger if tool != "draft"]
        return [payload for tool, _, payload in self.ledger if tool == name]

    def start(self, run_id, *tools, **options):
        """Start a run with one step for each tool, named after it."""
        steps = [{"step_id": name, "tool": name, "payload": {"for": run_id}} for name in tools]
        return start_run(run_id, "shop", steps=steps, **options)

    def fail(self, run_id, *tools, how, **options):
        """The letter of a run whose last step fails as `how` says."""
        self.script(tools[-1], how)
        self.start(run_id, *tools, **options)
        drain()
        return letter_of(run_id)

    def outage(self, count, *tools, how, prefix="r"):
        """So many letters, of runs whose last tool fails at every call meanwhile."""
        self.down[tools[-1]] = how
        for number in range(count):
            self.start(f"{prefix}{number}", *tools)
        drain()
        self.down.clear()

    def _tool(self, name):
        def call(payload: dict[str, Any], call) -> dict[str, Any]:
            self.calls.append((name, call.key))
            script = self._scripts[name]
            behaviour = script.popleft() if script else self.down.get(name)
            if isinstance(behaviour, BaseException):
                raise behaviour
            result = behaviour() if callable(behaviour) else None
            if name != "pay" or all(key != call.key for _, key, _ in self.ledger):
                self.ledger.append((name, call.key, payload))
            if behaviour == LOST:
                raise Unknown("The connection closed before the reply.")
            return result or {"id": f"{name}_{len(self.ledger)}"}

        return call
