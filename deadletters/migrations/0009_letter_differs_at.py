from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("deadletters", "0008_bulk_verdicts"),
    ]

    operations = [
        migrations.AddField(
            model_name="letter",
            name="differs_at",
            field=models.CharField(blank=True, db_default="", default="", max_length=100),
        ),
    ]
