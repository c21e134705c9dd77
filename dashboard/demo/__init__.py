"""Sample agents and stand-in providers. Only `nixie demo` imports this package."""

import os

from dashboard.runtime import home


def enter() -> None:
    """Point this process, and the parts that it starts, away from any real deployment."""
    own = home.path() / "demo"
    for name in ("DATABASE_URL", "NIXIE_BROKER_URL", "NIXIE_SECRET_KEY"):
        os.environ.pop(name, None)
    for name in ("AWS_PROFILE", "AWS_DEFAULT_PROFILE"):
        os.environ.pop(name, None)
    os.environ.update(
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        AWS_EC2_METADATA_DISABLED="true",
        NIXIE_HOME=str(own),
        NIXIE_CONFIG=str(own / "nixie.toml"),
        DJANGO_SETTINGS_MODULE="dashboard.demo.settings",
    )
