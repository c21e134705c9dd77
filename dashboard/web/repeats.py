"""Makes a form that is sent twice act once, and gives both requests the same answer.

A page's CSRF token is different each time that the page is shown. So the same fields with the same
token are one form, sent again by a double click or an impatient browser.
"""

from datetime import timedelta

from django.contrib import messages
from django.db import connection
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils import timezone
from django.utils.crypto import salted_hmac
from django.utils.html import conditional_escape
from django.utils.safestring import mark_safe

from dashboard.models import SentForm
from evidence.values import dumps

REMEMBERED_FOR = timedelta(minutes=2)
_LOCKS = 0x464F524D  # "FORM"


class Submission:
    """One form that a signed-in person has sent."""

    def __init__(self, request: HttpRequest, user_id: int) -> None:
        self._request = request
        self._user_id = user_id
        uploads = [file for _, files in request.FILES.lists() for file in files]
        files = [(file.name, file.size) for file in uploads]
        sent = [self._user_id, request.get_full_path(), list(request.POST.lists()), files]
        # Keyed, since a form may hold a password.
        self._fingerprint = salted_hmac("form", dumps(sent), algorithm="sha256").hexdigest()

    def begin(self) -> HttpResponse | None:
        """Wait while the same form is being dealt with. Returns its answer, if it went through."""
        self._call("pg_advisory_lock")
        earlier = SentForm.objects.filter(
            user_id=self._user_id,
            fingerprint=self._fingerprint,
            at__gt=timezone.now() - REMEMBERED_FOR,
        ).first()
        if earlier is None:
            return None
        self._take_messages()  # the first answer may have reached the browser after all
        self._add_messages(earlier.messages)
        return HttpResponseRedirect(earlier.location)

    def remember(self, location: str) -> None:
        """The form went through, and led to this address."""
        said = self._take_messages()
        self._add_messages(said)
        answer = {
            "fingerprint": self._fingerprint,
            "at": timezone.now(),
            "location": location,
            "messages": said,
        }
        SentForm.objects.update_or_create(user_id=self._user_id, defaults=answer)

    def end(self) -> None:
        """Let a repeat that is waiting go on."""
        self._call("pg_advisory_unlock")

    def _call(self, lock_function: str) -> None:
        key = int(self._fingerprint[:7], 16)
        with connection.cursor() as cursor:
            cursor.execute(f"SELECT {lock_function}(%s, %s)", [_LOCKS, key])

    def _take_messages(self) -> list[tuple[int, str]]:
        """Each once, with its level, as HTML."""
        queued = messages.get_messages(self._request)
        said = [(message.level, conditional_escape(message.message)) for message in queued]
        return list(dict.fromkeys(said))

    def _add_messages(self, said: list[tuple[int, str]]) -> None:
        for level, html in said:
            messages.add_message(self._request, level, mark_safe(html))
