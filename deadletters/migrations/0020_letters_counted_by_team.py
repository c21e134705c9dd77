"""A team counts its letters from an index alone."""

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("deadletters", "0019_task_progress"),
        ("evidence", "0016_erasure"),
    ]

    operations = [
        migrations.AddIndex(
            model_name="letter",
            index=models.Index(fields=["status", "cause"], name="letter_counted"),
        ),
    ]
