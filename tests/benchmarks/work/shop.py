"""The tools that the generated history names."""

from evidence import tool


@tool("draft", effect="none")
def draft(payload: dict) -> None:
    pass


@tool("reserve", effect="once")
def reserve(payload: dict) -> None:
    pass


@tool("charge", effect="once")
def charge(payload: dict) -> None:
    pass


@tool("mail", effect="once")
def mail(payload: dict) -> None:
    pass


@tool("refund", approve=True)
def refund(payload: dict) -> None:
    pass
