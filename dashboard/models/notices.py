"""What Nixie tells people: alerts and reports, and their way out."""

from django.db import models
from django.db.models import CheckConstraint, Index, Q, UniqueConstraint
from django.utils import timezone

from evidence.fields import ExactJSONField
from evidence.prefix import with_prefix
from evidence.teams.owned import Owned


class Alert(models.Model):
    """One incident, from its start until it is over."""

    key = models.CharField(max_length=200)  # made by notices.incidents.base.Kind.key
    team = models.CharField(max_length=128, blank=True, db_default="", default="")  # or for all
    title = models.TextField()
    text = models.TextField()
    path = models.TextField()
    runbooks = ExactJSONField(null=True)  # addresses, by what they are for
    opened_at = models.DateTimeField(default=timezone.now)
    quiet_since = models.DateTimeField(null=True)  # it only awaits evidence of its end
    began_again_at = models.DateTimeField(null=True)  # after such a spell
    closed_at = models.DateTimeField(null=True)
    told = models.PositiveIntegerField(default=0)  # how many messages it has made
    told_at = models.DateTimeField(null=True)
    told_of = models.BigIntegerField(default=0)  # the newest letter by then

    class Meta:
        constraints = [
            UniqueConstraint(
                fields=["key", "team"], condition=Q(closed_at=None), name="alert_one_open"
            )
        ]


class Schedule(Owned):
    """When a report is made, what it covers and who gets it."""

    name = models.CharField(max_length=100, unique=True)
    cron = models.CharField(max_length=100, default="0 8 * * *")
    zone = models.CharField(max_length=64, default="UTC")
    workflow = models.CharField(max_length=128, blank=True)
    provider = models.CharField(max_length=128, blank=True)
    recipients = models.TextField(blank=True)  # addresses, between commas
    reported_until = models.DateTimeField(default=timezone.now)
    retimed_at = models.DateTimeField(null=True)  # no period ends before its cron or zone was set

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        """The path of its page."""
        return with_prefix(f"/reports/schedules/{self.pk}/")

    @property
    def audit_target(self) -> str:
        """Its name in the audit log, which must not change."""
        return f"schedule {self.pk}"


class Report(Owned):
    """A period's figures, as they stood when it was made."""

    name = models.CharField(max_length=100)
    zone = models.CharField(max_length=64)
    workflow = models.CharField(max_length=128, blank=True)
    provider = models.CharField(max_length=128, blank=True)
    since = models.DateTimeField()
    until = models.DateTimeField()
    facts = ExactJSONField(default=dict)
    created_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        """The path of its page."""
        return with_prefix(f"/reports/{self.pk}/")

    @property
    def audit_target(self) -> str:
        """Its name in the audit log, which must not change."""
        return f"report {self.pk}"


class Delivery(models.Model):
    """One message for one channel. It is stored first, and tried until it has gone."""

    class Kind(models.TextChoices):
        """What the message is: an alert's start, update or end, a test, or a report."""

        ALERT = "alert"
        UPDATE = "update"
        OVER = "over"
        TEST = "test"
        REPORT = "report"

    kind = models.CharField(max_length=10, choices=Kind)
    alert = models.ForeignKey(Alert, models.CASCADE, null=True, related_name="deliveries")
    report = models.ForeignKey(Report, models.CASCADE, null=True, related_name="deliveries")
    channel = models.CharField(max_length=200)  # "mail", or the variable with an Apprise URL
    team = models.CharField(max_length=128, blank=True, db_default="", default="")  # whose channel
    recipients = ExactJSONField(default=list)
    title = models.TextField()
    text = models.TextField(blank=True)
    created_at = models.DateTimeField(default=timezone.now)
    due_at = models.DateTimeField(null=True, default=timezone.now)  # None once sent or given up
    tries = models.PositiveIntegerField(default=0)
    tried_at = models.DateTimeField(null=True)
    sent_at = models.DateTimeField(null=True)
    error = models.TextField(blank=True)
    refused = ExactJSONField(null=True)  # the mail server's reply, by each address that it refused
    dismissed = models.BooleanField(default=False)  # a person has seen that the latest try failed

    class Meta:
        ordering = ["pk"]
        indexes = [
            Index(fields=["due_at"], condition=Q(due_at__isnull=False), name="delivery_due"),
            Index(fields=["channel", "tried_at"], name="delivery_latest"),
        ]
        constraints = [
            CheckConstraint(condition=Q(sent_at=None) | Q(due_at=None), name="delivery_sent_once")
        ]

    @property
    def is_failing(self) -> bool:
        """Whether its latest try reached nobody, and that is still news."""
        return bool(self.error) and not self.sent_at and not self.dismissed
