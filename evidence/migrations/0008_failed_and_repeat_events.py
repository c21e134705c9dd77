from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("evidence", "0007_provider_resumed_at"),
    ]

    operations = [
        migrations.AlterField(
            model_name="event",
            name="kind",
            field=models.CharField(
                choices=[
                    ("verdict", "Verdict"),
                    ("late_result", "Late result"),
                    ("lookup", "Look-up"),
                    ("report", "Report"),
                    ("repeat", "Stored reply"),
                    ("sent", "Taken by the provider"),
                    ("delivered", "Delivered"),
                    ("deferred", "Deferred"),
                    ("bounced", "Bounced"),
                    ("failed", "Not sent"),
                    ("complained", "Complained"),
                ],
                max_length=20,
            ),
        ),
    ]
