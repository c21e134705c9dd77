import django.core.validators
import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models

import evidence.fields


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("evidence", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="Cause",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("claimed_by", models.CharField(blank=True, max_length=160)),
                ("claimed_until", models.DateTimeField(null=True)),
                ("fingerprint", models.CharField(max_length=64, unique=True)),
                ("workflow", models.CharField(max_length=128)),
                ("tool", models.CharField(blank=True, max_length=128)),
                ("provider", models.CharField(blank=True, max_length=128)),
                (
                    "reason",
                    models.CharField(
                        choices=[
                            ("exhausted", "Retries used up"),
                            ("rejected", "Refused by the provider"),
                            ("invalid_action", "Invalid action"),
                            ("invalid_output", "Invalid output"),
                            ("circuit_open", "Provider is down"),
                            ("unknown_outcome", "Outcome unknown"),
                            ("crashed", "Worker crashed"),
                            ("expired", "Deadline passed"),
                            ("workflow_error", "Workflow error"),
                            ("workflow_changed", "Workflow changed"),
                            ("abandoned", "Abandoned by its agent"),
                            ("reported", "Reported failure"),
                        ],
                        max_length=32,
                    ),
                ),
                ("error_code", models.CharField(blank=True, max_length=128)),
                ("pattern", models.TextField(blank=True)),
                ("test", models.BooleanField(default=False)),
                ("alerted", models.BooleanField(default=False)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="Rule",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=100, unique=True)),
                ("enabled", models.BooleanField(default=False)),
                ("version", models.PositiveIntegerField(default=1)),
                ("owner_user_id", models.BigIntegerField(null=True)),
                ("workflow", models.CharField(blank=True, max_length=128)),
                ("tool", models.CharField(blank=True, max_length=128)),
                ("provider", models.CharField(blank=True, max_length=128)),
                (
                    "reason",
                    models.CharField(
                        blank=True,
                        choices=[
                            ("exhausted", "Retries used up"),
                            ("rejected", "Refused by the provider"),
                            ("invalid_action", "Invalid action"),
                            ("invalid_output", "Invalid output"),
                            ("circuit_open", "Provider is down"),
                            ("unknown_outcome", "Outcome unknown"),
                            ("crashed", "Worker crashed"),
                            ("expired", "Deadline passed"),
                            ("workflow_error", "Workflow error"),
                            ("workflow_changed", "Workflow changed"),
                            ("abandoned", "Abandoned by its agent"),
                            ("reported", "Reported failure"),
                        ],
                        max_length=32,
                    ),
                ),
                ("error_code", models.CharField(blank=True, max_length=128)),
                ("max_age", models.DurationField(blank=True, null=True)),
                (
                    "condition",
                    models.CharField(
                        choices=[
                            ("recovered", "The provider has recovered"),
                            ("delay", "The delay has passed"),
                            ("expired", "The run has expired"),
                        ],
                        default="recovered",
                        max_length=20,
                    ),
                ),
                ("delay", models.DurationField(blank=True, null=True)),
                (
                    "action",
                    models.CharField(
                        choices=[("replay", "Replay"), ("discard", "Discard")],
                        default="replay",
                        max_length=20,
                    ),
                ),
                (
                    "cap",
                    models.PositiveSmallIntegerField(
                        default=5,
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(20),
                        ],
                    ),
                ),
            ],
            options={
                "ordering": ["pk"],
            },
        ),
        migrations.CreateModel(
            name="AuditEntry",
            fields=[
                ("id", models.BigIntegerField(primary_key=True, serialize=False)),
                ("at", models.DateTimeField(db_index=True)),
                ("actor", models.CharField(max_length=160)),
                ("via", models.CharField(max_length=160)),
                ("action", models.CharField(max_length=40)),
                ("target", models.CharField(max_length=200)),
                ("run_id", models.CharField(blank=True, max_length=128)),
                ("reason", models.TextField(blank=True)),
                ("detail", evidence.fields.ExactJSONField(default=dict)),
                ("hash", models.CharField(max_length=64)),
            ],
            options={
                "verbose_name_plural": "audit entries",
                "indexes": [
                    models.Index(fields=["target"], name="audit_target"),
                    models.Index(fields=["run_id"], name="audit_run"),
                    models.Index(fields=["actor"], name="audit_actor"),
                    models.Index(fields=["via"], name="audit_via"),
                    models.Index(
                        fields=["action"], name="audit_action", opclasses=["varchar_pattern_ops"]
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Batch",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "action",
                    models.CharField(
                        choices=[
                            ("replay", "Replay"),
                            ("compensate", "Compensate"),
                            ("discard", "Discard"),
                        ],
                        max_length=20,
                    ),
                ),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("preview", "Preview"),
                            ("awaiting_approval", "Awaiting approval"),
                            ("running", "Running"),
                            ("paused", "Paused"),
                            ("halted", "Halted"),
                            ("stopped", "Stopped"),
                            ("done", "Done"),
                        ],
                        default="preview",
                        max_length=20,
                    ),
                ),
                ("scope", models.TextField()),
                ("options", evidence.fields.ExactJSONField(default=dict)),
                ("totals", evidence.fields.ExactJSONField(default=dict)),
                ("reason", models.TextField(blank=True)),
                ("rate", models.FloatField()),
                ("owner", models.CharField(max_length=160)),
                ("owner_user_id", models.BigIntegerField(null=True)),
                ("rule_id", models.BigIntegerField(null=True)),
                ("approved_by", models.CharField(blank=True, max_length=160)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("started_at", models.DateTimeField(null=True)),
                ("ended_at", models.DateTimeField(null=True)),
                ("wave", models.PositiveIntegerField(default=1)),
                ("wave_size", models.PositiveIntegerField(default=1)),
                ("next_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("halt_reason", models.TextField(blank=True)),
            ],
            options={
                "verbose_name_plural": "batches",
                "indexes": [models.Index(fields=["status"], name="batch_by_status")],
                "constraints": [
                    models.CheckConstraint(
                        condition=models.Q(
                            (
                                "status__in",
                                [
                                    "preview",
                                    "awaiting_approval",
                                    "running",
                                    "paused",
                                    "halted",
                                    "stopped",
                                    "done",
                                ],
                            )
                        ),
                        name="batch_status",
                    ),
                    models.CheckConstraint(
                        condition=models.Q(("approved_by", models.F("owner")), _negated=True),
                        name="batch_second_person",
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Letter",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("claimed_by", models.CharField(blank=True, max_length=160)),
                ("claimed_until", models.DateTimeField(null=True)),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("pending_review", "To review"),
                            ("compensating", "Compensating"),
                            ("replayed", "Replayed"),
                            ("resolved", "Resolved"),
                            ("compensated", "Compensated"),
                            ("discarded", "Discarded"),
                        ],
                        default="pending_review",
                        max_length=20,
                    ),
                ),
                ("version", models.PositiveIntegerField(default=1)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("arrived_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("settled_at", models.DateTimeField(null=True)),
                (
                    "reason",
                    models.CharField(
                        choices=[
                            ("exhausted", "Retries used up"),
                            ("rejected", "Refused by the provider"),
                            ("invalid_action", "Invalid action"),
                            ("invalid_output", "Invalid output"),
                            ("circuit_open", "Provider is down"),
                            ("unknown_outcome", "Outcome unknown"),
                            ("crashed", "Worker crashed"),
                            ("expired", "Deadline passed"),
                            ("workflow_error", "Workflow error"),
                            ("workflow_changed", "Workflow changed"),
                            ("abandoned", "Abandoned by its agent"),
                            ("reported", "Reported failure"),
                        ],
                        max_length=32,
                    ),
                ),
                (
                    "stage",
                    models.CharField(
                        choices=[
                            ("llm_call", "Model call"),
                            ("tool_call", "Tool call"),
                            ("validation", "Validation"),
                            ("unknown", "Unknown"),
                        ],
                        max_length=20,
                    ),
                ),
                ("error_code", models.CharField(blank=True, max_length=128)),
                ("error_message", models.TextField(blank=True)),
                ("traceback", models.TextField(blank=True)),
                ("retry_count", models.PositiveIntegerField(default=0)),
                ("compensation_error", models.TextField(blank=True)),
                ("payload_problem", models.TextField(blank=True)),
                ("rule_replays", models.PositiveSmallIntegerField(default=0)),
                ("completed_steps", evidence.fields.ExactJSONField(default=list)),
                ("trace_known", models.BooleanField(default=True)),
                ("last_checkpoint", models.CharField(blank=True, max_length=128)),
                ("effects", models.PositiveIntegerField(default=0)),
                ("doubt", models.BooleanField(default=False)),
                (
                    "cause",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="letters",
                        to="deadletters.cause",
                    ),
                ),
                (
                    "previous",
                    models.OneToOneField(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="next",
                        to="deadletters.letter",
                    ),
                ),
                (
                    "run",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="letters",
                        to="evidence.run",
                    ),
                ),
                (
                    "step",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="evidence.step",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="BatchItem",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("plan_hash", models.CharField(max_length=64)),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("waiting", "Waiting"),
                            ("started", "In progress"),
                            ("succeeded", "Succeeded"),
                            ("handed_back", "Handed back"),
                            ("failed", "Failed again"),
                            ("doubt", "In doubt"),
                            ("held", "Held back"),
                            ("skipped", "Skipped"),
                            ("stopped", "Not started"),
                        ],
                        max_length=20,
                    ),
                ),
                ("wave", models.PositiveIntegerField(default=0)),
                ("note", models.TextField(blank=True)),
                (
                    "batch",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="items",
                        to="deadletters.batch",
                    ),
                ),
                (
                    "letter",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="batch_items",
                        to="deadletters.letter",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Note",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("author", models.CharField(max_length=160)),
                ("text", models.TextField()),
                ("at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "cause",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="notes",
                        to="deadletters.cause",
                    ),
                ),
                (
                    "letter",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="notes",
                        to="deadletters.letter",
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
            },
        ),
        migrations.AddIndex(
            model_name="letter",
            index=models.Index(fields=["status", "id"], name="letter_tabs"),
        ),
        migrations.AddIndex(
            model_name="letter",
            index=models.Index(fields=["cause", "status", "id"], name="letter_by_cause"),
        ),
        migrations.AddIndex(
            model_name="letter",
            index=models.Index(fields=["cause", "created_at"], name="letter_seen"),
        ),
        migrations.AddIndex(
            model_name="letter",
            index=models.Index(fields=["reason", "status"], name="letter_reason"),
        ),
        migrations.AddIndex(
            model_name="letter",
            index=models.Index(fields=["stage", "status"], name="letter_stage"),
        ),
        migrations.AddIndex(
            model_name="letter",
            index=models.Index(
                condition=models.Q(("doubt", True)), fields=["status"], name="letter_doubt"
            ),
        ),
        migrations.AddIndex(
            model_name="letter",
            index=models.Index(
                condition=models.Q(("effects", 0)), fields=["status"], name="letter_no_effects"
            ),
        ),
        migrations.AddIndex(
            model_name="letter",
            index=models.Index(fields=["created_at"], name="letter_created"),
        ),
        migrations.AddIndex(
            model_name="letter",
            index=models.Index(
                condition=models.Q(("status__in", ("pending_review", "compensating"))),
                fields=["created_at"],
                name="letter_waiting",
            ),
        ),
        migrations.AddIndex(
            model_name="letter",
            index=models.Index(fields=["arrived_at"], name="letter_arrived"),
        ),
        migrations.AddIndex(
            model_name="letter",
            index=models.Index(fields=["settled_at"], name="letter_settled"),
        ),
        migrations.AddConstraint(
            model_name="letter",
            constraint=models.UniqueConstraint(
                condition=models.Q(("status__in", ("pending_review", "compensating"))),
                fields=("run",),
                name="letter_one_open",
            ),
        ),
        migrations.AddConstraint(
            model_name="letter",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    (
                        "status__in",
                        [
                            "pending_review",
                            "compensating",
                            "replayed",
                            "resolved",
                            "compensated",
                            "discarded",
                        ],
                    )
                ),
                name="letter_status",
            ),
        ),
        migrations.AddConstraint(
            model_name="letter",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(
                        ("settled_at__isnull", True),
                        ("status__in", ("pending_review", "compensating")),
                    ),
                    models.Q(
                        models.Q(("status__in", ("pending_review", "compensating")), _negated=True),
                        ("settled_at__isnull", False),
                    ),
                    _connector="OR",
                ),
                name="letter_is_open_or_settled",
            ),
        ),
        migrations.AddIndex(
            model_name="batchitem",
            index=models.Index(fields=["batch", "state", "id"], name="item_progress"),
        ),
        migrations.AddIndex(
            model_name="batchitem",
            index=models.Index(fields=["batch", "wave"], name="item_wave"),
        ),
        migrations.AddIndex(
            model_name="batchitem",
            index=models.Index(
                condition=models.Q(("state", "started")), fields=["batch"], name="item_in_progress"
            ),
        ),
        migrations.AddConstraint(
            model_name="batchitem",
            constraint=models.UniqueConstraint(fields=("batch", "letter"), name="item_once"),
        ),
        migrations.AddConstraint(
            model_name="note",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    ("letter__isnull", True), ("cause__isnull", True), _connector="XOR"
                ),
                name="note_has_one_subject",
            ),
        ),
    ]
