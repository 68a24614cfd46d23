"""Whom each task of a DAG run serves, and how far a task that serves many has come."""

import json
import zlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from etl_feed.engine.database import Database
from etl_feed.engine.ledger.runs import Holder
from etl_feed.engine.ledger.schema import SLOT_LOCK
from etl_feed.engine.model.buckets import bucket_among

SPARE_PLACES = 32  # each costs two connections to the ledger

_OURS = "feed = %(feed)s AND dag_id = %(dag)s AND dag_run_id = %(dag_run)s"
_NEWEST_RUNS = """
    SELECT DISTINCT ON (s.id) tenant, r.status = 'OK' AND r.purpose <> 'rewind', r.message, given_up_by
    FROM etl_feed.roster o JOIN etl_feed.stream s ON s.feed = o.feed AND s.tenant = ANY(o.tenants)
    JOIN etl_feed.run r ON (r.stream_id, r.dag_run_id, r.dag_id) = (s.id, o.dag_run_id, o.dag_id)
    WHERE (o.feed, o.dag_id, o.dag_run_id, o.task_id, o.position) = (%(feed)s, %(dag)s, %(dag_run)s, %(task)s, %(at)s)
      AND r.started_at >= o.began_at
    ORDER BY s.id, r.id DESC
"""
_USUAL_SECONDS = """
    SELECT tenant, seconds FROM etl_feed.stream s, LATERAL (
        SELECT extract(epoch FROM finished_at - coalesce(claimed_at, started_at))::float8 AS seconds
        FROM etl_feed.run WHERE stream_id = s.id AND status = 'OK' AND purpose = 'feed' ORDER BY started_at DESC LIMIT 1
    ) last WHERE feed = %(feed)s
"""
Event = tuple[str, dict[str, Any], str | None]  # the tenant, the manifest, and the bucket if it went to one

# An event leaves only when its task succeeds, so a retry owes again what an earlier attempt took on.
_TAKE_EVENTS = """
    UPDATE etl_feed.run r SET announced_by = %(series)s
    FROM etl_feed.stream s, etl_feed.delivery d
    WHERE s.feed = %(feed)s AND (%(tenants)s::text[] IS NULL OR s.tenant = ANY(%(tenants)s))
      AND r.stream_id = s.id AND r.started_at > now() - interval '7 days' AND r.dag_id = %(dag)s
      AND starts_with(r.series, %(task)s || '/') AND coalesce(announced_by, %(series)s) = %(series)s
      AND r.delivered_at IS NOT NULL AND d.run_id = r.id
    RETURNING r.id, s.tenant, d.manifest, d.places
"""


@dataclass(frozen=True)
class Progress:
    """Of a tenant in its shard."""

    ok: bool
    message: str
    given_up_by: str | None


@dataclass(frozen=True)
class Roster:
    """Of one feed in one DAG run."""

    ledger: Database
    feed: str
    holder: Holder
    _spare: list[int] = field(default_factory=list, init=False)

    def fix(self, task_id: str, shards: Sequence[Sequence[str]], selection: Collection[str]) -> None:
        with self.ledger.transaction():
            self._execute(f"DELETE FROM etl_feed.roster WHERE {_OURS} AND task_id = %(task)s", task=task_id)
            self._execute(
                """INSERT INTO etl_feed.roster (feed, dag_id, dag_run_id, task_id, position, tenants, selection)
                   SELECT %(feed)s, %(dag)s, %(dag_run)s, %(task)s, n - 1, ARRAY(SELECT json_array_elements_text(ids)),
                          %(selection)s
                   FROM json_array_elements(%(shards)s) WITH ORDINALITY shard (ids, n)""",
                task=task_id,
                shards=json.dumps(shards),
                selection=sorted(selection),
            )

    def begin_again(self, task_id: str, selection: Collection[str]) -> list[list[str]]:
        """The shards that were fixed for this selection, if any. What their tenants got so far no longer counts."""
        again = f"""UPDATE etl_feed.roster SET began_at = clock_timestamp()
                    WHERE {_OURS} AND task_id = %(task)s AND selection = %(selection)s RETURNING position, tenants"""
        return [tenants for _, tenants in sorted(self._rows(again, task=task_id, selection=sorted(selection)))]

    def enter(self, task_id: str, position: int, tenant: str) -> None:
        """For a task that was told its tenant only as it started."""
        self._execute(
            """INSERT INTO etl_feed.roster (feed, dag_id, dag_run_id, task_id, position, tenants)
               VALUES (%(feed)s, %(dag)s, %(dag_run)s, %(task)s, %(at)s, %(tenants)s)
               ON CONFLICT (feed, dag_id, dag_run_id, task_id, position) DO UPDATE SET tenants = excluded.tenants""",
            task=task_id,
            at=position,
            tenants=[tenant],
        )

    def read(self) -> Mapping[tuple[str, int], list[str]]:
        """By task id and position."""
        rows = self._rows(f"SELECT task_id, position, tenants FROM etl_feed.roster WHERE {_OURS} ORDER BY 1, 2")
        return {(task_id, position): tenants for task_id, position, tenants in rows}

    def progress(self, task_id: str, position: int) -> dict[str, Progress]:
        """Of the tenants that have had a run."""
        return {tenant: Progress(*rest) for tenant, *rest in self._rows(_NEWEST_RUNS, task=task_id, at=position)}

    def give_up(self, tenant: str, by: str) -> None:
        self._execute(
            """UPDATE etl_feed.run SET given_up_by = %(by)s WHERE id = (
                   SELECT max(r.id) FROM etl_feed.run r JOIN etl_feed.stream s ON s.id = stream_id
                   WHERE tenant = %(tenant)s AND feed = %(feed)s AND dag_id = %(dag)s AND dag_run_id = %(dag_run)s)""",
            tenant=tenant,
            by=by,
        )

    def hold_spare_places(self, wanted: int) -> bool:
        """Of those that all the feed's shards share, for tenants that wait for their server while others go on."""
        while len(self._spare) > wanted:
            self.ledger.execute("SELECT pg_advisory_unlock(%s, %s)", [SLOT_LOCK, self._spare.pop()])
        if len(self._spare) < wanted:
            keys = {zlib.crc32(f"spare {self.feed}/{number}".encode()) >> 1 for number in range(SPARE_PLACES)}
            take = "SELECT key FROM unnest(%s::integer[]) key WHERE pg_try_advisory_lock(%s, key) LIMIT 1"
            self._spare.extend(key for (key,) in self.ledger.rows(take, [list(keys - {*self._spare}), SLOT_LOCK]))
        return len(self._spare) == wanted

    def prune(self, older_than: timedelta) -> None:
        prune_rosters(self.ledger, self.feed, older_than)

    def usual_seconds(self) -> dict[str, float]:
        """How long each tenant's last good export took."""
        return dict(self._rows(_USUAL_SECONDS))

    def take_events(self, task_id: str, tenants: Sequence[str] | None = None) -> list[Event]:
        """Each recent delivery by that task which no other has announced, oldest first."""
        series = f"{self.holder.dag_run_id}/{self.holder.series}"
        rows = self._rows(_TAKE_EVENTS, task=task_id, series=series, tenants=tenants and list(tenants))
        return [(tenant, json.loads(manifest), bucket_among(places)) for _, tenant, manifest, places in sorted(rows)]

    def _execute(self, sql: str, **names: object) -> None:
        self.ledger.execute(sql, self._names(names))

    def _rows(self, sql: str, **names: object) -> list[tuple[Any, ...]]:
        return self.ledger.rows(sql, self._names(names))

    def _names(self, more: Mapping[str, object]) -> dict[str, object]:
        return {"feed": self.feed, "dag": self.holder.dag_id, "dag_run": self.holder.dag_run_id, **more}


def prune_rosters(ledger: Database, feed: str, older_than: timedelta) -> None:
    """Not those of the last day, whose DAG runs may still be at work."""
    ledger.execute(
        "DELETE FROM etl_feed.roster WHERE feed = %s AND began_at < now() - greatest(%s, interval '1 day')",
        [feed, older_than],
    )


def last_scheduled(ledger: Database, feed: str, tenants: Collection[str], holder: Holder) -> dict[str, datetime]:
    """When the DAG run of each tenant's last scheduled delivery was due, the holder's own aside."""
    return dict(
        ledger.rows(
            """SELECT tenant, due_at FROM etl_feed.stream s, LATERAL (
                   SELECT due_at FROM etl_feed.run r JOIN etl_feed.delivery d ON d.run_id = r.id
                   WHERE r.stream_id = s.id AND due_at IS NOT NULL AND d.state = 'delivered'
                     AND (dag_id, dag_run_id) <> (%s, %s)
                   ORDER BY due_at DESC LIMIT 1
               ) last WHERE feed = %s AND tenant = ANY(%s)""",
            [holder.dag_id, holder.dag_run_id, feed, list(tenants)],
        )
    )
