"""How far the calls without a price have been gone through, and for which prices."""

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("dashboard", "0010_model_costs"),
    ]

    operations = [
        migrations.AddField(
            model_name="costwatermark",
            name="older_calls",
            field=models.BigIntegerField(db_default=0, default=0),
        ),
        migrations.AddField(
            model_name="costwatermark",
            name="prices",
            field=models.CharField(db_default="", default="", max_length=64),
        ),
    ]
