"""The audit log's entries."""

from django.db import models
from django.db.models import Index
from django.db.models.functions import Upper

from evidence.fields import ExactJSONField
from evidence.teams.owned import teams_field


class AuditEntry(models.Model):
    """Append-only, by trigger. It names what it is about, with no foreign key and no payload."""

    id = models.BigIntegerField(primary_key=True)  # 1, 2, 3 … without gaps
    at = models.DateTimeField(db_index=True)
    actor = models.CharField(max_length=160)
    via = models.CharField(max_length=160)
    action = models.CharField(max_length=40)
    target = models.CharField(max_length=200)  # "letter 12", "batch 3", "user ana"
    run_id = models.CharField(max_length=128, blank=True)
    reason = models.TextField(blank=True)
    detail = ExactJSONField(default=dict)
    hash = models.CharField(max_length=64)  # of this entry and the hash before it
    # The hash covers a salted digest of the `TEXT` fields, so that a person can be erased from
    # them. An entry without a salt is from before that: its hash covers the text itself.
    salt = models.CharField(max_length=32, blank=True, db_default="", default="")
    # The digest that the hash covers, once an erasure has replaced the text and the salt
    first_digest = models.CharField(max_length=64, blank=True, db_default="", default="")

    # These say who may read the entry, and are not hashed.
    teams = teams_field()  # of the rule or the schedule that it names, or else of the actor
    workflow = models.CharField(max_length=128, blank=True, db_default="", default="")  # its run's
    source = models.CharField(max_length=128, blank=True, db_default="", default="")

    TEXT = ("target", "run_id", "reason", "detail")

    class Meta:
        verbose_name_plural = "audit entries"
        indexes = [
            Index(fields=["target"], name="audit_target"),
            Index(fields=["run_id"], name="audit_run"),
            Index(Upper("actor"), name="audit_actor"),
            Index(fields=["via"], name="audit_via"),
            Index(fields=["action"], opclasses=["varchar_pattern_ops"], name="audit_action"),
        ]

    def __str__(self) -> str:
        return f"entry {self.pk}"
