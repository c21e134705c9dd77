"""Template filters that put the codes in a report's facts into words."""

from django import template

from deadletters.models import LetterStatus

register = template.Library()

# Reports that an earlier release kept count the audit log's actions.
_ACTIONS = {
    "letter.replay": "replayed",
    "letter.resolve": "gave a verdict on",
    "letter.evidence": "cleared the doubt of",
    "letter.compensate": "compensated",
    "letter.discard": "discarded",
    "letter.restore": "restored",
}
_HEADINGS = {
    "top": "Top causes",
    "new": "New causes",
    "in_doubt": "Open doubt",
    "oldest": "The oldest letters",
}


@register.filter
def report_action(action: str) -> str:
    """What someone did to letters, as it follows their name."""
    return _ACTIONS.get(action) or report_status(action)


@register.filter
def report_heading(section: str) -> str:
    """The heading of a list of causes or letters."""
    return _HEADINGS[section]


@register.filter
def report_status(status: str) -> str:
    """A letter's status, as it follows a number."""
    return LetterStatus(status).label.lower()
