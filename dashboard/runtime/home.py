"""Where Nixie keeps its own files. Settings read these functions, so they change nothing."""

import hashlib
import os
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import dj_database_url

from evidence.errors import ConfigError

LONGEST_SOCKET_FOLDER = 88  # a socket's whole path may have 103 bytes
CONNECT_TIMEOUT = 5


def path() -> Path:
    """The home: NIXIE_HOME, or the usual place for this user's data."""
    if chosen := os.environ.get("NIXIE_HOME"):
        return Path(chosen).expanduser().resolve()
    if os.geteuid() == 0:  # PostgreSQL will not run as root, and no other user can enter /root
        return Path("/var/lib/nixie").resolve()
    data = os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share"
    return Path(data, "nixie").resolve()


def secret_key() -> str:
    """Empty until the first start has made one."""
    try:
        return os.environ.get("NIXIE_SECRET_KEY") or (path() / "secret-key").read_text().strip()
    except OSError:
        return ""


def socket_folder(home: Path) -> Path:
    """Beside the data, unless that path is too long for a socket or would be read as a list."""
    folder = home / "database"
    too_long = len(bytes(folder)) > LONGEST_SOCKET_FOLDER
    reads_as_a_list = "," in str(folder) or '"' in str(folder)
    if not too_long and not reads_as_a_list:
        return folder
    return Path("/tmp", f"nixie-{hashlib.sha256(bytes(folder)).hexdigest()[:16]}")


def database_is_private() -> bool:
    """Whether Nixie runs a PostgreSQL of its own, for want of a DATABASE_URL."""
    return not os.environ.get("DATABASE_URL")


def database() -> dict[str, Any]:
    """Django's settings for the database."""
    if database_is_private():
        host = str(socket_folder(path()))
        settings: dict[str, Any] = {"NAME": "nixie", "USER": "nixie", "HOST": host, "PORT": 5432}
    else:
        settings = _parse(os.environ["DATABASE_URL"].strip())
    options = {"connect_timeout": CONNECT_TIMEOUT} | settings.get("OPTIONS", {})
    return settings | {"ENGINE": "django.db.backends.postgresql", "OPTIONS": options}


def _parse(url: str) -> dict[str, Any]:
    try:
        parts = urlsplit(url)
        settings = dj_database_url.parse(url)
        # An @ further on means that the password was cut short, and its rest would be shown.
        whole = "@" not in parts.path + parts.fragment
        if parts.scheme in ("postgres", "postgresql") and settings["NAME"] and whole:
            return dict(settings)
    except ValueError:
        pass
    raise ConfigError(
        "DATABASE_URL must have the form postgresql://USER@HOST:PORT/NAME, with any password "
        "after the user and a colon, and its special characters percent-encoded"
    )
