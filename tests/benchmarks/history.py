"""A year's history, written in SQL. Each letter stands for 2.5 runs, and each run has 4 steps.

A few of the 300 causes have most letters. The open letters are all from the last twelve hours. The
newest 10,000 are of cause 1, and three quarters of the others are of cause 25. For each ten letters
a further run waits, and the run `long` has 10,000 steps.
"""

from contextlib import contextmanager

from django.db import connection, transaction
from django.db.models import NOT_PROVIDED

from dashboard.measures import rollups
from dashboard.measures.definitions import MEASURES
from dashboard.models import CauseRollup, CostWatermark, PromptRollup, Rollup
from deadletters.models import AuditEntry, Batch, BatchItem, Cause, Letter, ModelCall
from deadletters.tallies import Tally
from evidence.models import Approval, Attempt, Run, Step

CONFIG = f"""
modules = ["tests.benchmarks.work.shop"]
sources.queue = {{ kind = "webhook", url = "http://127.0.0.1:9/", secret_env = "QUEUE_SECRET" }}
teams.all = {{ workflows = {[f"flow-{number}" for number in range(8)]}, sources = ["queue"] }}
teams.one = {{ workflows = ["flow-1"] }}
teams.new = {{ workflows = ["flow-without-runs"] }}
"""
LARGE = [Run, Step, Attempt, Letter, AuditEntry, ModelCall, Approval]
SMALL = [Cause, Batch, Rollup, PromptRollup, CauseRollup, CostWatermark, Tally]
SOURCE = "CASE WHEN cause % 50 = 7 THEN 'queue' ELSE '' END"
SPENT = {"calls": "1", "input_tokens": "900", "output_tokens": "120", "known_usd": "0.004"}


def sql(statement, *parameters):
    with connection.cursor() as cursor:
        cursor.execute(statement, parameters or None)
        return cursor.fetchall() if cursor.description else None


def insert(model, source, /, **columns):
    """`columns` are SQL over `source`. The others get their defaults."""
    rest = [
        f
        for f in model._meta.fields
        if f.column not in columns
        and not f.primary_key
        and not f.null
        and f.db_default is NOT_PROVIDED
    ]
    names = ", ".join(f'"{name}"' for name in [*columns, *(field.column for field in rest)])
    values = [value.replace("%", "%%") for value in columns.values()] + [
        f"%s::{f.cast_db_type(connection)}" for f in rest
    ]
    defaults = [field.get_db_prep_save(field.get_default(), connection) for field in rest]
    with connection.cursor() as cursor:
        cursor.execute(
            f"INSERT INTO {model._meta.db_table} ({names}) SELECT {', '.join(values)} FROM {source.replace('%', '%%')}",
            defaults,
        )


def generate(letters, still_open):
    """Replaces what is stored."""
    _write(letters, still_open)
    sql("VACUUM ANALYZE")
    sql("CHECKPOINT")


@transaction.atomic
def _write(letters, still_open):
    sql("SET LOCAL session_replication_role = replica; SET LOCAL maintenance_work_mem = '1GB'")
    sql(f"TRUNCATE {', '.join(model._meta.db_table for model in LARGE + SMALL)} CASCADE")
    _plan(letters, still_open)
    with _indexed_afterwards(Run, Letter, AuditEntry):
        _runs()
        _letters()
        _rollups()
    with _indexed_afterwards(Step, Attempt, ModelCall, Approval):
        _steps()
        _model_calls()
        _waiting_runs(letters)
        _long_run()
    _tallies()
    _batch()
    sql("DROP TABLE made")
    for model in (Run, Step, Attempt, Letter, Approval, Cause, Batch):
        table = model._meta.db_table
        sql(f"SELECT setval(pg_get_serial_sequence('{table}', 'id'), max(id)) FROM {table}")


def is_there(letters, still_open):
    counts = Letter.objects.count(), Letter.objects.filter(settled_at=None).count()
    return counts == (letters, still_open)


@contextmanager
def _indexed_afterwards(*models):
    tables = [model._meta.db_table for model in models]
    plain = "tablename = ANY(%s) AND indexname NOT IN (SELECT conname FROM pg_constraint)"
    indexes = sql(f"SELECT indexname, indexdef FROM pg_indexes WHERE {plain}", tables)
    for name, _ in indexes:
        sql(f"DROP INDEX {name}")
    yield
    for _, definition in indexes:
        sql(definition)


def bytes_per_step():
    size = sum(sql("SELECT pg_total_relation_size(%s)", m._meta.db_table)[0][0] for m in LARGE[:3])
    return size / Step.objects.count()


def _plan(letters, still_open):
    """The table `made` has a row for each run that has ended."""
    runs = letters * 5 // 2
    before = runs - still_open * 5 // 2  # the outage
    sql(f"""
        CREATE TEMPORARY TABLE made AS
        SELECT n, n % 5 < 2 AS failed, n % 5 < 2 AND n > {before} AS open,
            now() - interval '12 hours' * least(1, ({runs} - n)::float / {runs - before})
                - interval '365 days' * greatest(0, 1 - n::float / {before}) AS at,
            CASE WHEN n > {runs - 25_000} THEN 1
                WHEN n <= {before} THEN 1 + floor(300 * random() ^ 5)::int
                WHEN random() < 0.75 THEN 25
                ELSE 2 + floor(299 * random() ^ 5)::int END AS cause,
            'c' || floor({runs // 4} * random() ^ 2) || '@example.com' AS customer
        FROM generate_series(1, {runs}) n
    """)


def _runs():
    tenant = "ARRAY['tenant=t' || floor(1000 * random() ^ 4)]"
    insert(
        Run, "made", id="n", run_id="'order-' || n", workflow="'flow-' || cause % 8", subject="customer",
        request_hash="md5(n::text) || md5(customer)", created_at="at", ended_at="at", source=SOURCE,
        task_id=f"CASE WHEN {SOURCE} = '' THEN '' ELSE 'task-' || n END",
        metadata_pairs=f"{tenant} || CASE WHEN failed THEN ARRAY['trace_id=' || md5(n::text)] END",
        status="CASE WHEN open THEN 'dead' WHEN failed AND n % 50 = 0 THEN 'discarded' ELSE 'succeeded' END",
    )  # fmt: skip


def _steps():
    tool = "(ARRAY['draft', 'reserve', 'charge', 'mail'])[k + 1]"
    steps, refused = "made, generate_series(0, 3) k", "open AND k = 3"
    insert(
        Step, steps, id="4 * n + k", run_id="n", position="k", step_id=tool, tool=tool, provider=tool,
        effect="CASE k WHEN 0 THEN 'none' ELSE 'once' END", attempts="1", tries="1",
        payload="json_build_object('to', customer, 'order', n, 'text', repeat('Hello. ', 12))",
        result="json_build_object('id', 'id_' || 4 * n + k)", provider_message_id="'id_' || 4 * n + k",
        fingerprint="md5(n::text) || md5(k::text)", idempotency_key=f"'order-' || n || ':' || {tool}",
        addresses="ARRAY[customer]", created_at="at", first_called_at="at", closed_at="at",
        status=f"CASE WHEN {refused} THEN 'rejected' ELSE 'accepted' END",
    )  # fmt: skip
    insert(
        Attempt, steps, id="4 * n + k", step_id="4 * n + k", number="1", retry="false", started_at="at",
        deadline="at", ended_at="at", code="'http_200'", reply="'HTTP 200'", provider_message_id="'id_' || 4 * n + k",
        outcome=f"CASE WHEN {refused} THEN 'retryable' ELSE 'accepted' END",
    )  # fmt: skip
    insert(
        Approval, "made WHERE n % 20 = 0", id="n", step_id="4 * n + 2", payload_hash="md5(n::text)",
        status="'approved'", asked_at="at", ended_at="at", answered_by="'operator-' || n % 7",
        workflow="'flow-' || cause % 8", source=SOURCE,
    )  # fmt: skip


def _model_calls():
    insert(
        ModelCall, "made", id="4 * n", run_id="n", at="at", workflow="'flow-' || cause % 8",
        provider="'draft'", tool="'draft'", model="'model-' || n % 2", prompt_version="'v' || n % 3",
        outcome="'answered'", first="true", stopped_by="CASE WHEN failed THEN cause END", **SPENT,
    )  # fmt: skip
    insert(CostWatermark, "generate_series(1, 1)", id="1", until="now()", older_runs="0")


def _waiting_runs(letters):
    """A third each wait for an approval, a time and a signal."""
    first = letters * 5 // 2 + 1
    waiting = f"generate_series({first}, {first + letters // 10 - 1}) n"
    later = "now() + interval '1 year'"
    insert(
        Run, waiting, id="n", run_id="'order-' || n", workflow="'flow-' || n % 8",
        request_hash="md5(n::text)", due_at=later,
    )  # fmt: skip
    tool = "(ARRAY['refund', 'nixie.sleep', 'nixie.wait_for'])[n % 3 + 1]"
    payloads = """ARRAY['{"amount": 5}', '{"seconds": 31536000}', '{"name": "reply"}']"""
    insert(
        Step, waiting, id="4 * n", run_id="n", position="0", step_id="'wait'", tool=tool,
        provider="CASE n % 3 WHEN 0 THEN 'refund' ELSE 'nixie' END", waiting="true", wake_at=later,
        effect="CASE n % 3 WHEN 0 THEN 'once' ELSE 'none' END", payload=f"({payloads})[n % 3 + 1]::json",
        fingerprint="md5(n::text)", idempotency_key="'order-' || n || ':wait'",
    )  # fmt: skip
    insert(
        Approval, f"{waiting} WHERE n % 3 = 0", id="n", step_id="4 * n", payload_hash="md5(n::text)",
        deadline=later, workflow="'flow-' || n % 8",
    )  # fmt: skip


def _long_run():
    """Its ids are below those of the others."""
    insert(
        Run, "generate_series(1, 1)", id="0", run_id="'long'", workflow="'flow-1'",
        request_hash="md5('')", status="'succeeded'", ended_at="now()",
    )  # fmt: skip
    steps = "generate_series(0, 9999) k"
    insert(
        Step, steps, id="-1 - k", run_id="0", position="k", step_id="'s' || k", tool="'reserve'",
        provider="'reserve'", effect="'once'", attempts="1", payload="json_build_object('item', k)",
        fingerprint="md5(k::text)", idempotency_key="'long:s' || k", status="'accepted'",
        first_called_at="now()", closed_at="now()",
    )  # fmt: skip
    insert(
        Attempt, steps, id="-1 - k", step_id="-1 - k", number="1", retry="false", started_at="now()",
        deadline="now()", ended_at="now()", outcome="'accepted'",
    )  # fmt: skip


def _letters():
    reason = "CASE WHEN cause = 299 THEN 'crashed' WHEN cause % 3 = 0 THEN 'rejected' ELSE 'exhausted' END"
    insert(
        Cause, "generate_series(1, 300) cause", id="cause", fingerprint="md5(cause::text)", reason=reason,
        workflow="'flow-' || cause % 8", tool="'mail'", provider="'mail'", error_code="'E' || cause",
        source=SOURCE, pattern="'Order ‹n› failed: ' || md5(cause::text)",
    )  # fmt: skip
    insert(
        Letter, "made WHERE failed", id="n", run_id="n", cause_id="cause", step_id="4 * n + 3", reason=reason,
        stage="CASE WHEN n % 9999 = 0 THEN 'llm_call' ELSE 'tool_call' END", error_code="'E' || cause",
        error_message="'Order ' || n || ' failed: ' || md5(cause::text)", effects="2",
        completed_steps="""'["draft", "reserve", "charge"]'""", created_at="at", arrived_at="at",
        settled_at="CASE WHEN NOT open THEN at END",
        status="CASE WHEN open THEN 'pending_review' WHEN n % 50 = 0 THEN 'discarded' ELSE 'replayed' END",
    )  # fmt: skip
    insert(
        AuditEntry, "made WHERE failed AND NOT open", id="row_number() OVER ()", at="at", via="'page'",
        actor="CASE WHEN n % 99999 = 0 THEN 'rare' ELSE 'operator-' || n % 7 END", target="'letter ' || n",
        action="CASE WHEN n % 50 = 0 THEN 'letter.discard' ELSE 'letter.replay' END",
        run_id="'order-' || n", reason="'Mended in ticket ' || n / 1000", hash="md5(n::text) || md5(customer)",
        workflow="'flow-' || cause % 8", source=SOURCE,
    )  # fmt: skip


def _tallies():
    """No trigger has counted the letters."""
    sql(f"""
        INSERT INTO deadletters_tally (cause_id, letters, effects, doubt, workflow, source)
        SELECT cause, count(*), count(*), 0, 'flow-' || cause % 8, {SOURCE}
        FROM made WHERE open GROUP BY cause
    """)


def _batch():
    totals = """'{"letters": 10000, "repeats": 0, "sensitive": [], "held": [], "calls": {}}'"""
    insert(
        Batch,
        "generate_series(1, 1)",
        id="1",
        action="'replay'",
        status="'done'",
        owner="'ana'",
        rate="250",
        totals=totals,
        work="""(SELECT json_agg(w) FROM (SELECT DISTINCT workflow, source FROM deadletters_cause) w)""",
    )
    insert(
        BatchItem, "made WHERE failed LIMIT 10000", batch_id="1", letter_id="n", state="'succeeded'"
    )


def _rollups():
    """Each measure has four cells at every minute, hour and quarter day that is kept."""
    for grain, days in zip(rollups.GRAINS, (3, 365, 365), strict=True):
        start = f"date_bin('{grain} s', now(), '2000-01-01') - back * interval '{grain} s'"
        for name, measure in [*MEASURES.items(), (rollups.SAMPLES, None)]:
            line = {"": "''", "age": "'Under 10 s'", "cause": "(1 + (back + k) % 20)::text"}.get(
                measure.line if measure else "", "'tool-' || k"
            )
            cells = f"generate_series(0, {days * 86400 // grain}) back, generate_series(1, {4 if measure else 1}) k"
            insert(
                Rollup,
                cells,
                measure=f"'{name}'",
                grain=str(grain),
                start=start,
                workflow="'flow-' || k",
                provider="'mail'",
                line=line,
                count="20",
                total="3",
                peak="1",
            )
        _costs(grain, start, f"generate_series(0, {days * 86400 // grain}) back")
    insert(
        CauseRollup, "generate_series(1, 300) cause", grain="0", start="'2000-01-01'", cause="cause",
        workflow="'flow-' || cause % 8", provider="'mail'", letters="1", **SPENT,
    )  # fmt: skip


def _costs(grain, start, stretches):
    cells = f"{stretches}, generate_series(1, 4) k"
    place = {"grain": str(grain), "start": start, "workflow": "'flow-' || k"}
    insert(
        PromptRollup, cells, **place, provider="'draft'", model="'model-' || k % 2",
        prompt_version="'v' || (back + k) % 3", outcome="'answered'", runs="1", **SPENT,
    )  # fmt: skip
    insert(
        CauseRollup, cells, **place, provider="'mail'", cause="1 + (back + k) % 20", letters="1", **SPENT
    )  # fmt: skip
