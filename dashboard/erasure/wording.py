"""What the command and the page say of an erasure."""

from dashboard.erasure.finding import Findings, OpenWork

OUT_OF_REACH = [
    "Backups, retention's archive, and files that were exported or imported.",
    "Mail, alerts and reports that were sent, and whatever providers and other queues keep.",
    "Reasons and run ids in audit entries from before Nixie could erase.",
    "Logs, clients' spools, and PostgreSQL's own files until it overwrites them.",
    "Other names for the same person, outside their own runs, and anything that arrives later.",
]
COUNTS = {
    "their_runs": "Their runs, which lose all their content",
    "other_runs": "Other runs that name them",
    "other_records": "Audit entries, notes, alerts and other records",
}


def refusal(found: Findings) -> str:
    """Why nothing was erased, with a line for each open run."""
    return "\n".join(["Nothing was erased.", *open_work(found)])


def open_work(found: Findings) -> list[str]:
    """A heading, and a line for each of the first open runs."""
    lines = [f"Open work has to end first. Runs: {found.open_count:,}."]
    lines += [f"  {work.run.name}: {why_open(work)}." for work in found.open_work]
    if more := found.open_count - len(found.open_work):
        lines.append(f"  And {more:,} more.")
    if found.open_tasks:
        lines.append(f"  Celery tasks that name them and are under way: {found.open_tasks:,}.")
    return lines


def why_open(work: OpenWork) -> str:
    """What keeps a run from being erased."""
    if work.is_theirs:
        return work.why
    return f"it names them, and {work.why}"


def left(found: Findings) -> list[str]:
    """What this erasure leaves of the person, as far as Nixie can see. No line names them."""
    lines = []
    if not found.person.is_distinct:
        lines.append(
            "The subject is too short to mean one person wherever it stands, so other people's "
            "runs, notes and reasons are not searched for it."
        )
    if found.old_entries:
        lines.append(
            "Audit entries from before Nixie could erase, which name them or give a reason about "
            f"their runs, and cannot be changed: {found.old_entries:,}."
        )
    if found.in_longer_words:
        lines.append(
            "Records that have the text only inside a longer address or word, and keep it: "
            f"{found.in_longer_words:,}."
        )
    if found.in_settings:
        places = ", ".join(f"{name} ({count:,})" for name, count in found.in_settings.items())
        lines.append(
            f"It stays as the name or setting of an account, workflow or the like: {places}."
        )
    return lines
