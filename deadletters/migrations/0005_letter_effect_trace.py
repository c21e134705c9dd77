"""An imported letter keeps which of its completed steps were reads, and which were undone."""

from django.db import migrations

import evidence.fields


class Migration(migrations.Migration):
    dependencies = [("deadletters", "0004_batch_endings")]

    operations = [
        migrations.AddField("letter", "effect_trace", evidence.fields.ExactJSONField(null=True)),
    ]
