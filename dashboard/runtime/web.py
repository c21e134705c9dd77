"""The web server: gunicorn, which keeps a uvicorn worker alive."""

import errno
import os
import resource
import socket
from argparse import ArgumentParser, ArgumentTypeError
from typing import Any

from django.conf import settings
from django.urls import get_resolver
from gunicorn.app.base import BaseApplication

from dashboard.runtime import files, home, memory
from evidence.errors import ConfigError

OPEN_FILES = 65_536  # each agent that waits has a socket


def add_address(parser: ArgumentParser) -> None:
    """Give a command --host and --port."""
    parser.add_argument(
        "--port", type=_port, default=8000, help="the port to listen on; default: 8000"
    )
    parser.add_argument(
        "--host", default="127.0.0.1", help="the address to listen on; default: 127.0.0.1"
    )


def _port(text: str) -> int:
    if not (text.isdecimal() and 0 < int(text) < 65536):
        raise ArgumentTypeError("must be a number from 1 to 65535")
    return int(text)


def listen(host: str, port: int) -> socket.socket:
    """A listening socket, or a ConfigError that says why there is none."""
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        return socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise ConfigError(f"Port {port} is in use; choose another with --port") from None
        raise ConfigError(f"Cannot listen on {host}, port {port}: {error}") from None


def free_port() -> int:
    """A loopback port that was free a moment ago."""
    with listen("127.0.0.1", 0) as probe:
        return int(probe.getsockname()[1])


def local_url(host: str, port: int) -> str:
    """Where this machine reaches a server that listens on that address."""
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    if ":" in host:  # IPv6
        return f"http://[{host}]:{port}"
    return f"http://{host}:{port}"


def ensure_secret_key() -> None:
    """Without NIXIE_SECRET_KEY, use the home's key, which the first start makes."""
    if not os.environ.get("NIXIE_SECRET_KEY"):
        settings.SECRET_KEY = files.secret(home.path() / "secret-key", size=48)


def _allow_many_sockets() -> None:
    allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = OPEN_FILES
    if most != resource.RLIM_INFINITY:
        wanted = min(wanted, most)
    if allowed < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, most))


class Server(BaseApplication):
    """Gunicorn, on a socket that is open already."""

    def __init__(self, listener: socket.socket) -> None:
        self._options = {
            "bind": f"fd://{listener.detach()}",
            "worker_class": "uvicorn_worker.UvicornWorker",
            "keepalive": 75,
            "preload_app": True,
            "graceful_timeout": 5,
            "loglevel": "warning",
            "control_socket_disable": True,
        }
        _allow_many_sockets()
        super().__init__()

    def load_config(self) -> None:
        """Set those of the options that this version of gunicorn knows."""
        for name in self._options.keys() & self.cfg.settings.keys():
            self.cfg.set(name, self._options[name])

    def load(self) -> Any:
        """The application, loaded before gunicorn forks."""
        from dashboard.asgi import application

        get_resolver().check()  # loads the pages now, and not in the first request
        memory.collect_less()
        return application
