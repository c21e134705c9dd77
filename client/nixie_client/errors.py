"""What the client raises."""


class NixieError(Exception):
    """Nixie refused a request, or did not answer it.

    `status` is the HTTP status of the refusal, and None if there was no answer. `code` is
    Nixie's name for the refusal, and None if it gave none.
    """

    def __init__(self, message: str, status: int | None = None, code: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.code = code


class Stopped(NixieError):
    """The run has stopped and waits for an operator. Ask again once they have replayed it."""
