"""Keeps the rollups small when the names of models or prompts are all different.

Names are given out for each workflow and quarter of a day, so one agent cannot crowd out another.
A name that was given stays, so that counters never fall.
"""

from collections import Counter, defaultdict
from datetime import datetime

from dashboard.measures.definitions import OTHER_LINES
from dashboard.measures.rollups import QUARTER_DAY, floor
from dashboard.models import PromptRollup
from deadletters.models import ModelCall

# Pairs of a model and a prompt version. The second half is kept for those that SEVERAL runs bring
# at once: a prompt that is really in use.
MOST_PROMPTS = 40
SEVERAL = 2
MOST_MODELS = 10  # that keep their name when their prompts are among the others

Pair = tuple[str, str]


def give_out(calls: list[ModelCall]) -> None:
    """Mark the calls whose prompt, or whose model too, is counted among the others."""
    given = _given(calls)
    runs = Counter((call.workflow, call.model, call.prompt_version) for call in calls if call.first)
    for call in calls:
        pairs = given[call.workflow, floor(call.at, QUARTER_DAY)]
        without_prompt = sum(prompt == OTHER_LINES for _, prompt in pairs)
        room = MOST_PROMPTS // 2
        if runs[call.workflow, call.model, call.prompt_version] >= SEVERAL:
            room = MOST_PROMPTS
        if (call.model, call.prompt_version) not in pairs:
            has_room = len(pairs) - without_prompt < room
            call.prompt_kept = has_room and call.prompt_version != OTHER_LINES
        if not call.prompt_kept and (call.model, OTHER_LINES) not in pairs:
            call.model_kept = without_prompt < MOST_MODELS
        pairs.add(in_rollups(call))


def in_rollups(call: ModelCall) -> Pair:
    """The model and the prompt version under which a call is counted."""
    model = call.model if call.model_kept else OTHER_LINES
    prompt_version = call.prompt_version if call.prompt_kept else OTHER_LINES
    return model, prompt_version


def _given(calls: list[ModelCall]) -> dict[tuple[str, datetime], set[Pair]]:
    stored = PromptRollup.objects.filter(
        grain=QUARTER_DAY,
        start__in={floor(call.at, QUARTER_DAY) for call in calls},
        workflow__in={call.workflow for call in calls},
    )
    given = defaultdict(set)
    for workflow, start, model, prompt_version in stored.values_list(
        "workflow", "start", "model", "prompt_version"
    ):
        given[workflow, start].add((model, prompt_version))
    return given
