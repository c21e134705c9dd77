"""A `nixie` command as a child process that never outlives its parent."""

import fcntl
import os
import signal
import subprocess
import sys
import termios
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NoReturn

FOLLOWS = "NIXIE_FOLLOWS_PARENT"

# As this process was started. The command, and users' code, may change both.
_FIRST_ENVIRONMENT = dict(os.environ)
_FIRST_FOLDER = os.getcwd()


def spawn(command: Sequence[str], env: Mapping[str, str], **options: Any) -> subprocess.Popen[Any]:
    """Start a child. Its input is a pipe that closes when this process ends, even by SIGKILL."""
    return subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        env={**env, FOLLOWS: "1"},
        start_new_session=True,  # the parent alone hears Ctrl-C, and stops things in order
        **options,
    )


def follow_parent() -> None:
    """The child's side of `spawn`."""

    def watch() -> None:
        while os.read(0, 1024):  # which answers the parent's pings
            pass
        os.kill(os.getpid(), signal.SIGTERM)

    if os.environ.pop(FOLLOWS, None):
        threading.Thread(target=watch, name="parent", daemon=True).start()


def start_again(env: Mapping[str, str] = _FIRST_ENVIRONMENT) -> NoReturn:
    """Run this process's command anew in its place, which ends every thread.

    The process keeps its id, so whatever supervises it has nothing to do."""
    if FOLLOWS in _FIRST_ENVIRONMENT:
        env = {**env, FOLLOWS: "1"}
    with suppress(OSError):
        sys.stdout.flush()
        os.chdir(_FIRST_FOLDER)
    try:
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], env)
    except OSError as error:
        print(f"nixie: Cannot start again: {error}", file=sys.stderr, flush=True)
        os._exit(1)


def ping(process: subprocess.Popen[Any]) -> int:
    """Send a child a byte. Returns how many earlier ones it has not read, as when it is frozen."""
    assert process.stdin
    unread = fcntl.ioctl(process.stdin, termios.FIONREAD, bytes(4))
    with suppress(BrokenPipeError):
        os.write(process.stdin.fileno(), b"\n")
    return int.from_bytes(unread, sys.byteorder)


def kill(process: subprocess.Popen[Any]) -> None:
    """End it at once, with whatever it forked: a stray gunicorn worker would keep the port."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    if process.stdin:
        process.stdin.close()
