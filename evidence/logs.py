"""Which run and step a thread is working on. Each of its log lines says so, a tool's own too."""

from contextvars import ContextVar

about: ContextVar[dict[str, str] | None] = ContextVar("about", default=None)
