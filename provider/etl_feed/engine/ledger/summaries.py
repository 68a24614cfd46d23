"""Streams and runs at a glance, for `status` and the monitoring page. It only reads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from etl_feed.engine.database import Database
from etl_feed.engine.ledger.runs import REMEDY_JSON, Purpose, WindowKind
from etl_feed.engine.ledger.schema import has_tables
from etl_feed.engine.model.errors import RUN_AGAIN, Remedy

_IS_LIVE = """
    r.stream_id = s.id AND r.purpose IN ('feed', 'job') AND r.backfill_start IS NULL AND NOT (r.queued OR r.one_off)
    AND (r.window_kind IS NULL OR CASE
        WHEN e.kind = 'incremental' OR (e.kind IS NULL AND w.id IS NOT NULL) THEN r.moves_watermark
        ELSE r.window_kind = coalesce(e.kind, r.window_kind) END)
"""
# Not the newest to start: the retry of an older run may end after it.
_LAST_HEARD_OF = f"""
    SELECT id FROM (
        (SELECT id, finished_at AS at FROM etl_feed.run r WHERE {_IS_LIVE} AND finished_at IS NOT NULL
         ORDER BY finished_at DESC LIMIT 1)
        UNION ALL
        SELECT id, CASE WHEN step_failed THEN heard_at ELSE 'infinity' END FROM etl_feed.run r
        WHERE {_IS_LIVE} AND status = 'RUNNING' AND (holds_claim OR step_failed OR id = newest.id)
    ) runs ORDER BY at DESC, id DESC LIMIT 1
"""
_FAILED_BACKFILL = """
    SELECT id FROM etl_feed.run f
    WHERE stream_id = s.id AND backfill_start IS NOT NULL AND status = 'ERROR' AND finished_at > now() - interval '30 d'
    AND NOT EXISTS (
        SELECT FROM etl_feed.run r
        WHERE r.stream_id = s.id AND r.finished_at >= f.finished_at AND r.status = 'OK' AND r.purpose = 'feed'
        AND (r.options -> 'db_type', r.options -> 'sql_end_delimiter')
            IS NOT DISTINCT FROM (f.options -> 'db_type', f.options -> 'sql_end_delimiter')
        AND coalesce(r.window_start, '-infinity') <= coalesce(f.window_start, f.backfill_start)
        AND coalesce(r.window_end, 'infinity') >= coalesce(f.window_end, f.backfill_start)
    ) ORDER BY id DESC LIMIT 1
"""
_STREAMS = f"""
    SELECT s.feed, s.tenant, s.last_sequence, w.start_at AS watermark,
           (SELECT count(DISTINCT (target, key)) FROM etl_feed.reject WHERE stream_id = s.id AND open AND refused)
               AS open_rejects,
           EXISTS (SELECT FROM etl_feed.delivery WHERE stream_id = s.id AND state = 'delivered' AND stage <> 'done')
               AS resending,
           ({_LAST_HEARD_OF}) AS live, ({_FAILED_BACKFILL}) AS failed_backfill,
           (SELECT finished_at FROM etl_feed.run r WHERE {_IS_LIVE} AND status = 'OK' ORDER BY started_at DESC LIMIT 1)
               AS last_good_at,
           ARRAY(SELECT id FROM etl_feed.run WHERE stream_id = s.id AND status = 'RUNNING'
                 ORDER BY holds_claim DESC, id) AS open,
           ARRAY(SELECT id FROM etl_feed.run WHERE stream_id = s.id ORDER BY started_at DESC LIMIT %s) AS recent
    FROM unnest(%s::text[], %s::text[], %s::text[]) e (feed, tenant, kind)
    JOIN etl_feed.stream s USING (feed, tenant)
    LEFT JOIN etl_feed.watermark w ON w.stream_id = s.id AND w.active
    LEFT JOIN LATERAL (SELECT id FROM etl_feed.run r WHERE {_IS_LIVE} ORDER BY started_at DESC LIMIT 1) newest ON true
"""
_RUNS = """
    SELECT id, purpose, CASE WHEN backfill_start IS NULL THEN window_kind ELSE 'backfill' END AS kind,
           status_now AS status, queued, coalesce(step, 'preflight') AS step,
           message_now || CASE WHEN holds_claim AND status_now = 'ERROR' AND NOT died
                               THEN ' It keeps its claim for as long as Airflow may retry it.' ELSE '' END AS message,
           window_start, window_end, started_at, finished_at, affected_rows AS rows, dag_id, dag_run_id,
           extract(epoch FROM coalesce(finished_at, CASE WHEN status_now = 'ERROR' THEN heard_at ELSE now() END)
               - started_at)::float8 AS seconds,
           nullif(stored.options, '{}') AS options, stored.one_off, stored.error_code, stored.remedy
    FROM etl_feed.run_now JOIN (SELECT id, options, one_off, error_code, remedy FROM etl_feed.run) stored USING (id)
    WHERE id = ANY(%s::integer[])
"""


@dataclass(frozen=True, kw_only=True)
class RunSummary:
    id: int
    purpose: Purpose
    kind: WindowKind | None  # none until its window is open
    status: Literal["OK", "ERROR", "RUNNING", "HANGS"]
    window_start: datetime | None
    window_end: datetime | None
    queued: bool
    step: str
    message: str
    started_at: datetime
    finished_at: datetime | None
    seconds: float
    rows: int | None
    dag_id: str | None
    dag_run_id: str | None
    options: Mapping[str, str | bool]  # its one-run overrides
    one_off: bool  # they give it another window or dialect than the feed's
    error_code: str | None
    remedy: Remedy


@dataclass(frozen=True, kw_only=True)
class StreamSummary:
    """With the defaults, of a tenant that never ran."""

    last_sequence: int = 0
    watermark: datetime | None = None
    open_rejects: int = 0
    resending: bool = False
    live: RunSummary | None = None  # of the runs with the feed's usual window, the last that was heard of
    failed_backfill: RunSummary | None = None  # of the last 30 days, whose dates no later run has sent
    last_good_at: datetime | None = None  # the end of the newest such run that went well
    unclosed: list[RunSummary] = field(default_factory=list)  # the claim's holder first
    recent: list[RunSummary] = field(default_factory=list)  # of every kind, newest first


def summarise_streams(
    ledger: Database, wanted: Sequence[tuple[str, str, WindowKind | None]], recent: int
) -> dict[tuple[str, str], StreamSummary]:
    """By feed and tenant. `wanted` has these two and, if it is known, the kind of their usual window."""
    if not (wanted and has_tables(ledger)):
        return {}
    with ledger.transaction():
        ledger.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY")
        rows = ledger.records(_STREAMS, [recent, *map(list, zip(*wanted, strict=True))])
        runs = summarise(ledger, [run for row in rows for run in _run_ids(row)])
    return {
        (row["feed"], row["tenant"]): StreamSummary(
            last_sequence=row["last_sequence"],
            watermark=row["watermark"],
            open_rejects=row["open_rejects"],
            resending=row["resending"],
            live=runs.get(row["live"]),
            failed_backfill=runs.get(row["failed_backfill"]),
            last_good_at=row["last_good_at"],
            unclosed=[runs[run] for run in row["open"]],
            recent=[runs[run] for run in row["recent"]],
        )
        for row in rows
    }


def _run_ids(stream: Mapping[str, Any]) -> list[int]:
    return [stream["live"], stream["failed_backfill"], *stream["open"], *stream["recent"]]


def summarise(ledger: Database, run_ids: Sequence[int]) -> dict[int, RunSummary]:
    found = {}
    for row in ledger.records(_RUNS, [list({*run_ids})]):  # few have options or a remedy, and there may be 40,000
        row["options"] = row["options"] or {}
        row["remedy"] = REMEDY_JSON.validate_python(row["remedy"]) if row["remedy"] else RUN_AGAIN
        found[row["id"]] = RunSummary(**row)
    return found
