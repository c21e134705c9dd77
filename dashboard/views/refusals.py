"""Refusals as a page words them. The API keeps the `field: problem` that programs read."""

from evidence.errors import Invalid, Refusal

_VERBS = ("is", "must", "holds", "seems")  # a problem that starts with one goes on from its field


def in_words(refusal: Refusal) -> str:
    """The refusal as a sentence."""
    if not isinstance(refusal, Invalid):
        return str(refusal)
    problem = refusal.problem.removesuffix(".")
    first_word = problem.partition(" ")[0]
    if first_word in _VERBS:
        return f"The {refusal.field} {problem}."
    if first_word.isalpha() and first_word.islower():  # such as "say why"
        return f"{problem[0].upper()}{problem[1:]}."
    return f"Check the {refusal.field}: {problem}."  # in a library's words, which name no field
