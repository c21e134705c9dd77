"""For monitors. These need no sign-in, and say only whether things are alive."""

from django.contrib.auth.decorators import login_not_required
from django.db import Error
from django.http import HttpRequest, JsonResponse
from django.views.decorators.http import require_safe

from evidence.database import can_store
from evidence.heartbeats import presence


@login_not_required
@require_safe
def web(request: HttpRequest) -> JsonResponse:
    """200 if this server reaches a database that can store more, and 503 if not."""
    return _answer(database=can_store())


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
