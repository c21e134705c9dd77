"""The private PostgreSQL. The first process that needs it starts it; the last one out stops it."""

import fcntl
import os
import pwd
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from psycopg import pq
from psycopg.conninfo import make_conninfo

from dashboard.runtime import binaries, files, home
from evidence.errors import ConfigError

UNPRIVILEGED = ["nixie", "postgres", "nobody"]  # under root, the first of these that exists
LOCALE = "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8"
# After a crash, the old server's processes take a moment to notice and let a new one in.
SECONDS_TO_KEEP_TRYING = 3
SECONDS_TO_STOP = 60


class Cluster:
    """The PostgreSQL server that belongs to one home."""

    def __init__(self, folder: Path) -> None:
        self.home = folder
        self.data = folder / "database" / "data"
        self.sockets = home.socket_folder(folder)
        self.log = folder / "postgresql.log"
        self._turn = folder / "database-turn.lock"  # held while it is started or stopped
        self._server: subprocess.Popen[bytes] | None = None

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Keep the server running meanwhile. Every process that uses it shares one file lock."""
        entered_by = os.getpid()
        with files.locked(self.home / "database-users.lock", fcntl.LOCK_SH) as share:
            try:
                self.ensure_running()
                yield
            finally:
                if os.getpid() == entered_by:  # gunicorn's forks leave through here too
                    self._leave(share)

    def ensure_running(self) -> None:
        """Return once the server answers. It is made and started if need be."""
        with files.locked(self._turn):
            give_up_at = None
            while (state := self._ping()) != pq.Ping.OK:
                is_starting = state == pq.Ping.REJECT or self._ours_is_alive()
                if not is_starting:
                    if give_up_at is not None and time.monotonic() > give_up_at:
                        raise self._failure("did not start")
                    self._start()
                    if give_up_at is None:
                        give_up_at = time.monotonic() + SECONDS_TO_KEEP_TRYING
                time.sleep(0.05)

    def _leave(self, share: int) -> None:
        """Give up this process's share, and stop the server if nobody else has one."""
        with files.locked(self._turn), suppress(BlockingIOError):
            fcntl.flock(share, fcntl.LOCK_UN)
            fcntl.flock(share, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._stop()

    def _ping(self) -> int:
        place = make_conninfo(host=str(self.sockets), port=5432, user="nixie", dbname="nixie")
        return pq.PGconn.ping(f"{place} connect_timeout={home.CONNECT_TIMEOUT}".encode())

    def _ours_is_alive(self) -> bool:
        return self._server is not None and self._server.poll() is None

    def _start(self) -> None:
        version = self.data / "PG_VERSION"
        self._make_private(self.data.parent)
        self._make_private(self.sockets)
        self._check_reach(self.data.parent)
        major = int(version.read_text()) if version.exists() else None
        programs = binaries.find(self.home, major)
        self._check_reach(programs)
        if not version.exists():
            self._create(programs)
        options = ["-D", str(self.data), "-k", f'"{self.sockets}"', "-h", "", "-p", "5432"]
        self._server = self._spawn(programs / "postgres", *options)

    def _create(self, programs: Path) -> None:
        """Made under another name first, so that an interrupted start leaves no half cluster."""
        draft = self.data.with_name("draft")
        shutil.rmtree(draft, ignore_errors=True)
        options = ["--username=nixie", "--auth=trust", "--encoding=UTF8", f"--locale={LOCALE}"]
        self._run(programs / "initdb", *options, draft)
        single = ["--single", "-D", str(draft), "-c", "exit_on_error=on", "postgres"]
        statements = b"CREATE DATABASE nixie\nALTER SYSTEM SET max_connections = 200\n"
        self._run(programs / "postgres", *single, text=statements)
        draft.rename(self.data)

    def _stop(self) -> None:
        pid_file = self.data / "postmaster.pid"
        with suppress(FileNotFoundError, ProcessLookupError):
            if self._server and self._ours_is_alive():
                self._server.send_signal(signal.SIGINT)
                self._server.wait(SECONDS_TO_STOP)
            elif self._ping() != pq.Ping.NO_RESPONSE:  # so the id in the file is not a stale one
                os.kill(int(pid_file.read_text().split()[0]), signal.SIGINT)
                give_up = time.monotonic() + SECONDS_TO_STOP
                while pid_file.exists() and time.monotonic() < give_up:
                    time.sleep(0.02)
        if self.sockets != self.data.parent:
            with suppress(OSError):
                self.sockets.rmdir()

    def _run(self, *command: str | Path, text: bytes = b"") -> None:
        with self._spawn(*command, stdin=subprocess.PIPE) as process:
            try:
                process.communicate(text)
            finally:
                process.terminate()
                process.wait()
        if process.returncode:
            raise self._failure("could not be set up")

    def _spawn(
        self, *command: str | Path, stdin: int = subprocess.DEVNULL
    ) -> subprocess.Popen[bytes]:
        """In a session of its own: Ctrl-C must not take it from a worker that is finishing."""
        with open(files.open_private(self.log), "ab") as log:
            return subprocess.Popen(
                command,
                stdin=stdin,
                stdout=log,
                stderr=log,
                cwd="/",
                env={"PATH": os.defpath, "LC_ALL": "C"},
                start_new_session=True,
                **self._as_owner(),
            )

    def _failure(self, what: str) -> ConfigError:
        lines = self.log.read_text(errors="replace").splitlines()[-8:]
        errors = [line for line in lines if "FATAL" in line or "error" in line]
        if errors:
            cause = errors[-1]
        elif lines:
            cause = lines[-1]
        else:
            cause = ""
        return ConfigError(f"The private PostgreSQL {what} (see {self.log}): {cause}")

    def _as_owner(self) -> dict[str, Any]:
        """Popen's arguments for running as the cluster's user, since PostgreSQL refuses root."""
        if os.geteuid() != 0:
            return {}
        if self.data.exists() and (made := self.data.stat()).st_uid != 0:
            return {"user": made.st_uid, "group": made.st_gid, "extra_groups": []}
        for name in UNPRIVILEGED:
            with suppress(KeyError):
                user = pwd.getpwnam(name)
                return {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
        raise ConfigError("PostgreSQL does not run as root; add a system user named nixie")

    def _make_private(self, folder: Path) -> None:
        """Whoever can enter these folders can use the database without a password."""
        owner = self._as_owner()
        with suppress(FileExistsError):
            folder.mkdir(0o700)
            os.chown(folder, owner.get("user", -1), owner.get("group", -1))
        status = folder.lstat()
        is_the_owners = status.st_uid == owner.get("user", os.geteuid())
        is_open_to_others = status.st_mode & 0o077
        if not is_the_owners or is_open_to_others:
            raise ConfigError(f"{folder} must belong to the database's user, with mode 700")

    def _check_reach(self, folder: Path) -> None:
        """Name the first folder on the way that the cluster's user cannot enter."""
        if owner := self._as_owner():
            for passed in (*reversed(folder.parents), folder):
                if subprocess.run(["/bin/sh", "-c", 'test -x "$0"', passed], **owner).returncode:
                    raise ConfigError(
                        f"PostgreSQL runs as an unprivileged user, who cannot enter {passed} to "
                        f"reach {folder}; choose another place, or allow it with chmod o+x"
                    )
