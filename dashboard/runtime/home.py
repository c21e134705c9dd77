"""Where Nixie keeps its own files. Settings read these functions, so they change nothing."""

import os
from typing import Any

import dj_database_url


def secret_key() -> str:
    return os.environ.get("NIXIE_SECRET_KEY", "")


def database() -> dict[str, Any]:
    """Django's settings for the database."""
    return dict(dj_database_url.parse(os.environ.get("DATABASE_URL", "postgresql:///nixie")))
