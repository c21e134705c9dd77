"""What the client raises."""

from typing import Any


class NixieError(Exception):
    """Nixie refused a request, or did not answer it.

    `status` is the HTTP status of the refusal, and None if there was no answer. `code` is
    Nixie's name for the refusal, and None if it gave none. `facts` is all of its JSON.
    """

    def __init__(self, message: str, status: int | None = None, code: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.facts: dict[str, Any] = {}


class Stopped(NixieError):
    """The run has stopped and waits for an operator. Ask again once they have replayed it."""


class NotGuarded(NixieError):
    """An effect was called outside a guard, so it did not run."""


class Unstorable(NixieError, ValueError):
    """A value cannot be stored as JSON. If it was an argument, the effect did not run."""


class Refused(NixieError):
    """A call certainly did not happen, and no class of the app's own can say so.

    For a call that needed a person's yes, `code` is `declined` or `approval_expired`.
    """

    @property
    def message(self) -> str:
        """Why, in words that a model may be shown."""
        return str(self)


class Waiting(BaseException):
    """The run waits, and this process leaves it meanwhile. Nothing has failed.

    Like a cancellation it is no `Exception`, so that no handler of errors reports or retries it.
    `waits` has, by step id, what each waits for: `approval`, `time` or `signal`.
    """

    def __init__(self, message: str, waits: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.waits = dict(waits or {})
