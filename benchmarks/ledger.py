"""Time the monitoring page and the ledger's public views on a year of synthetic runs: `python -m benchmarks.ledger`."""

import argparse
import io
import json
import re
import statistics
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from os import environ
from pathlib import Path
from types import SimpleNamespace

from benchmarks.completeness import require
from sandbox import folders
from sandbox.postgres import Database, Postgres

# A run a day and tenant, in the order in which a real ledger grows. One in a hundred fails, and one in ten has rejects.
_FILL = """
    INSERT INTO etl_feed.stream (feed, tenant, last_sequence)
    SELECT 'expenses', 'tenant_' || n, %(runs)s FROM generate_series(1, %(tenants)s) n;

    INSERT INTO etl_feed.run (
        stream_id, purpose, source_url, dag_id, dag_run_id, single_process, host, hang_after, started_at, heard_at,
        finished_at, status, step, message, affected_rows, window_kind, window_start, window_end, moves_watermark,
        log_path, etl_started_at, etl_ended_at, scan_passed, export, delivered_at)
    SELECT s.id, 'feed', 'postgresql://db.example:5432/expenses', 'expenses', 'scheduled__' || day, false, 'worker',
           '30 min', began, ended, ended, CASE WHEN ok THEN 'OK' ELSE 'ERROR' END,
           CASE WHEN ok THEN 'report' ELSE 'deliver' END,
           CASE WHEN ok THEN 'Delivered etl___20260101T020000123456Z.zip.' ELSE 'The server does not answer.' END,
           1000 * %(tables)s, 'incremental', began - interval '1 day', began, true, '/var/lib/etl-feed/etl.log',
           began, ended, true,
           jsonb_build_object('file', NULL, 'host', 'worker', 'window_end', began, 'next_start', began, 'tables',
               (SELECT jsonb_agg(jsonb_build_object('name', 'table_' || t, 'rows', 1000, 'deleted', 0, 'rejected', 0))
                FROM generate_series(1, %(tables)s) t)),
           CASE WHEN ok THEN ended END
    FROM generate_series(1, %(runs)s) day, etl_feed.stream s,
         LATERAL (SELECT now() - interval '5 min' - (%(runs)s - day) * interval '1 day' AS began) b,
         LATERAL (SELECT began + (20 + (s.id * day) %% 41) * interval '1 s' AS ended,
                         (s.id + day) %% 100 > 0 AS ok) e
    ORDER BY day, s.id;

    INSERT INTO etl_feed.audit (id, run_id, parent_id, level, name, status, started_at, finished_at, source_type,
                                rows_read, rows_written, rows_succeeded, rows_failed, write_rows_per_second)
    OVERRIDING SYSTEM VALUE
    SELECT first + n, r.id, CASE WHEN n > 0 THEN first END,
           CASE WHEN n = 0 THEN 'run' WHEN n <= 8 THEN 'step' ELSE 'table' END,
           coalesce((ARRAY['feed', 'preflight', 'window', 'generate', 'wait_done', 'scan_log', 'zip', 'deliver',
                           'report'])[n + 1], 'table_' || n - 8),
           CASE WHEN r.status = 'ERROR' AND n IN (0, 7) THEN 'FAILED' ELSE 'FINISHED' END,
           r.started_at, r.finished_at, 'task', 1000, 1000, 1000, 0, 50000
    FROM etl_feed.run r, generate_series(0, 8 + %(tables)s) n, LATERAL (SELECT r.id * (9 + %(tables)s) AS first) f
    ORDER BY 1;

    INSERT INTO etl_feed.watermark (stream_id, active, start_at, state)
    SELECT stream_id, id = max(id) OVER (PARTITION BY stream_id), window_end, '{}'
    FROM etl_feed.run WHERE status = 'OK' ORDER BY id;

    INSERT INTO etl_feed.reject (run_id, stream_id, target, key, column_name, error_code, message, refused, open)
    SELECT id, stream_id, 'table_1', ARRAY[n]::text, 'amount', 'range', 'is too large', true,
           started_at > now() - interval '1 day'
    FROM etl_feed.run, generate_series(1, 10) n WHERE id %% 10 = 0;
"""
_TENANT = "feed = 'expenses' AND tenant = 'tenant_1'"
QUERIES = (
    f"SELECT * FROM etl_job_status WHERE {_TENANT}",
    "SELECT DISTINCT ON (feed, tenant) * FROM etl_job_status ORDER BY feed, tenant, started_at DESC",
    "SELECT status, count(*) FROM etl_job_status GROUP BY status",
    "SELECT * FROM alex_xmdbtool_etl WHERE script_type = 'INCREMENTAL' AND isactive = 1",
    f"SELECT * FROM alex_xmdbtool_etl WHERE {_TENANT} AND script_type = 'DONE' ORDER BY startdate DESC LIMIT 1",
    "SELECT * FROM etl_audit WHERE run_id = 1",
    "SELECT * FROM etl_audit WHERE parent_etl_audit_key = (SELECT min(etl_audit_key) FROM etl_audit WHERE run_id = 1)",
    f"SELECT * FROM etl_audit WHERE {_TENANT}",
    "SELECT * FROM etl_audit WHERE etl_audit_start_time > now() - interval '1 day'",
    "SELECT * FROM etl_audit WHERE status = 'FAILED'",
    "SELECT process_name, sum(rows_written) FROM etl_audit GROUP BY process_name",
    "SELECT * FROM etl_reject WHERE is_open",
    f"SELECT * FROM etl_reject WHERE {_TENANT}",
)


def fill(ledger: Database, *, tenants: int, runs: int, tables: int) -> None:
    from etl_feed.engine.ledger.schema import connect_ledger, migrate

    with connect_ledger("the ledger", ledger.params) as session:
        migrate(session)
    ledger.execute(_FILL, {"tenants": tenants, "runs": runs, "tables": tables})
    ledger.execute("VACUUM ANALYZE")


def write_feed(ledger: Database, tenants: int) -> Path:
    """Its tenants come from a query, which the ledger has heard of."""
    from etl_feed.engine.commands.listing import list_tenants
    from etl_feed.engine.feed import load_feed
    from etl_feed.engine.ledger.schema import connect_ledger
    from etl_feed.engine.model.cancellation import Cancellation
    from etl_feed.hooks import AirflowConnections

    path = folders.scratch("feed") / "expenses.yaml"
    columns = "'tenant_' || n AS id, n AS value, 'sftp_' || n AS sftp_conn_id, n || '@example.com' AS email"
    feed = {
        **dict.fromkeys(["source_conn_id", "ledger_conn_id"], "ledger"),
        "name": "expenses",
        "schedule": "@daily",
        "incremental": True,
        "tenant_column": "tenant_id",
        "export_location": str(path.parent),
        "remote_dir": "inbox",
        "tables": [{"name": "report"}],
        "tenants_from": {"query": f"SELECT {columns} FROM generate_series(1, {tenants}) n"},
    }
    path.write_text(json.dumps(feed))
    with connect_ledger("the ledger", ledger.params) as session:
        list_tenants(session, load_feed(path), AirflowConnections(), Cancellation())
    return path


def overview(tenants: int) -> Callable[[], object]:
    """What a request does once Airflow has said who may see what: connect, read, and render."""
    from etl_feed.engine.commands.status import STAND_INS, Expected
    from etl_feed.page.app import TENANTS_A_PAGE
    from etl_feed.page.listed import with_listed_tenants
    from etl_feed.page.overview import survey
    from etl_feed.page.rendering import render
    from etl_feed.page.tenants import Watched

    def show() -> str:
        stand_in = Watched("ledger", Expected(feed="expenses", tenant=STAND_INS["listed"]), "expenses")
        found = survey(with_listed_tenants([stand_in]))
        require("Tenants on the page", len(found.conditions), tenants)
        filters = dict.fromkeys(["feed", "search", "state"], "")
        page = {"home": "/", "page": 1, "more": False, "feeds": [], "broken": [], "filters": filters}
        rights = SimpleNamespace(may_repair=lambda *_: True, may_unpause=lambda _: True)
        return render("overview", overview=found, rights=rights, shown=found.conditions[:TENANTS_A_PAGE], **page)

    return show


def status(feed: Path, tenants: int) -> Callable[[], object]:
    """The command once Airflow has loaded: read the feed, ask its query and the ledger, and print."""
    from etl_feed.cli import status as command
    from etl_feed.cli.console import Console

    def show() -> None:
        out = io.StringIO()
        command.status(argparse.Namespace(feed_file=str(feed), tenant=None), Console(out, out, as_json=False))
        require("Tenants in `status`", len(re.findall(r"^tenant_\d+ ", out.getvalue(), re.MULTILINE)), tenants)

    return show


def report(what: str, work: Callable[[], object]) -> None:
    samples = []
    for _ in range(5):
        started, cpu = time.perf_counter(), time.process_time()
        work()
        samples.append((time.perf_counter() - started, time.process_time() - cpu))
    seconds, ours = map(statistics.median, zip(*samples, strict=True))
    print(f"{1000 * seconds:6.0f} ms  ({1000 * ours:4.0f} of our CPU)  {what}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in ("tenants", 200), ("runs", 365), ("tables", 20):
        parser.add_argument(f"--{name}", type=int, default=default)
    size = parser.parse_args()
    with Postgres() as server:
        ledger = server.create_database()
        environ.update(AIRFLOW_HOME=str(folders.scratch("airflow")), AIRFLOW_CONN_LEDGER=ledger.airflow_connection())
        fill(ledger, **vars(size))
        [(runs, audit_rows, disk)] = ledger.query(
            """SELECT (SELECT count(*) FROM etl_feed.run), (SELECT count(*) FROM etl_feed.audit),
                      pg_size_pretty(pg_database_size(current_database()))"""
        )
        print(f"{runs:,} runs, {audit_rows:,} audit rows, {disk}. Medians of five:")
        feed = write_feed(ledger, size.tenants)
        report("The overview page", overview(size.tenants))
        report("`status`", status(feed, size.tenants))
        with closing(ledger.connect(autocommit=True)) as connection, connection.cursor() as cursor:
            cursor.execute("SET search_path = etl_feed")
            for query in QUERIES:
                report(query, partial(cursor.execute, query))


if __name__ == "__main__":
    main()
