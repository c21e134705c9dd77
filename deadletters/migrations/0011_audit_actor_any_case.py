"""The audit log is filtered by an actor in any letter case."""

import django.db.models.functions.text
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("deadletters", "0010_approvals_and_waits"),
    ]

    operations = [
        migrations.RemoveIndex(
            model_name="auditentry",
            name="audit_actor",
        ),
        migrations.AddIndex(
            model_name="auditentry",
            index=models.Index(django.db.models.functions.text.Upper("actor"), name="audit_actor"),
        ),
    ]
