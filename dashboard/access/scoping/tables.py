"""Which rows of each table are within a reach, as a condition in SQL.

A new model of Nixie's needs a line in ROWS or SHARED. Until it has one, no team can query it.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache

from django.core.exceptions import ImproperlyConfigured
from psycopg import sql

from evidence.lanes import WORKFLOW_PREFIX
from evidence.teams import Reach

Rows = Callable[[str, Reach], str]  # given the name of a row in the statement

APPS = ("evidence_", "deadletters_", "dashboard_")
# These hold no team's work. The admin narrows accounts and tokens, which signing in must read.
SHARED = {
    "dashboard_costwatermark",
    "dashboard_sentform",
    "dashboard_token",
    "dashboard_user",
    "dashboard_watermark",
    "deadletters_taskprogress",  # reached only by an id that is made from the source
    "evidence_heartbeat",
    "evidence_removedrun",
}


def is_scoped(table: str) -> bool:
    """False if all of the table's rows are within any reach."""
    if table in ROWS:
        return True
    if table in SHARED or not table.startswith(APPS):
        return False
    raise ImproperlyConfigured(f"{__name__} does not say whose the rows of {table} are.")


@lru_cache(maxsize=4096)
def condition(table: str, row: str, reach: Reach, *, few: bool) -> str:
    """That the row is within reach: by a look-up if there are `few` rows, and else by a join."""
    if few:
        return ROWS[table](row, reach)
    return _for_many(table, row, reach)


def own_names(table: str, column: str, reach: Reach) -> frozenset[str]:
    """The values of this column that are enough to put a row within reach."""
    if column == "workflow" and ROWS[table] in (_work, _rollup, _workflow):
        return reach.workflows
    if column == "source" and ROWS[table] in (_work, _rollup):
        return reach.sources
    return frozenset()


def _array(names: Iterable[str]) -> str:
    return sql.quote(sorted(names))


def _workflow(row: str, reach: Reach) -> str:
    return f"{row}.workflow = ANY({_array(reach.workflows)})"


def _source(row: str, reach: Reach) -> str:
    return f"{row}.source = ANY({_array(reach.sources)})"


def _work(row: str, reach: Reach) -> str:
    if not reach.sources:
        return _workflow(row, reach)
    return f"({_workflow(row, reach)} OR {row}.source = ANY({_array(reach.sources)}))"


def _owned(row: str, reach: Reach) -> str:
    return f"({row}.teams <> '{{}}' AND {row}.teams <@ {_array(reach.teams)})"


def _in_its_charge(row: str, reach: Reach) -> str:
    """As `_owned`, for what acts from now on: a team that has left nixie.toml does not count."""
    own, others = _array(reach.teams), _array(reach.other_teams)
    return f"({row}.teams && {own} AND NOT {row}.teams && {others})"


def _addressed(row: str, reach: Reach) -> str:
    return f"{row}.team = ANY({_array(reach.teams)})"


def _looked_up(table: str, match: str, reach: Reach) -> str:
    """Whether the one row of `table` that fits `match`, which calls it `{its}`, is within reach."""
    its = f"its_{table}"
    fits = match.replace("{its}", its)
    return f"(SELECT {ROWS[table](its, reach)} FROM {table} {its} WHERE {fits})"


@dataclass(frozen=True)
class WithIts:
    """Rows that are within reach if the one that `column` refers to is."""

    column: str
    table: str

    def __call__(self, row: str, reach: Reach) -> str:
        return _looked_up(self.table, f"{{its}}.id = {row}.{self.column}", reach)


def _for_many(table: str, row: str, reach: Reach) -> str:
    """A join takes longer to plan than a look-up, but it can start from a small team's own rows."""
    rows = ROWS[table]
    if not isinstance(rows, WithIts):
        return rows(row, reach)
    its = f"its_{rows.table}"
    fits = f"{its}.id = {row}.{rows.column} AND {_for_many(rows.table, its, reach)}"
    return f"EXISTS (SELECT FROM {rows.table} {its} WHERE {fits})"


def _either(*kinds: Rows) -> Rows:
    return lambda row, reach: "(" + " OR ".join(rows(row, reach) for rows in kinds) + ")"


def _event(row: str, reach: Reach) -> str:
    """One that came before its step's receipt is known by the provider's id alone."""
    early = (
        f"{row}.step_id IS NULL AND its_step.provider = {row}.source "
        f"AND its_step.provider_message_id = {row}.provider_message_id "
        "AND its_step.provider_message_id <> ''"
    )
    its_run = _looked_up("evidence_run", "{its}.id = its_step.run_id", reach)
    fits = f"its_step.id = {row}.step_id OR {early}"
    return f"(SELECT bool_or({its_run}) FROM evidence_step its_step WHERE {fits})"


def _provider(row: str, reach: Reach) -> str:
    """A provider's state is shared. A workflow's pause is kept in the same table."""
    own_pauses = _array(WORKFLOW_PREFIX + name for name in reach.workflows)
    return f"(NOT starts_with({row}.name, '{WORKFLOW_PREFIX}') OR {row}.name = ANY({own_pauses}))"


def _batch(row: str, reach: Reach) -> str:
    """Its totals and its controls are of all its letters, so all must be within reach."""
    work = f"json_to_recordset({row}.work) AS its_work(workflow varchar, source varchar)"
    return f"(SELECT bool_and({_work('its_work', reach)}) FROM {work})"


def _rollup(row: str, reach: Reach) -> str:
    """The samples only say when the scheduler looked."""
    return f"({row}.measure = 'samples' OR {_work(row, reach)})"


def _audit_entry(row: str, reach: Reach) -> str:
    """By what it has noted of its run, or else by the thing that it names, or else by its teams."""
    its_run = _looked_up("evidence_run", f"{{its}}.run_id = {row}.run_id", reach)
    its_id = f"{{its}}.id = split_part({row}.target, ' ', 2)::bigint"
    own_workflows = _array(f"workflow {name}" for name in reach.workflows)
    by_noun = {
        "batch": _looked_up("deadletters_batch", its_id, reach),
        "cause": _looked_up("deadletters_cause", its_id, reach),
        "rule": _in_its_charge(row, reach),
        "schedule": _in_its_charge(row, reach),
        "workflow": f"{row}.target = ANY({own_workflows})",
    }
    cases = [
        f"WHEN {row}.workflow <> '' OR {row}.source <> '' THEN {_work(row, reach)}",
        f"WHEN {row}.run_id <> '' THEN {its_run}",  # as for an entry from before there were teams
    ]
    for noun, rows in by_noun.items():
        cases.append(f"WHEN starts_with({row}.target, '{noun} ') THEN {rows}")
    return f"coalesce(CASE {' '.join(cases)} END, {_owned(row, reach)})"


ROWS: dict[str, Rows] = {
    "evidence_run": _work,
    "evidence_step": WithIts("run_id", "evidence_run"),
    "evidence_attempt": WithIts("step_id", "evidence_step"),
    "evidence_approval": _work,
    "evidence_event": _event,
    "evidence_signal": WithIts("run_id", "evidence_run"),
    "evidence_divergence": WithIts("run_id", "evidence_run"),
    "evidence_servingagent": _workflow,
    "evidence_provider": _provider,
    "deadletters_cause": _work,
    "deadletters_tally": _work,
    # A cause has the workflow and the source of its letters' runs, and there are far fewer.
    "deadletters_letter": WithIts("cause_id", "deadletters_cause"),
    "deadletters_note": _either(
        WithIts("letter_id", "deadletters_letter"), WithIts("cause_id", "deadletters_cause")
    ),
    "deadletters_queuemessage": WithIts("run_id", "evidence_run"),
    "deadletters_drain": _source,
    "deadletters_batch": _batch,
    "deadletters_batchitem": WithIts("batch_id", "deadletters_batch"),
    "deadletters_rule": _in_its_charge,
    "deadletters_auditentry": _audit_entry,
    "dashboard_rollup": _rollup,
    # A task of a source ran elsewhere, so none of its model calls is known.
    "deadletters_modelcall": _workflow,
    "dashboard_promptrollup": _workflow,
    "dashboard_causerollup": _workflow,
    "dashboard_schedule": _in_its_charge,
    "dashboard_report": _owned,
    "dashboard_alert": _addressed,
    "dashboard_delivery": _either(_addressed, WithIts("report_id", "dashboard_report")),
}
