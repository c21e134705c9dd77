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
from evidence.calls import unexpected
from evidence.config import Alerts, Team, config
from evidence.errors import ConfigError
from evidence.masking import mask_text, safe_text
from evidence.receipts import Outcome, Receipt, ToolError
from evidence.tools.attachments import Attachment
from evidence.tools.base import Call
from evidence.tools.mail import Mail
from evidence.tools.remote import secret
from evidence.values import digest, storable_text

MAIL = "mail"
TIMEOUT = 20  # seconds
LONGEST_PAUSE = 600  # seconds between tries
CHANNELS_AT_ONCE = 8
MOST_IN_A_TURN = 20  # messages of one channel
GIVE_UP_AFTER = timedelta(days=2)
_PREFIXES = {Delivery.Kind.UPDATE.value: "Update: ", Delivery.Kind.OVER.value: "Over: "}
_APPRISE_TYPES = {Delivery.Kind.OVER.value: "success", Delivery.Kind.TEST.value: "info"}
# Chat services would read <!channel> and <address|words> in a user's text.
_DEFUSED = str.maketrans("<>", "‹›")

logging.getLogger("apprise").propagate = False  # its warnings go on the delivery instead


def channels(team: str = "") -> list[str]:
    """Where a team's alerts go, or else the deployment's: mail, if it has recipients, and each
    variable with an Apprise URL."""
    table = table_of(team)
    if table.mail_to:
        return [MAIL, *table.apprise_env]
    return list(table.apprise_env)


def table_of(team: str) -> Alerts | Team:
    """The table of nixie.toml that names those channels."""
    if team:
        return config().teams.get(team, Team())
    return config().alerts


def check() -> None:
    """Raise a ConfigError for a channel whose URL Apprise cannot use."""
    for team in ["", *config().teams]:
        table = f"teams.{team}" if team else "alerts"
        for variable in table_of(team).apprise_env:
            if not _apprise(variable):
                raise ConfigError(
                    f"{table}.apprise_env: {variable} must hold a URL that Apprise knows"
                )


def send_due() -> None:
    """Send what is due. Channels go side by side, so that one that hangs holds up no other."""
    due = Delivery.objects.filter(due_at__lte=timezone.now()).order_by()
    with ThreadPoolExecutor(CHANNELS_AT_ONCE) as pool:
        list(pool.map(_drain, due.values_list("channel", flat=True).distinct()))


def send(delivery: Delivery) -> None:
    """One try, on record first: a crash neither loses an alert nor doubles a report."""
    if not _begin_try(delivery):
        return
    receipt = _transmit(delivery)
    now = timezone.now()
    delivery.tried_at = now
    delivery.error = safe_text(receipt.message, 500)
    delivery.refused = _refused(receipt) or None
    delivery.dismissed = False
    delivery.due_at = None
    if receipt.outcome == Outcome.ACCEPTED:
        delivery.sent_at = now
    elif _may_try_again(delivery, receipt):
        delivery.due_at = now + timedelta(seconds=min(2**delivery.tries, LONGEST_PAUSE))
    delivery.save(update_fields=["tried_at", "sent_at", "due_at", "error", "refused", "dismissed"])


def _refused(receipt: Receipt) -> dict[str, str]:
    replies = receipt.detail.get("recipients", {})
    return {
        address: safe_text(reply, 200) for address, reply in replies.items() if reply != "accepted"
    }


def _begin_try(delivery: Delivery) -> bool:
    """Count the try. False if another process got there first."""
    unchanged = Delivery.objects.filter(pk=delivery.pk, tries=delivery.tries, sent_at=None)
    delivery.tries += 1
    due_after_a_crash = None
    if delivery.kind != Delivery.Kind.REPORT:
        due_after_a_crash = timezone.now() + timedelta(seconds=3 * TIMEOUT)
    return unchanged.update(tries=delivery.tries, due_at=due_after_a_crash) > 0


def _transmit(delivery: Delivery) -> Receipt:
    try:
        if delivery.channel == MAIL:
            return _by_mail(delivery)
        return _by_apprise(delivery)
    except ToolError as error:
        return error.receipt
    except Exception as error:
        return unexpected(error)


def _may_try_again(delivery: Delivery, receipt: Receipt) -> bool:
    if delivery.kind == Delivery.Kind.REPORT:
        if receipt.outcome == Outcome.UNKNOWN:  # it may have arrived
            return False
        if receipt.outcome == Outcome.REJECTED and delivery.refused:  # every address, for good
            return False
    return timezone.now() - delivery.created_at < GIVE_UP_AFTER


def _drain(channel: str) -> None:
    unsent = Delivery.objects.filter(channel=channel, due_at__isnull=False)
    try:
        for delivery in unsent.filter(due_at__lte=timezone.now())[:MOST_IN_A_TURN]:
            # "It is over" must not overtake its alert.
            earlier = unsent.filter(alert=delivery.alert_id, pk__lt=delivery.pk)
            if delivery.alert_id is None or not earlier.exists():
                send(delivery)
    finally:
        connection.close()


def _by_mail(delivery: Delivery) -> Receipt:
    if not (server := config().mail):
        return Receipt(Outcome.RETRYABLE, message="nixie.toml has no [mail] table.")
    text = delivery.text
    html = None
    tables: dict[str, str] = {}
    recipients = delivery.recipients
    if delivery.report:
        text, html, tables = reports.as_mail(delivery.report)
    elif mail_to := table_of(delivery.team).mail_to:  # perhaps corrected since an earlier try
        recipients = mail_to
    mail = Mail(
        to=recipients,
        subject=_subject(delivery),
        body=mask_text(text),
        html=html,
        attachments=[Attachment(filename=name, text=table) for name, table in tables.items()],
    )
    key = f"nixie-{digest([delivery.pk, delivery.created_at.timestamp()])[:24]}"
    call = Call(
        key=key,
        attempt=delivery.tries,
        run_id="",
        step_id="",
        reference=key,
        deadline=time.monotonic() + server.timeout,
    )
    return server.send(mail, call)


def _subject(delivery: Delivery) -> str:
    """One line, with nothing that a mail program would decode."""
    title = "".join(char if char.isprintable() else " " for char in delivery.title)
    title = title.replace("=?", "= ?")
    prefix = _PREFIXES.get(delivery.kind, "")
    return storable_text(f"[Nixie] {prefix}{mask_text(title)}", 200)


def _by_apprise(delivery: Delivery) -> Receipt:
    warnings: list[str] = []
    sent = _apprise(delivery.channel).notify(
        title=mask_text(f"Nixie: {delivery.title}").translate(_DEFUSED),
        body=mask_text(delivery.text).translate(_DEFUSED),
        body_format="text",
        notify_type=_APPRISE_TYPES.get(delivery.kind, "failure"),
        timeout=TIMEOUT,
        log_callback=lambda entry, _: warnings.append(entry.message),
        log_level=logging.WARNING,
    )
    if sent:
        return Receipt(Outcome.ACCEPTED)
    return Receipt(
        Outcome.RETRYABLE, message=warnings[-1] if warnings else "The service did not take it."
    )


def _apprise(variable: str) -> Any:
    import apprise  # large, and many deployments have no use for it

    return apprise.Apprise(secret(variable))
