"""Holds Nixie's records against the providers' ledger."""

import re
from collections import Counter

from deadletters import audit
from deadletters.models import OPEN, Letter
from evidence.models import Event, EventKind, Run, Step
from tests.faults.orders import STEPS

UNDO = {"reserve": "release", "charge": "refund"}
ENGINE_FAILED = re.compile("The engine failed|The draining loop failed")


def violations(acknowledged, ledger):
    """For each promise, whatever breaks it."""
    effects = Counter((tool, run_id) for tool, run_id, _ in ledger)
    keys = {key for _, _, key in ledger}
    runs = dict(Run.objects.values_list("run_id", "status"))
    letters = Counter(Letter.objects.filter(status__in=OPEN).values_list("run__run_id", flat=True))
    calls = Step.objects.exclude(effect="none")
    steps = dict(calls.values_list("idempotency_key", "status"))

    def accounted_for(run_id):
        did = {tool for tool in [*STEPS, *UNDO.values()] if effects[tool, run_id]}
        return letters[run_id] == (runs.get(run_id) == "dead") and {
            "succeeded": did == set(STEPS),
            "compensated": all((tool in did) == (undo in did) for tool, undo in UNDO.items()),
            "discarded": True,
            "dead": True,
        }.get(runs.get(run_id))

    return {
        "repeated effects": [effect for effect, copies in effects.items() if copies > 1],
        "acknowledged runs unaccounted for": [r for r in acknowledged if not accounted_for(r)],
        "steps that the ledger contradicts": [
            key
            for key in keys | steps.keys()
            if steps.get(key) != "unknown" and (steps.get(key) == "accepted") != (key in keys)
        ],
        "faults in the audit log": list(filter(None, [audit.verify().problem])),
    }


def doubts():
    """By tool: steps that were ever in doubt, and a person's verdicts that they did or did not."""
    doubted = Step.objects.filter(evidence__outcome="unknown").distinct()
    tools = Counter(tool for _, tool in doubted.values_list("pk", "tool"))
    verdicts = Event.objects.filter(kind=EventKind.VERDICT).values_list("step__tool", "outcome")
    said = Counter(verdicts)
    return {t: (tools[t], said[t, "accepted"], said[t, "rejected"]) for t in sorted(tools)}


def engine_failures(log):
    """A run recovers from a bug in the engine as from a crash, so only the log shows one."""
    return [log[match.start() :][:3000] for match in ENGINE_FAILED.finditer(log)]
