"""What `nixie hold` does to a database that was restored from a backup."""

from django.db import transaction

from deadletters import audit
from deadletters.batches import transitions as batch_transitions
from deadletters.models import AuditEntry, Rule
from evidence import providers, recovery
from evidence.access import Actor
from evidence.models import Provider


@transaction.atomic
def pause_everything(*, actor: Actor, reason: str) -> int:
    """Let nothing go out by itself. Returns how many runs may have gone on since the backup."""
    actor.require("settle letters")
    for name in recovery.providers_to_pause():
        providers.set_paused(name, True)
    runs = recovery.doubt_the_unfinished()
    batches = batch_transitions.pause_all()
    rules = Rule.objects.filter(enabled=True).update(enabled=False)
    audit.record(
        actor,
        "database.hold",
        target="database",
        reason=reason,
        runs=runs,
        batches_paused=batches,
        rules_off=rules,
    )
    return runs


def still_held() -> list[str]:
    """The providers that nobody has resumed since the last hold."""
    hold = AuditEntry.objects.filter(action="database.hold").order_by("pk").last()
    if hold is None:
        return []
    pauses_since = AuditEntry.objects.filter(action="provider.pause", pk__gt=hold.pk)
    paused_by_a_person = set(pauses_since.values_list("target", flat=True))
    paused = Provider.objects.filter(paused=True, name__in=providers.names()).order_by("name")
    return [row.name for row in paused if f"provider {row.name}" not in paused_by_a_person]
