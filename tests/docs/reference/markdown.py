"""What the generators share."""


def described(what, description):
    """The description on one line. Nothing gets into the reference without one."""
    assert description, f"{what} has no description. Give it one, and run `make reference`."
    return " ".join(description.split())


def sentence(text):
    return text[0].upper() + text[1:].removesuffix(".") + "."


def code(text):
    return f"`{text}`"


def codes(texts):
    return ", ".join(map(code, texts))


def table(headings, rows):
    lines = [_row(headings), "|---" * len(headings) + "|"]
    lines += map(_row, rows)
    return "\n".join(lines)


def _row(cells):
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"
