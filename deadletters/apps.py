"""Django's entry for this app."""

from django.apps import AppConfig


class DeadLettersConfig(AppConfig):
    """Tells `evidence` who writes its letters."""

    name = "deadletters"
    verbose_name = "Dead letters"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        """The imports need models, which Django has loaded by now."""
        from deadletters import letter_writer
        from evidence import letters

        letters.register(letter_writer)
