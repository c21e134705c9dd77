"""A loopback proxy that can be cut, to stand between an agent and Nixie."""

import contextlib
import socket
import threading


class Wire:
    """`cut()` drops every connection until `mend()`.

    `cut_at(route)` cuts when such a request comes: before Nixie has it, or with `arrives=True`
    once Nixie has answered. `before_answer[route]` is called while the next such answer is held.
    """

    def __init__(self, port):
        self.before_answer = {}
        self.connections = 0
        self._port = port
        self.is_cut = False
        self._cut_before = None
        self._sockets = []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.cut()
        _close(self._listener)

    def cut(self):
        self.is_cut = True
        while self._sockets:
            _close(self._sockets.pop())

    def cut_at(self, route, *, arrives=False):
        if arrives:
            self.before_answer[route] = self.cut
        else:
            self._cut_before = route

    def mend(self):
        self._cut_before = None
        self.is_cut = False

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                agent, _ = self._listener.accept()
                if self.is_cut:
                    _close(agent)
                    continue
                self.connections += 1
                try:
                    nixie = socket.create_connection(("127.0.0.1", self._port))
                except OSError:  # Nixie is down
                    _close(agent)
                    continue
                for end in (agent, nixie):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._sockets += [agent, nixie]
                routes = []
                for carry in (self._carry_requests, self._carry_answers):
                    threading.Thread(target=carry, args=[agent, nixie, routes], daemon=True).start()

    def _carry_requests(self, agent, nixie, routes):
        with contextlib.suppress(OSError):
            while data := agent.recv(65536):
                if data.startswith(b"POST /"):
                    path = data.split()[1].decode().partition("?")[0]
                    routes.append(path.rpartition("/")[2])
                    if routes[-1] == self._cut_before:
                        self.cut()
                nixie.sendall(data)
        _close(nixie)

    def _carry_answers(self, agent, nixie, routes):
        with contextlib.suppress(OSError):
            while data := nixie.recv(65536):
                if routes and (action := self.before_answer.pop(routes[-1], None)):
                    action()
                agent.sendall(data)
        _close(agent)


def _close(connection):
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
    connection.close()
