"""Asks for a new password, for the commands that set one."""

import sys
from getpass import getpass

from evidence.errors import Invalid


def ask_password(*, otherwise: str) -> str:
    """Ask twice at the terminal. `otherwise` tells the user what to do if there is none."""
    if not sys.stdin.isatty():
        raise Invalid("password", f"there is no terminal to ask at; {otherwise}")
    try:
        password = getpass("Password: ")
        again = getpass("Once more: ")
    except EOFError:
        raise Invalid("password", "none was given") from None
    if password != again:
        raise Invalid("password", "the two differ")
    return password
