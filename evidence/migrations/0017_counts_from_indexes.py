from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("evidence", "0016_erasure"),
    ]

    operations = [
        migrations.RemoveIndex(
            model_name="run",
            name="run_tabs",
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                fields=["status", "id"], include=("workflow", "source"), name="run_counted"
            ),
        ),
    ]
