"""Real SMTP and HTTP servers on loopback, which misbehave on request and keep what they got."""

import asyncio
import json
import os
import shutil
import socket
import subprocess
import threading
import time
from collections import defaultdict, deque
from contextlib import suppress
from dataclasses import dataclass, field
from email import message_from_bytes, policy
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import SMTP

from dashboard.runtime.web import free_port

DROP = "hang up without a word"
HANG = "say nothing"
# For the programs that are not in a Debian package of their own name.
HOW_TO_GET = {
    "epmd": "It comes with Erlang. On Debian or Ubuntu: sudo apt install rabbitmq-server",
    "mailpit": "Get it from https://mailpit.axllent.org, or: conda install -c conda-forge mailpit",
}


class MailServer:
    """`script(phase, *replies)` sets the next replies of a phase; an address is a phase too.

    The phases are greeting, mail, data (the command), dot (after the body) and quit. Unless the
    reply to the dot is a refusal, the mail is kept.
    """

    def __init__(self, **options):
        self.port = free_port()
        self.url = f"smtp://127.0.0.1:{self.port}"
        self.envelopes = []
        self._scripts = defaultdict(deque)
        self._controller = _Controller(self, hostname="127.0.0.1", port=self.port, **options)

    def __enter__(self):
        self._controller.start()
        return self

    def __exit__(self, *_):
        self._controller.stop()

    def script(self, phase, *replies):
        self._scripts[phase].extend(replies)

    def next(self, phase):
        return self._scripts[phase].popleft() if self._scripts[phase] else None

    @property
    def messages(self):
        return [message_from_bytes(e.content, policy=policy.default) for e in self.envelopes]

    async def handle_MAIL(self, server, session, envelope, address, options):
        envelope.mail_from = address
        return self.next("mail") or "250 OK"

    async def handle_RCPT(self, server, session, envelope, address, options):
        if not (reply := self.next(address)):
            envelope.rcpt_tos.append(address)
        return reply or "250 OK"

    async def handle_DATA(self, server, session, envelope):
        reply = self.next("dot") or f"250 2.0.0 Queued as Q{len(self.envelopes) + 1}"
        if reply[0] not in "45":
            self.envelopes.append(envelope)
        return reply

    async def handle_QUIT(self, server, session, envelope):
        return self.next("quit") or "221 Bye"


class _Session(SMTP):
    async def push(self, status):
        phase = {"220 ": "greeting", "354 ": "data"}.get(status[:4])
        status = (phase and self.event_handler.next(phase)) or status
        if status == HANG:
            await asyncio.sleep(60)
        elif status == DROP:
            self.transport.abort()
        else:
            await super().push(status)


class _Controller(Controller):
    def factory(self):
        return _Session(self.handler, **self.SMTP_kwargs | {"hostname": "mail.test"})


@dataclass
class Request:
    method: str
    path: str
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def key(self):
        return self.headers.get("Idempotency-Key")


@dataclass
class Reply:
    status: int = 200
    body: object = b""  # bytes, or anything that JSON takes
    headers: dict = field(default_factory=dict)
    cut: bool = False  # the body breaks off


class WebServer:
    """Answers with what `script` was given, in order, and otherwise with `answer(request)`.

    An answer is a Reply, DROP, HANG, or a function of the request that returns one.
    """

    def __init__(self, answer=None, tls=None):
        self.requests = []
        self.answer = answer or (lambda request: Reply(200, {"id": f"id_{len(self.requests)}"}))
        self._script = deque()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.owner = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def script(self, *answers):
        self._script.extend(answers)

    def sent_to(self, path):
        return [request for request in self.requests if request.path == path]

    def reply_to(self, request):
        self.requests.append(request)
        answer = self._script.popleft() if self._script else self.answer
        return answer(request) if callable(answer) else answer


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        length = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(length)
        if len(body) < length:  # its sender was killed
            return
        reply = self.server.owner.reply_to(Request(self.command, self.path, self.headers, body))
        if reply == HANG:
            time.sleep(60)
        if reply in (DROP, HANG):
            return
        content = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
        usual = {"Content-Type": "application/json", "Content-Length": len(content) + reply.cut}
        with suppress(OSError):
            self.send_response(reply.status)
            for name, value in (usual | reply.headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

    do_GET = do_PUT = do_PATCH = do_DELETE = do_POST

    def log_message(self, *_):
        pass


class RedisServer:
    """Keeps nothing on disk, so a restart loses every message."""

    def __init__(self):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"

    def __enter__(self):
        command = ["redis-server", "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        self._process = subprocess.Popen(command, stdout=subprocess.PIPE)
        assert any(b"Ready to accept" in line for line in self._process.stdout)
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.communicate()


class Mailpit:
    """A mail server of other people's making, whose API shows what it made of each mail."""

    def __init__(self, folder, *options):
        smtp, web = closed_port(), closed_port()
        self.url = f"smtp://{smtp}"
        self.api = f"http://{web}/api/v1"
        self._ports = [int(address.partition(":")[2]) for address in (smtp, web)]
        self._command = [program("mailpit"), "--smtp", smtp, "--listen", web, *options]
        self._command += ["--database", str(folder / "mailpit.db"), "--quiet"]
        self._command += ["--disable-version-check", "--smtp-disable-rdns"]

    def __enter__(self):
        self._process = subprocess.Popen(self._command)
        while not all(map(listens, self._ports)):
            assert self._process.poll() is None
            time.sleep(0.05)
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()


class PgBouncer:
    """A pooler before the tests' database. `settings(mode)` lead through it in that pool mode."""

    def __init__(self, folder, database):
        self._port = free_port()
        self._file = Path(folder, "pgbouncer.ini")
        server = f"host={database['HOST']} port={database['PORT'] or 5432} user={database['USER']}"
        server += f" dbname={database['NAME']}"
        if database["PASSWORD"]:
            server += f" password='{database['PASSWORD']}'"
        self._file.write_text(
            "[databases]\n"
            f"session = {server} pool_mode=session\n"
            f"transaction = {server} pool_mode=transaction\n"
            "[pgbouncer]\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {self._port}\n"
            "unix_socket_dir =\nauth_type = any\n"
        )
        self._user = None
        if os.geteuid() == 0:  # it refuses root, and a private cluster lets only its owner in
            is_socket = database["HOST"].startswith("/")
            self._user = os.stat(database["HOST"]).st_uid if is_socket else "nobody"

    def settings(self, mode):
        return {"HOST": "127.0.0.1", "PORT": self._port, "NAME": mode}

    def __enter__(self):
        command = [program("pgbouncer"), "--quiet", self._file]
        self._process = subprocess.Popen(command, user=self._user)
        while not listens(self._port):
            assert self._process.poll() is None
            time.sleep(0.05)
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()


def program(name, *other_names):
    """Its path. Without it the test is skipped; but in CI, it fails."""
    for candidate in (name, *other_names):
        if found := shutil.which(candidate) or shutil.which(candidate, path="/usr/sbin"):
            return found
    how = HOW_TO_GET.get(name, f"On Debian or Ubuntu: sudo apt install {name}")
    missing = f"There is no {name} on PATH. {how}"
    if os.environ.get("CI"):
        pytest.fail(missing)
    pytest.skip(missing)


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def closed_port():
    """A loopback address that refuses connections."""
    return f"127.0.0.1:{free_port()}"
