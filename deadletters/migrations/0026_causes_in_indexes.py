from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("deadletters", "0025_entries_name_their_work")]

    operations = [
        migrations.RemoveIndex(model_name="letter", name="letter_reason"),
        migrations.RemoveIndex(model_name="letter", name="letter_stage"),
        migrations.AddIndex(
            model_name="letter",
            index=models.Index(fields=["reason", "status", "cause"], name="letter_by_reason"),
        ),
        migrations.AddIndex(
            model_name="letter",
            index=models.Index(fields=["stage", "status", "cause"], name="letter_by_stage"),
        ),
    ]
