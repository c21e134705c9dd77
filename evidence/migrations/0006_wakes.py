from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("evidence", "0005_worker_duties"),
    ]

    operations = [
        migrations.AddField(
            model_name="run",
            name="wake_pause",
            field=models.DurationField(null=True),
        ),
        migrations.AddField(
            model_name="run",
            name="woken_at",
            field=models.DateTimeField(null=True),
        ),
    ]
