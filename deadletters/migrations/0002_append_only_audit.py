from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("deadletters", "0001_initial")]

    operations = [
        migrations.RunSQL(
            """
            CREATE FUNCTION deadletters_append_only() RETURNS trigger LANGUAGE plpgsql AS $$
            BEGIN RAISE EXCEPTION 'The audit log is append-only.'
                USING ERRCODE = 'integrity_constraint_violation';
            END $$;
            CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON deadletters_auditentry
                FOR EACH STATEMENT EXECUTE FUNCTION deadletters_append_only();
            """,
            "DROP FUNCTION deadletters_append_only CASCADE",
        ),
    ]
