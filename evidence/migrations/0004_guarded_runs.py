import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models

import evidence.fields


class Migration(migrations.Migration):
    dependencies = [
        ("evidence", "0003_several_calls_in_flight"),
    ]

    operations = [
        migrations.CreateModel(
            name="Divergence",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("tool", models.CharField(max_length=128)),
                ("payload", evidence.fields.ExactJSONField(null=True)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "verdict",
                    models.CharField(
                        blank=True,
                        choices=[("same", "The same call"), ("new", "A new call")],
                        max_length=10,
                    ),
                ),
                ("asked_as", models.CharField(blank=True, max_length=64)),
            ],
            options={
                "ordering": ["id"],
            },
        ),
        migrations.CreateModel(
            name="ServingAgent",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("process", models.UUIDField()),
                ("name", models.CharField(max_length=128)),
                ("workflow", models.CharField(max_length=128)),
                ("seen_at", models.DateTimeField()),
                ("until", models.DateTimeField()),
            ],
        ),
        migrations.AddField(
            model_name="attempt",
            name="ticket",
            field=models.UUIDField(null=True),
        ),
        migrations.AddField(
            model_name="provider",
            name="declared",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddField(
            model_name="run",
            name="guarded",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddField(
            model_name="run",
            name="heard_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="run",
            name="held_until",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="run",
            name="hold",
            field=models.UUIDField(null=True),
        ),
        migrations.AddField(
            model_name="run",
            name="holder",
            field=models.CharField(blank=True, db_default="", default="", max_length=128),
        ),
        migrations.AddField(
            model_name="run",
            name="lapses",
            field=models.PositiveSmallIntegerField(db_default=0, default=0),
        ),
        migrations.AddField(
            model_name="run",
            name="offered_until",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="run",
            name="stopping",
            field=evidence.fields.ExactJSONField(null=True),
        ),
        migrations.AddField(
            model_name="run",
            name="wanted_since",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="step",
            name="call_id",
            field=models.CharField(blank=True, db_default="", default="", max_length=256),
        ),
        migrations.AddField(
            model_name="step",
            name="declared",
            field=evidence.fields.ExactJSONField(null=True),
        ),
        migrations.AddField(
            model_name="step",
            name="look_up_wanted",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddField(
            model_name="step",
            name="refusal",
            field=evidence.fields.ExactJSONField(null=True),
        ),
        migrations.AddField(
            model_name="step",
            name="result_lost",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddField(
            model_name="step",
            name="unmet",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("ended_at__isnull", True), ("hold__isnull", False)),
                fields=["hold"],
                name="run_hold",
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("wanted_since__isnull", False)),
                fields=["workflow", "wanted_since"],
                name="run_wanted",
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("stopping__isnull", False)), fields=["id"], name="run_stopping"
            ),
        ),
        migrations.AddIndex(
            model_name="step",
            index=models.Index(
                condition=models.Q(("unmet", True)), fields=["run", "tool"], name="step_unmet"
            ),
        ),
        migrations.AddConstraint(
            model_name="attempt",
            constraint=models.UniqueConstraint(
                condition=models.Q(("ticket__isnull", False)),
                fields=("ticket",),
                name="attempt_ticket",
            ),
        ),
        migrations.AddField(
            model_name="divergence",
            name="run",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE,
                related_name="divergences",
                to="evidence.run",
            ),
        ),
        migrations.AddField(
            model_name="divergence",
            name="step",
            field=models.ForeignKey(
                null=True,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="+",
                to="evidence.step",
            ),
        ),
        migrations.AddConstraint(
            model_name="servingagent",
            constraint=models.UniqueConstraint(
                fields=("process", "workflow"), name="agent_serves_once"
            ),
        ),
    ]
