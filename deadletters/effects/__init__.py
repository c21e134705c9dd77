"""The one account of an effect. Search, letters, runs, exports and the API all read it here.

It says whom the effect concerns, when it happened, whether it stands, was delivered or was undone,
and on whose word. It is worked out from the evidence on each reading, and never stored.
"""

from deadletters.effects.account import Effect, State, Witness, Word
from deadletters.effects.customers import Had, customer_of, had_by
from deadletters.effects.reading import of_run, of_runs, of_steps, untraced

__all__ = [
    "Effect",
    "Had",
    "State",
    "Witness",
    "Word",
    "customer_of",
    "had_by",
    "of_run",
    "of_runs",
    "of_steps",
    "untraced",
]
