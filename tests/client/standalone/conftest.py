"""A stand-in for Nixie on the loopback address."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from queue import Queue

import pytest


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if "task-progress" in self.path:  # which the first release of Nixie does not have
            self.send_response(404)
            self.end_headers()
            return
        self.server.requests.put((self.path, json.loads(content or "null")))
        status, body = self.server.replies.pop(0) if self.server.replies else (200, {})
        if not isinstance(body, str):
            body = json.dumps(body)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body.encode())

    do_GET = do_POST


class StandIn(HTTPServer):
    """Answers with its `replies`, each a status and a body, and then with an empty 200."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.replies = []
        self.requests = Queue()

    def next_request(self):
        """Its path and its JSON."""
        return self.requests.get(timeout=60)


@pytest.fixture
def nixie():
    with StandIn() as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}).start()
        yield server
        server.shutdown()
