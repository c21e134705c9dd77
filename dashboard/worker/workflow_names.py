"""Catches a slip in `worker --workflows`, which would leave that workflow without a worker.

A run that brings its own steps may name any workflow, so a name that is unknown may just be new.
"""

import logging
from difflib import get_close_matches

from evidence.catalog import catalog
from evidence.errors import ConfigError
from evidence.models import Run

logger = logging.getLogger(__name__)

ALIKE = 0.8  # as difflib measures it: one wrong letter in five


def check(names: list[str] | None) -> None:
    """Refuse an unknown name that is much like a known one, and warn of any other."""
    declared = {*catalog().workflows, *catalog().settings.workflows}
    unknown = [name for name in names or [] if name not in declared and not _has_a_run(name)]
    if not unknown:
        return
    of_runs = Run.objects.order_by().values_list("workflow", flat=True).distinct()
    known = {name.lower(): name for name in [*of_runs, *declared]}
    slips = []
    for name in unknown:
        problem = f"The worker's workflows: no code, setting or run has one named {name!r}"
        advice = f'If it is new, add the line [workflows."{name}"] to nixie.toml'
        if alike := get_close_matches(name.lower(), known, n=1, cutoff=ALIKE):
            slips.append(f"{problem}. Did you mean {known[alike[0]]!r}? {advice}")
        else:
            logger.warning("%s. %s", problem, advice)
    if slips:
        raise ConfigError(*slips)


def _has_a_run(workflow: str) -> bool:
    return Run.objects.filter(workflow=workflow).exists()
