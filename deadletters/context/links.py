"""The links that `[links]` makes of a run."""

from evidence.config import config
from evidence.context.urls import filled
from evidence.masking import MASK, mask_metadata, mask_text
from evidence.models import Run


def of_run(run: Run) -> dict[str, str]:
    """Addresses by their labels. One that needs a missing or a masked value is left out."""
    templates = config().links
    if not templates:
        return {}
    own = {"run_id": run.name, "workflow": run.workflow, "subject": run.subject}
    values = {name: mask_text(value) for name, value in own.items()} | mask_metadata(run.metadata)
    usable = {name: value for name, value in values.items() if MASK not in value}
    links = {label: filled(template, usable) for label, template in templates.items()}
    return {label: mask_text(url) for label, url in links.items() if url}
