"""For monitors. These need no sign-in, and say only whether things are alive."""

from django.contrib.auth.decorators import login_not_required
from django.db import Error, connection
from django.http import HttpRequest, JsonResponse
from django.views.decorators.http import require_safe

from evidence.heartbeats import presence


@login_not_required
@require_safe
def web(request: HttpRequest) -> JsonResponse:
    """200 if this server reaches the database, and 503 if not."""
    try:
        with connection.cursor() as cursor:
            cursor.execute("SELECT 1")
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
