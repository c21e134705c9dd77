"""What only one process may do at a time, under one of PostgreSQL's advisory locks."""

from enum import IntEnum, unique

from django.db import connection


@unique
class Lock(IntEnum):
    """The locks' keys. An older Nixie may run beside this one, so they never change."""

    AUDIT = 0x4E49584945
    INTAKE = 0x4E495849
    ERASURE = 0x4E495845
    ALERTS = 0x4E495841
    SCHEMA = 0x4E495853
    SIGN_IN = 0x53534F

    def take(self) -> None:
        """Wait for it, and hold it until this transaction ends."""
        with connection.cursor() as cursor:
            cursor.execute("SELECT pg_advisory_xact_lock(%s)", [self.value])
