from django.db import migrations, models

import evidence.fields


class Migration(migrations.Migration):
    dependencies = [
        ("dashboard", "0003_report_codes"),
    ]

    operations = [
        migrations.AddField(
            model_name="alert",
            name="began_again_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="alert",
            name="quiet_since",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="delivery",
            name="dismissed",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="delivery",
            name="refused",
            field=evidence.fields.ExactJSONField(null=True),
        ),
        migrations.AddField(
            model_name="rollup",
            name="waits",
            field=evidence.fields.ExactJSONField(null=True),
        ),
        migrations.AddField(
            model_name="schedule",
            name="retimed_at",
            field=models.DateTimeField(null=True),
        ),
    ]
