from django.db import migrations

import evidence.fields


class Migration(migrations.Migration):
    dependencies = [
        ("evidence", "0008_failed_and_repeat_events"),
    ]

    operations = [
        migrations.AddField(
            model_name="run",
            name="sensitive_tools",
            field=evidence.fields.ExactJSONField(null=True),
        ),
    ]
