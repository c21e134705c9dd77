from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("deadletters", "0022_search_by_parts"),
    ]

    operations = [
        migrations.RemoveIndex(
            model_name="letter",
            name="letter_arrived",
        ),
        migrations.AddIndex(
            model_name="letter",
            index=models.Index(
                condition=models.Q(("effects__gt", 0)),
                fields=["status", "cause"],
                name="letter_effects",
            ),
        ),
        migrations.AddIndex(
            model_name="letter",
            index=models.Index(fields=["arrived_at", "cause"], name="letter_came_in"),
        ),
    ]
