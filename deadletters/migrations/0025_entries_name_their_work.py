from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("deadletters", "0024_tallies_of_teams")]

    operations = [
        migrations.AddField(
            model_name="auditentry",
            name="workflow",
            field=models.CharField(blank=True, db_default="", default="", max_length=128),
        ),
        migrations.AddField(
            model_name="auditentry",
            name="source",
            field=models.CharField(blank=True, db_default="", default="", max_length=128),
        ),
    ]
