"""What a record says of an effect beyond its name, so that an import gives the same account."""

from datetime import datetime
from typing import Any

from deadletters.effects.account import Effect, Mailing, Witness, Word
from evidence.masking import mask_text


def of(effect: Effect) -> dict[str, Any]:
    """As `outside.records.EffectDetails`. Empty, if its source's report is all there is."""
    word = effect.word
    if word is None or (not effect.tool and word.witness == Witness.SOURCE):
        return {}
    mailing = effect.mailing
    details = {
        "step": effect.name,
        "tool": effect.tool,
        "providerMessageId": effect.provider_message_id,
        "recipients": mailing.recipients,
        "delivered": sorted(mailing.delivered),
        "delayed": sorted(mailing.delayed),
        "notDelivered": mailing.not_delivered,
        "witness": word.witness.value,
        "witnessName": word.name,
        "witnessedAt": word.at and word.at.isoformat(),
    }
    if effect.tool:
        details["addresses"] = [mask_text(address) for address in effect.addresses]
    if not effect.at_is_latest:
        details["at"] = effect.at.isoformat()
    return {name: value for name, value in details.items() if value}


def add(effect: Effect, details: dict[str, Any]) -> None:
    """Give an effect that was known only by its name what a record said of it."""
    effect.tool = details.get("tool", "")
    effect.provider_message_id = details.get("providerMessageId", "")
    effect.addresses = [address.lower() for address in details.get("addresses", [])]
    effect.mailing = Mailing(
        recipients=details.get("recipients", []),
        delivered=set(details.get("delivered", [])),
        delayed=set(details.get("delayed", [])),
        not_delivered=details.get("notDelivered", {}),
    )
    if at := _time(details.get("at")):
        effect.at = at
        effect.at_is_latest = False
    if witness := details.get("witness"):
        name = details.get("witnessName", "")
        effect.word = Word(Witness(witness), name, _time(details.get("witnessedAt")))


def _time(text: str | None) -> datetime | None:
    if text is None:
        return None
    return datetime.fromisoformat(text)
