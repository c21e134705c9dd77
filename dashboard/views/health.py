"""For monitors. These need no sign-in, and say only whether things are alive."""

from django.contrib.auth.decorators import login_not_required
from django.db import Error, connection
from django.http import HttpRequest, JsonResponse
from django.views.decorators.http import require_safe

from evidence.heartbeats import presence


@login_not_required
@require_safe
def web(request: HttpRequest) -> JsonResponse:
    try:
        with connection.cursor() as cursor:
            cursor.execute("SELECT 1")
    except Error:
        return _answer(database=False)
    return _answer(database=True)


@login_not_required
@require_safe
def engine(request: HttpRequest) -> JsonResponse:
    try:
        return _answer(workers=presence("worker").alive, schedulers=presence("scheduler").alive)
    except Error:
        return _answer(database=False)


def _answer(**parts: int) -> JsonResponse:
    ok = all(parts.values())
    return JsonResponse({"status": "ok" if ok else "down", **parts}, status=200 if ok else 503)
