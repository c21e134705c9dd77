"""Each account's latest form, by which a repeat of it is known."""

import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models

import evidence.fields


class Migration(migrations.Migration):
    dependencies = [
        ("dashboard", "0004_incidents"),
    ]

    operations = [
        migrations.CreateModel(
            name="SentForm",
            fields=[
                (
                    "user",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                ("fingerprint", models.CharField(max_length=64)),
                ("at", models.DateTimeField()),
                ("location", models.TextField()),
                ("messages", evidence.fields.ExactJSONField(default=list)),
            ],
        ),
    ]
