import django.db.models.deletion
from django.db import migrations, models

import evidence.fields


class Migration(migrations.Migration):
    dependencies = [
        ("deadletters", "0018_model_costs"),
    ]

    operations = [
        migrations.CreateModel(
            name="TaskProgress",
            fields=[
                ("id", models.CharField(max_length=64, primary_key=True, serialize=False)),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("running", "Running"),
                            ("lost", "Lost"),
                            ("retried", "Retried"),
                            ("succeeded", "Succeeded"),
                            ("ignored", "Ignored"),
                            ("failed", "Failed"),
                        ],
                        max_length=20,
                    ),
                ),
                ("holder", models.CharField(max_length=64)),
                ("heard_at", models.DateTimeField()),
                ("heard_by", models.IntegerField(null=True)),
                ("missed_at", models.DateTimeField(null=True)),
                ("retries", models.PositiveIntegerField(default=0)),
                ("revision", models.PositiveIntegerField(default=0)),
                ("message_id", models.CharField(blank=True, max_length=64)),
                ("key", models.CharField(blank=True, max_length=128)),
                ("comes_back", models.BooleanField(default=False)),
                ("trace", evidence.fields.ExactJSONField(default=dict)),
                ("record", evidence.fields.ExactJSONField(null=True)),
                (
                    "letter",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="deadletters.letter",
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(
                        condition=models.Q(("record__isnull", False)),
                        fields=["holder"],
                        name="progress_open",
                    ),
                    models.Index(fields=["heard_at"], name="progress_heard"),
                ],
            },
        ),
    ]
