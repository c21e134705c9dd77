"""For monitors. These need no sign-in, and say only whether things are alive."""

from django.contrib.auth.decorators import login_not_required
from django.db import Error, connection, transaction
from django.http import HttpRequest, JsonResponse
from django.views.decorators.http import require_safe

from evidence.heartbeats import presence

# With so little memory the rows go to a temporary file, beside the tables. Nothing stays behind.
_TRY_THE_DISK = """
    SET LOCAL work_mem = '64kB';
    SELECT count(*) FROM generate_series(1, 10000)
"""


@login_not_required
@require_safe
def web(request: HttpRequest) -> JsonResponse:
    """200 if this server reaches a database that can store more, and 503 if not."""
    try:
        with transaction.atomic(), connection.cursor() as cursor:
            cursor.execute("SET TRANSACTION READ WRITE")  # which a standby refuses
            cursor.execute(_TRY_THE_DISK)
    except Error:
        return _answer(database=False)
    return _answer(database=True)


@login_not_required
@require_safe
def engine(request: HttpRequest) -> JsonResponse:
    """200 if a worker and a scheduler are alive, and 503 if not."""
    try:
        return _answer(workers=presence("worker").alive, schedulers=presence("scheduler").alive)
    except Error:
        return _answer(database=False)


def _answer(**parts: int) -> JsonResponse:
    if all(parts.values()):
        return JsonResponse({"status": "ok", **parts})
    return JsonResponse({"status": "down", **parts}, status=503)
