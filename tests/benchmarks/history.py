"""A year's history, written in SQL. Each letter stands for 2.5 runs, and each run has 4 steps.

A few of the 300 causes have most letters. The 12,000 newest letters are open, most of them from one
outage: a desk's backlog does not grow with its history.
"""

from django.db import connection, transaction
from django.db.models import NOT_PROVIDED

from dashboard.measures import rollups
from dashboard.measures.definitions import MEASURES
from dashboard.models import Rollup
from deadletters.models import AuditEntry, Batch, BatchItem, Cause, Letter
from evidence.models import Attempt, Run, Step

OPEN = 12_000
LARGE = [Run, Step, Attempt, Letter, AuditEntry]


def sql(statement, *parameters):
    with connection.cursor() as cursor:
        cursor.execute(statement, parameters or None)
        return cursor.fetchall() if cursor.description else None


def insert(model, source, **columns):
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


def generate(letters):
    tables = [model._meta.db_table for model in LARGE]
    plain = "tablename = ANY(%s) AND indexname NOT IN (SELECT conname FROM pg_constraint)"
    indexes = sql(f"SELECT indexname, indexdef FROM pg_indexes WHERE {plain}", tables)
    with transaction.atomic():
        sql("SET LOCAL session_replication_role = replica; SET LOCAL maintenance_work_mem = '1GB'")
        sql(
            f"TRUNCATE {', '.join(tables)}, deadletters_cause, deadletters_batch, dashboard_rollup CASCADE"
        )
        for name, _ in indexes:
            sql(f"DROP INDEX {name}")
        _runs(letters)
        _letters()
        _rollups()
        for _, definition in indexes:
            sql(definition)
    for table in [*tables[:-1], "deadletters_cause", "deadletters_batch"]:
        sql(f"SELECT setval(pg_get_serial_sequence('{table}', 'id'), max(id)) FROM {table}")
    sql("VACUUM ANALYZE")
    sql("CHECKPOINT")


def bytes_per_step():
    size = sum(sql("SELECT pg_total_relation_size(%s)", m._meta.db_table)[0][0] for m in LARGE[:3])
    return size / Step.objects.count()


def _runs(letters):
    runs = letters * 5 // 2
    sql(f"""
        CREATE TEMPORARY TABLE made ON COMMIT DROP AS
        SELECT n, n % 5 < 2 AS failed, n % 5 < 2 AND n > {runs - OPEN * 5 // 2} AS open,
            now() - interval '365 days' * (1 - n::float / {runs}) AS at,
            CASE WHEN n > {runs - 10_500 * 5 // 2} THEN 1 ELSE 1 + floor(300 * random() ^ 5)::int END AS cause,
            'c' || floor({runs // 4} * random() ^ 2) || '@example.com' AS customer
        FROM generate_series(1, {runs}) n
    """)
    insert(
        Run, "made", id="n", run_id="'order-' || n", workflow="'flow-' || cause % 8", subject="customer",
        request_hash="md5(n::text) || md5(customer)", created_at="at", ended_at="at",
        status="CASE WHEN open THEN 'dead' WHEN failed AND n % 50 = 0 THEN 'discarded' ELSE 'succeeded' END",
    )  # fmt: skip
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


def _letters():
    reason = "CASE WHEN cause = 299 THEN 'crashed' WHEN cause % 3 = 0 THEN 'rejected' ELSE 'exhausted' END"
    insert(
        Cause, "generate_series(1, 300) cause", id="cause", fingerprint="md5(cause::text)", reason=reason,
        workflow="'flow-' || cause % 8", tool="'mail'", provider="'mail'", error_code="'E' || cause",
        pattern="'Order ‹n› failed: ' || md5(cause::text)",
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
    )  # fmt: skip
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
