"""Agents as real processes that start at once: each is a fork of one that has done the imports.

with Forks(["tests.frameworks.with_langchain"], folder, env) as forks:
    agent = forks.start("tests.frameworks.tools:work", module=..., customer="ana")
    agent.kill()
    agent.wait()  # {"value": ...}, {"error": [its classes], "message": ...}, or None if killed
"""

import gc
import importlib
import itertools
import json
import os
import runpy
import signal
import subprocess
import sys
import threading
import time
import traceback
from contextlib import suppress
from pathlib import Path

ROOT = Path(__file__).parents[2]
NOTHING_DIALS_OUT = {
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OPENAI_API_KEY": "sk-loopback",
    "OPENAI_BASE_URL": "http://127.0.0.1:1/v1",  # unless `env` names the stand-in
    "PYDANTIC_AI_NO_BANNER": "1",
    "NO_PROXY": "*",
    "no_proxy": "*",
}


class Fork:
    """One agent's process."""

    def __init__(self, pid, outcome_file):
        self.pid = pid
        self._outcome_file = outcome_file
        self._has_exited = False

    def is_alive(self):
        try:
            os.kill(self.pid, 0)
        except ProcessLookupError:
            self._has_exited = True
        return not self._has_exited

    def kill(self):
        if self.is_alive():
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)

    def wait(self, seconds=120):
        give_up = time.monotonic() + seconds
        while self.is_alive():
            assert time.monotonic() < give_up, "the agent did not end"
            time.sleep(0.05)
        if self._outcome_file.exists():
            return json.loads(self._outcome_file.read_text())
        return None


class Forks:
    """The parent of the agents. What they print is in `agents.log` in the folder."""

    def __init__(self, modules, folder, env):
        self.folder = Path(folder)
        self._numbers = itertools.count()
        self._lock = threading.Lock()
        self._started = []
        paths = {"PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "client")])}
        with open(self.folder / "agents.log", "ab") as log:
            self._parent = subprocess.Popen(
                [sys.executable, "-m", __name__, *modules],
                env=os.environ | NOTHING_DIALS_OUT | paths | env,
                cwd=self.folder,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for fork in self._started:
            fork.kill()
        self._parent.kill()
        self._parent.communicate()

    def start(self, target, **arguments):
        """Call `module:function` in a new process."""
        with self._lock:
            outcome_file = self.folder / f"outcome-{next(self._numbers)}.json"
            order = [target, arguments, str(outcome_file)]
            print(json.dumps(order), file=self._parent.stdin, flush=True)
            pid = self._parent.stdout.readline()
            assert pid, self.log()
            self._started.append(Fork(int(pid), outcome_file))
            return self._started[-1]

    def log(self):
        return (self.folder / "agents.log").read_text(errors="replace")


def run_example(name, arguments, customer):
    """For an agent's process: run a script in `examples/`, and return all that it prints."""
    printed = Path(f"{customer}.txt")
    with printed.open("w") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    sys.path.insert(0, str(ROOT / "examples"))
    sys.argv = [name, *arguments]
    runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
    sys.stdout.flush()
    return printed.read_text()


def _be_the_parent(modules):
    pids = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    gc.disable()
    for name in modules:
        importlib.import_module(name)
    gc.freeze()
    gc.enable()
    signal.signal(signal.SIGCHLD, _reap)
    for line in sys.stdin:
        if pid := os.fork():
            print(pid, file=pids, flush=True)
        else:
            _be_an_agent(*json.loads(line))


def _reap(*_):
    """A dead agent is gone at once, and its time counts as this process's."""
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _be_an_agent(target, arguments, outcome_file):
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    try:
        module, function = target.split(":")
        value = getattr(importlib.import_module(module), function)(**arguments)
        outcome = json.dumps({"value": value})
    except BaseException as error:
        traceback.print_exc()
        classes = [each.__name__ for each in type(error).__mro__]
        outcome = json.dumps({"error": classes, "message": str(error)})
    Path(outcome_file).write_text(outcome)
    os._exit(0)


if __name__ == "__main__":
    _be_the_parent(sys.argv[1:])
