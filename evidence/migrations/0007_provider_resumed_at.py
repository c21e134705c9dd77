"""A provider notes when it was resumed with its breaker open."""

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("evidence", "0006_wakes"),
    ]

    operations = [
        migrations.AddField(
            model_name="provider",
            name="resumed_at",
            field=models.DateTimeField(null=True),
        ),
    ]
