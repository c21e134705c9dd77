"""Accounts may belong to someone at an OpenID Connect provider."""

import django.contrib.postgres.fields
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("dashboard", "0008_work_of_teams"),
    ]

    operations = [
        migrations.AddField(
            model_name="user",
            name="sso_groups",
            field=django.contrib.postgres.fields.ArrayField(
                base_field=models.TextField(),
                blank=True,
                db_default=[],
                default=list,
                size=None,
                verbose_name="mapped groups",
            ),
        ),
        migrations.AddField(
            model_name="user",
            name="sso_issuer",
            field=models.CharField(
                blank=True, db_default="", default="", max_length=255, verbose_name="issuer"
            ),
        ),
        migrations.AddField(
            model_name="user",
            name="sso_seen_at",
            field=models.DateTimeField(blank=True, null=True, verbose_name="groups as of"),
        ),
        migrations.AddField(
            model_name="user",
            name="sso_subject",
            field=models.CharField(
                blank=True, db_default="", default="", max_length=255, verbose_name="subject"
            ),
        ),
        migrations.AddConstraint(
            model_name="user",
            constraint=models.UniqueConstraint(
                condition=models.Q(("sso_issuer", ""), _negated=True),
                fields=("sso_issuer", "sso_subject"),
                name="user_identity",
            ),
        ),
    ]
