"""Sends stored messages, by mail and through Apprise. None of this is a run or makes a letter."""

import logging
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from typing import Any

from django.db import connection
from django.utils import timezone

from dashboard.models import Delivery
from dashboard.notices import reports
from evidence.config import config
from evidence.engine.calls import unexpected
from evidence.errors import ConfigError
from evidence.masking import mask_text, safe_text
from evidence.receipts import Outcome, Receipt, ToolError
from evidence.tools.base import Call
from evidence.tools.mail import Mail
from evidence.tools.remote import secret
from evidence.values import digest, storable_text

MAIL = "mail"
TIMEOUT = 20
LONGEST_PAUSE = 600
GIVE_UP_AFTER = timedelta(days=2)
_PREFIXES = {Delivery.Kind.UPDATE.value: "Update: ", Delivery.Kind.OVER.value: "Over: "}
# Chat services would read <!channel> and <address|words> in a user's text.
_DEFUSED = str.maketrans("<>", "‹›")

logging.getLogger("apprise").propagate = False  # its warnings go on the delivery instead


def channels() -> list[str]:
    return [MAIL] * bool(config().alerts.mail_to) + config().alerts.apprise_env


def latest(channel: str) -> Delivery | None:
    """The channel's latest try that has ended."""
    tried = Delivery.objects.filter(channel=channel).exclude(tried_at=None)
    return tried.order_by("tried_at").last()


def failing() -> list[Delivery]:
    last = (latest(channel) for channel in dict.fromkeys([MAIL, *channels()]))
    return [delivery for delivery in last if delivery and delivery.error]


def check() -> None:
    for variable in config().alerts.apprise_env:
        if not _apprise(variable):
            raise ConfigError(f"alerts.apprise_env: {variable} must hold a URL that Apprise knows")


def send_due() -> None:
    """Side by side, so that a channel that hangs holds up no other."""
    due = Delivery.objects.filter(due_at__lte=timezone.now()).order_by()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(_drain, due.values_list("channel", flat=True).distinct()))


def send(delivery: Delivery) -> None:
    """One try, on record first: a crash neither loses an alert nor doubles a report."""
    once = delivery.kind == Delivery.Kind.REPORT
    mine = Delivery.objects.filter(pk=delivery.pk, tries=delivery.tries, sent_at=None)
    delivery.tries += 1
    again = None if once else timezone.now() + timedelta(seconds=3 * TIMEOUT)
    if not mine.update(tries=delivery.tries, due_at=again):
        return
    try:
        receipt = _by_mail(delivery) if delivery.channel == MAIL else _by_apprise(delivery)
    except ToolError as error:
        receipt = error.receipt
    except Exception as error:
        receipt = unexpected(error)
    now = delivery.tried_at = timezone.now()
    delivery.due_at, delivery.error = None, safe_text(receipt.message, 500)
    if receipt.outcome == Outcome.ACCEPTED:
        delivery.sent_at = now
    elif now - delivery.created_at < GIVE_UP_AFTER and not (
        once and receipt.outcome == Outcome.UNKNOWN
    ):
        delivery.due_at = now + timedelta(seconds=min(2**delivery.tries, LONGEST_PAUSE))
    delivery.save(update_fields=["tried_at", "sent_at", "due_at", "error"])


def _drain(channel: str) -> None:
    unsent = Delivery.objects.filter(channel=channel, due_at__isnull=False)
    try:
        for delivery in unsent.filter(due_at__lte=timezone.now())[:20]:
            # "It is over" must not overtake its alert.
            if not unsent.filter(alert=delivery.alert_id or 0, pk__lt=delivery.pk).exists():
                send(delivery)
    finally:
        connection.close()


def _by_mail(delivery: Delivery) -> Receipt:
    if not (server := config().mail):
        return Receipt(Outcome.RETRYABLE, message="nixie.toml has no [mail] table.")
    title = "".join(c if c.isprintable() else " " for c in delivery.title).replace("=?", "= ?")
    subject = storable_text(f"[Nixie] {_PREFIXES.get(delivery.kind, '')}{mask_text(title)}", 200)
    text, html, tables = (
        reports.as_mail(delivery.report) if delivery.report else (delivery.text, None, None)
    )
    mail = Mail(to=delivery.recipients, subject=subject, body=mask_text(text), html=html)
    name = f"nixie-{digest([delivery.pk, delivery.created_at.timestamp()])[:24]}"
    call = Call(name, delivery.tries, "", "", name, time.monotonic() + server.timeout)
    return server.send(mail, call, tables)


def _by_apprise(delivery: Delivery) -> Receipt:
    said: list[str] = []
    sent = _apprise(delivery.channel).notify(
        title=mask_text(f"Nixie: {delivery.title}").translate(_DEFUSED),
        body=mask_text(delivery.text).translate(_DEFUSED),
        body_format="text",
        notify_type={"over": "success", "test": "info"}.get(delivery.kind, "failure"),
        timeout=TIMEOUT,
        log_callback=lambda entry, _: said.append(entry.message),
        log_level=logging.WARNING,
    )
    if sent:
        return Receipt(Outcome.ACCEPTED)
    return Receipt(Outcome.RETRYABLE, message=said[-1] if said else "The service did not take it.")


def _apprise(variable: str) -> Any:
    import apprise  # large, and many deployments have no use for it

    return apprise.Apprise(secret(variable))
