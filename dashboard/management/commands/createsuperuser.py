"""Django's `createsuperuser`, with its flags and variables, but on record in the audit log."""

import os
import sys
from typing import Any

from django.contrib.auth.management.commands import createsuperuser

from dashboard.access import accounts
from dashboard.management.passwords import ask_password
from evidence.access import Role
from evidence.errors import Invalid


class Command(createsuperuser.Command):
    """Adds an admin, as `nixie user add NAME --role admin` does."""

    def handle(self, *args: Any, **options: Any) -> None:
        """Take the name and password from the terminal, or with --noinput from the environment."""
        if options["interactive"]:
            name = options["username"] or _ask_name()
            password = ask_password(otherwise="use --noinput and DJANGO_SUPERUSER_PASSWORD")
        else:
            name = options["username"] or _required("DJANGO_SUPERUSER_USERNAME")
            password = _required("DJANGO_SUPERUSER_PASSWORD")
        accounts.add_user(
            actor=accounts.COMMAND_LINE, name=name, role=Role.ADMIN, password=password
        )
        if options["verbosity"]:
            self.stdout.write("Superuser created successfully.")


def _ask_name() -> str:
    if not sys.stdin.isatty():
        raise Invalid("username", "there is no terminal to ask at; use --username")
    try:
        return input("Username: ")
    except EOFError:
        raise Invalid("username", "none was given") from None


def _required(variable: str) -> str:
    if variable not in os.environ:
        raise Invalid(variable, "must be set with --noinput")
    return os.environ[variable]
