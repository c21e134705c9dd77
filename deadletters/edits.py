"""An operator edits a payload with its secrets masked; the secrets must come through unseen."""

import difflib
import json
from typing import Any

from deadletters.cases import Case, ReportedCase
from deadletters.plans import Options, Plan, editable_step
from deadletters.unmasking import unmask
from evidence.catalog import catalog
from evidence.errors import Invalid
from evidence.masking import mask
from evidence.receipts import Rejected
from evidence.values import dumps, storable_text


def checked(case: Case, options: Options) -> Options:
    """`options` with the edited payload unmasked and validated, or without it if it is no edit."""
    step = editable_step(case)
    if options.payload is None or step is None:
        return options
    payload = unmask(options.payload, original=step.payload)
    if _same(payload, step.payload):
        return options.model_copy(update={"payload": None})
    if isinstance(case, ReportedCase):  # its plan asks the source
        return options.model_copy(update={"payload": payload})
    try:
        payload = catalog().action(case.run.workflow, step.tool, payload)[1]
    except Rejected as error:
        raise Invalid("payload", mask([str(error), step.payload, payload])[0]) from None
    return options.model_copy(update={"payload": None if _same(payload, step.payload) else payload})


def pretty(value: Any) -> str:
    return storable_text(json.dumps(value, indent=2, ensure_ascii=False))


def diff_of(plan: Plan) -> list[str]:
    """The lines that a plan's edit changes, masked, each after a -, a + or a space."""
    step = editable_step(plan.case)
    if plan.options.payload is None or step is None:
        return []
    old, new = (pretty(value).splitlines() for value in mask([step.payload, plan.options.payload]))
    lines = list(difflib.unified_diff(old, new, lineterm="", n=2))[2:]
    return [line for line in lines if not line.startswith("@@")] or ["+ (a masked value)"]


def _same(one: Any, other: Any) -> bool:
    return one == other and dumps(one) == dumps(other)  # to Python, 1 == 1.0 == True
