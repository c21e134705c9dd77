"""The path of NIXIE_URL, such as /nixie, under which every address of Nixie lies.

A link has the prefix. A stored path has none, so that it outlasts a move to another address.
"""

from django.conf import settings


def prefix() -> str:
    """Without a slash at its end, and so empty if Nixie has the whole host."""
    return settings.FORCE_SCRIPT_NAME or ""


def with_prefix(path: str) -> str:
    """The link to a path such as /runs/. For a route that has a name, `reverse` does the same."""
    return prefix() + path


def without_prefix(path: str) -> str:
    """The path as the routes know it, whether or not it came with the prefix."""
    if path.startswith(f"{prefix()}/"):
        return path.removeprefix(prefix())
    return path
