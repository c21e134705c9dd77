import django.contrib.postgres.fields
import django.contrib.postgres.indexes
import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models

import evidence.fields


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Heartbeat",
            fields=[
                ("name", models.CharField(max_length=300, primary_key=True, serialize=False)),
                ("role", models.CharField(max_length=20)),
                ("seen_at", models.DateTimeField()),
            ],
        ),
        migrations.CreateModel(
            name="Provider",
            fields=[
                ("name", models.CharField(max_length=128, primary_key=True, serialize=False)),
                ("failures", models.PositiveIntegerField(default=0)),
                ("open_until", models.DateTimeField(null=True)),
                ("trial_until", models.DateTimeField(null=True)),
                ("next_call_at", models.DateTimeField(null=True)),
                ("paused", models.BooleanField(default=False)),
            ],
        ),
        migrations.CreateModel(
            name="RemovedRun",
            fields=[
                ("run_id", models.CharField(max_length=128, primary_key=True, serialize=False)),
            ],
        ),
        migrations.CreateModel(
            name="Run",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("run_id", models.CharField(max_length=128, unique=True)),
                ("workflow", models.CharField(max_length=128)),
                ("subject", models.CharField(blank=True, max_length=256)),
                ("coded", models.BooleanField(default=False)),
                ("input", evidence.fields.ExactJSONField(null=True)),
                ("request_hash", models.CharField(max_length=64)),
                ("open", models.BooleanField(default=False)),
                ("test", models.BooleanField(default=False)),
                ("emptied", models.BooleanField(default=False)),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("running", "Running"),
                            ("succeeded", "Succeeded"),
                            ("dead", "Dead"),
                            ("discarded", "Discarded"),
                            ("compensating", "Compensating"),
                            ("compensated", "Compensated"),
                            ("handed_back", "Handed back"),
                        ],
                        default="running",
                        max_length=20,
                    ),
                ),
                ("expires_at", models.DateTimeField(null=True)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("ended_at", models.DateTimeField(null=True)),
                ("restored_at", models.DateTimeField(null=True)),
                ("source", models.CharField(blank=True, max_length=128)),
                ("task_id", models.CharField(blank=True, max_length=256)),
                ("report_due_at", models.DateTimeField(null=True)),
                ("due_at", models.DateTimeField(null=True)),
                ("lease", models.UUIDField(null=True)),
                ("lane", models.CharField(blank=True, max_length=128)),
                ("waiting_since", models.DateTimeField(null=True)),
                ("crashes", models.PositiveSmallIntegerField(default=0)),
                ("revision", models.PositiveIntegerField(default=0)),
            ],
            options={
                "indexes": [
                    models.Index(
                        condition=models.Q(("due_at__isnull", False)),
                        fields=["lane", "due_at"],
                        name="run_claim",
                    ),
                    models.Index(fields=["status", "id"], name="run_tabs"),
                    models.Index(fields=["workflow"], name="run_workflow"),
                    models.Index(
                        condition=models.Q(("subject", ""), _negated=True),
                        fields=["subject"],
                        name="run_subject",
                    ),
                    models.Index(
                        condition=models.Q(("due_at", None)),
                        fields=["emptied", "ended_at"],
                        name="run_retention",
                    ),
                    models.Index(
                        condition=models.Q(("test", True)), fields=["id"], name="run_tests"
                    ),
                    models.Index(
                        condition=models.Q(("task_id", ""), _negated=True),
                        fields=["task_id"],
                        name="run_task",
                    ),
                    models.Index(
                        condition=models.Q(("report_due_at__isnull", False)),
                        fields=["report_due_at"],
                        name="run_report_due",
                    ),
                ],
                "constraints": [
                    models.CheckConstraint(
                        condition=models.Q(
                            (
                                "status__in",
                                [
                                    "running",
                                    "succeeded",
                                    "dead",
                                    "discarded",
                                    "compensating",
                                    "compensated",
                                    "handed_back",
                                ],
                            )
                        ),
                        name="run_status",
                    ),
                    models.UniqueConstraint(
                        condition=models.Q(
                            models.Q(("task_id", ""), _negated=True),
                            models.Q(
                                ("status__in", ["running", "compensating", "dead"]),
                                ("report_due_at__isnull", False),
                                _connector="OR",
                            ),
                        ),
                        fields=("task_id", "source"),
                        name="run_task_once",
                    ),
                    models.CheckConstraint(
                        condition=models.Q(
                            models.Q(
                                ("due_at__isnull", False),
                                ("ended_at__isnull", True),
                                ("status__in", ("running", "compensating")),
                            ),
                            models.Q(
                                models.Q(
                                    ("status__in", ("running", "compensating")), _negated=True
                                ),
                                ("due_at__isnull", True),
                                ("ended_at__isnull", False),
                                ("lease__isnull", True),
                            ),
                            _connector="OR",
                        ),
                        name="run_is_due_or_ended",
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Step",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("position", models.PositiveIntegerField()),
                ("step_id", models.CharField(max_length=100)),
                ("generation", models.PositiveSmallIntegerField(default=1)),
                ("superseded", models.BooleanField(default=False)),
                ("provisional", models.BooleanField(default=False)),
                ("edited", models.BooleanField(default=False)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("intent", models.TextField(blank=True)),
                ("prompt_version", models.CharField(blank=True, max_length=128)),
                ("model", models.CharField(blank=True, max_length=128)),
                ("rationale", models.TextField(blank=True)),
                ("decided_at", models.DateTimeField(null=True)),
                ("tool", models.CharField(max_length=128)),
                ("provider", models.CharField(blank=True, max_length=128)),
                ("effect", models.CharField(max_length=10)),
                ("payload", evidence.fields.ExactJSONField(null=True)),
                ("fingerprint", models.CharField(max_length=64)),
                ("idempotency_key", models.CharField(max_length=256)),
                (
                    "addresses",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.TextField(), default=list, size=None
                    ),
                ),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("pending", "Pending"),
                            ("running", "Running"),
                            ("retryable", "Retryable"),
                            ("accepted", "Accepted"),
                            ("rejected", "Rejected"),
                            ("unknown", "Unknown"),
                        ],
                        default="pending",
                        max_length=20,
                    ),
                ),
                ("attempts", models.PositiveIntegerField(default=0)),
                ("tries", models.PositiveIntegerField(default=0)),
                ("doubt", models.BooleanField(default=False)),
                ("key_spent", models.BooleanField(default=False)),
                ("result", evidence.fields.ExactJSONField(null=True)),
                ("provider_message_id", models.CharField(blank=True, max_length=256)),
                ("first_called_at", models.DateTimeField(null=True)),
                ("live_until", models.DateTimeField(null=True)),
                ("look_up_at", models.DateTimeField(null=True)),
                ("closed_at", models.DateTimeField(null=True)),
                ("undone_at", models.DateTimeField(null=True)),
                (
                    "run",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="steps",
                        to="evidence.run",
                    ),
                ),
                (
                    "undoes",
                    models.ForeignKey(
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="evidence.step",
                    ),
                ),
            ],
            options={
                "ordering": ["position", "id"],
            },
        ),
        migrations.CreateModel(
            name="Event",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("verdict", "Verdict"),
                            ("late_result", "Late result"),
                            ("lookup", "Look-up"),
                            ("report", "Report"),
                            ("sent", "Taken by the provider"),
                            ("delivered", "Delivered"),
                            ("deferred", "Deferred"),
                            ("bounced", "Bounced"),
                            ("complained", "Complained"),
                        ],
                        max_length=20,
                    ),
                ),
                ("at", models.DateTimeField(default=django.utils.timezone.now)),
                ("source", models.CharField(max_length=160)),
                ("external_id", models.CharField(blank=True, max_length=256)),
                (
                    "outcome",
                    models.CharField(
                        blank=True,
                        choices=[
                            ("accepted", "Accepted"),
                            ("retryable", "Retryable"),
                            ("rejected", "Rejected"),
                            ("unknown", "Unknown"),
                        ],
                        max_length=20,
                    ),
                ),
                ("message", models.TextField(blank=True)),
                ("provider_message_id", models.CharField(blank=True, max_length=256)),
                ("result", evidence.fields.ExactJSONField(null=True)),
                ("needs_review", models.BooleanField(default=False)),
                (
                    "step",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="events",
                        to="evidence.step",
                    ),
                ),
            ],
            options={
                "ordering": ["at", "id"],
            },
        ),
        migrations.CreateModel(
            name="Attempt",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("number", models.PositiveIntegerField()),
                ("retry", models.BooleanField()),
                ("started_at", models.DateTimeField()),
                ("deadline", models.DateTimeField()),
                ("ended_at", models.DateTimeField(null=True)),
                (
                    "outcome",
                    models.CharField(
                        blank=True,
                        choices=[
                            ("accepted", "Accepted"),
                            ("retryable", "Retryable"),
                            ("rejected", "Rejected"),
                            ("unknown", "Unknown"),
                        ],
                        db_default="",
                        max_length=20,
                    ),
                ),
                ("code", models.CharField(blank=True, db_default="", max_length=128)),
                ("message", models.TextField(blank=True, db_default="")),
                ("reply", models.TextField(blank=True, db_default="")),
                (
                    "provider_message_id",
                    models.CharField(blank=True, db_default="", max_length=256),
                ),
                ("detail", evidence.fields.ExactJSONField(null=True)),
                (
                    "step",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="evidence",
                        to="evidence.step",
                    ),
                ),
            ],
            options={
                "ordering": ["number"],
            },
        ),
        migrations.AddIndex(
            model_name="step",
            index=models.Index(fields=["run", "position"], name="step_order"),
        ),
        migrations.AddIndex(
            model_name="step",
            index=models.Index(
                condition=models.Q(("status", "unknown")),
                fields=["look_up_at"],
                name="step_look_up",
            ),
        ),
        migrations.AddIndex(
            model_name="step",
            index=models.Index(
                condition=models.Q(("provider_message_id", ""), _negated=True),
                fields=["provider_message_id"],
                name="step_message_id",
            ),
        ),
        migrations.AddIndex(
            model_name="step",
            index=django.contrib.postgres.indexes.GinIndex(
                condition=models.Q(("addresses", []), _negated=True),
                fields=["addresses"],
                name="step_addresses",
            ),
        ),
        migrations.AddIndex(
            model_name="step",
            index=models.Index(
                condition=models.Q(("decided_at__isnull", False)),
                fields=["created_at"],
                name="step_made",
            ),
        ),
        migrations.AddIndex(
            model_name="step",
            index=models.Index(
                condition=models.Q(("closed_at__isnull", False)),
                fields=["closed_at"],
                name="step_closed",
            ),
        ),
        migrations.AddIndex(
            model_name="step",
            index=models.Index(
                condition=models.Q(("undoes__isnull", False)), fields=["undoes"], name="step_undoes"
            ),
        ),
        migrations.AddConstraint(
            model_name="step",
            constraint=models.UniqueConstraint(fields=("idempotency_key",), name="step_key"),
        ),
        migrations.AddConstraint(
            model_name="step",
            constraint=models.UniqueConstraint(
                condition=models.Q(("superseded", False)),
                fields=("run", "step_id"),
                name="step_id_once",
            ),
        ),
        migrations.AddConstraint(
            model_name="step",
            constraint=models.UniqueConstraint(
                condition=models.Q(("status", "running")), fields=("run",), name="step_one_call"
            ),
        ),
        migrations.AddConstraint(
            model_name="step",
            constraint=models.UniqueConstraint(
                condition=models.Q(("superseded", False), ("undoes__isnull", False)),
                fields=("undoes",),
                name="step_undone_once",
            ),
        ),
        migrations.AddConstraint(
            model_name="step",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    (
                        "status__in",
                        ["pending", "running", "retryable", "accepted", "rejected", "unknown"],
                    )
                ),
                name="step_status",
            ),
        ),
        migrations.AddConstraint(
            model_name="step",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(
                        ("doubt", False),
                        ("status__in", ["accepted", "rejected"]),
                        ("closed_at__isnull", False),
                    ),
                    models.Q(("closed_at__isnull", True), ("doubt", True), ("status", "unknown")),
                    models.Q(
                        ("closed_at__isnull", True),
                        ("status__in", ["pending", "running", "retryable"]),
                    ),
                    _connector="OR",
                ),
                name="step_closes_without_doubt",
            ),
        ),
        migrations.AddConstraint(
            model_name="step",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    ("undone_at__isnull", True), ("status", "accepted"), _connector="OR"
                ),
                name="step_undone_was_accepted",
            ),
        ),
        migrations.AddIndex(
            model_name="event",
            index=models.Index(
                condition=models.Q(("needs_review", True)), fields=["id"], name="event_review"
            ),
        ),
        migrations.AddIndex(
            model_name="event",
            index=models.Index(
                condition=models.Q(("step__isnull", True)), fields=["at"], name="event_unmatched"
            ),
        ),
        migrations.AddConstraint(
            model_name="event",
            constraint=models.UniqueConstraint(
                condition=models.Q(("external_id", ""), _negated=True),
                fields=("source", "external_id"),
                name="event_once",
            ),
        ),
        migrations.AddIndex(
            model_name="attempt",
            index=models.Index(
                condition=models.Q(("ended_at__isnull", False)),
                fields=["ended_at"],
                name="attempt_ended",
            ),
        ),
        migrations.AddConstraint(
            model_name="attempt",
            constraint=models.UniqueConstraint(fields=("step", "number"), name="attempt_number"),
        ),
        migrations.AddConstraint(
            model_name="attempt",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(("ended_at__isnull", True), ("outcome", "")),
                    models.Q(
                        ("ended_at__isnull", False),
                        ("outcome__in", ["accepted", "retryable", "rejected", "unknown"]),
                    ),
                    _connector="OR",
                ),
                name="attempt_ends_with_outcome",
            ),
        ),
    ]
