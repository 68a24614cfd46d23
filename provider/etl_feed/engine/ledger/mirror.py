"""The keys that a receiver may hold, compared with a snapshot's keys inside the ledger's database.

Marks are written at export, and count only once their run is delivered. Until then a key is merely possible at the
receiver: it is sent again if the source has it, and deleted if not, unless its file never left.
"""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import IO

from etl_feed.engine.database import Database
from etl_feed.engine.ledger.runs import Run
from etl_feed.engine.ledger.watermarks import REWIND_REACH

_OF_STREAM = "mirror_id IN (SELECT id FROM etl_feed.mirror WHERE stream_id = %(stream)s)"
_HELD = """
    SELECT key, repeated, had_before, sent_by IS NULL OR sent_by IN (
        SELECT id FROM etl_feed.run WHERE stream_id = %(stream)s AND delivered_at IS NULL
    ) AS unsure
    FROM etl_feed.mirror_key WHERE mirror_id = %(mirror)s"""
_MAY_HAVE_LEFT = """(
    had_before IS TRUE OR sent_by IS NULL OR sent_by NOT IN (
        SELECT id FROM etl_feed.run WHERE stream_id = %(stream)s AND delivered_at IS NULL
        EXCEPT SELECT run_id FROM etl_feed.delivery WHERE stream_id = %(stream)s
    ))"""


class Mirror:
    """Call `compare` first, in the same transaction as the counts and marks."""

    def __init__(self, ledger: Database, stream_id: int, target: str, key_columns: Sequence[str]) -> None:
        self._ledger = ledger
        name = [stream_id, target, list(key_columns)]
        find = "SELECT id FROM etl_feed.mirror WHERE (stream_id, target, key_columns) = (%s, %s, %s::text[])"
        add = "INSERT INTO etl_feed.mirror (stream_id, target, key_columns) VALUES (%s, %s, %s) RETURNING id"
        self._id: int = ledger.value(find, name) or ledger.value(add, name)
        self._names = {"mirror": self._id, "stream": stream_id}

    def compare(self, keys: IO[bytes], *, are_all: bool) -> None:
        """Take COPY text: each key, whether the run sends it anyway, and whether the receiver should have it."""
        self._ledger.execute(
            """SET LOCAL enable_nestloop = off; SET LOCAL enable_mergejoin = off; SET LOCAL work_mem = '64MB';
               DROP TABLE IF EXISTS pg_temp.present, pg_temp.difference;
               CREATE TEMP TABLE present (key text, selected boolean, wanted boolean) ON COMMIT DROP"""
        )
        self._ledger.copy_in("COPY pg_temp.present FROM STDIN", keys)
        # The one join of all keys with all keys. What follows reads only its result, which is small on most days.
        self._ledger.execute(
            f"""ANALYZE pg_temp.present;
                CREATE TEMP TABLE difference ON COMMIT DROP AS
                SELECT key, selected, repeated, p.key IS NULL AS gone, m.key IS NOT NULL AS held
                FROM pg_temp.present p {"FULL" if are_all else "LEFT"} JOIN ({_HELD}) m USING (key)
                WHERE p.key IS NULL OR (selected OR wanted) AND unsure IS NOT FALSE
                      OR {are_all} AND unsure AND had_before;
                DROP TABLE pg_temp.present; ANALYZE pg_temp.difference""",
            self._names,
        )

    def missing(self, limit: int) -> list[str]:
        """Keys that the receiver may lack, and that the run would not send otherwise."""
        rows = self._ledger.rows("SELECT key FROM pg_temp.difference WHERE NOT gone AND NOT selected LIMIT %s", [limit])
        return sorted(key for (key,) in rows)

    def count_held(self) -> int:
        held = "SELECT count(*) FROM etl_feed.mirror_key WHERE mirror_id = %s AND repeated IS NULL"
        return int(self._ledger.value(held, [self._id]))

    def count_gone(self) -> int:
        return int(self._ledger.value("SELECT count(*) FROM pg_temp.difference WHERE gone"))

    def count_newly_gone(self) -> int:
        return int(self._ledger.value("SELECT count(*) FROM pg_temp.difference WHERE gone AND repeated IS NULL"))

    def mark_sent(self, run_id: int) -> None:
        self._ledger.execute(
            f"""UPDATE etl_feed.mirror_key m SET sent_by = %(run)s, repeated = NULL, had_before = {_MAY_HAVE_LEFT}
                FROM pg_temp.difference d WHERE m.mirror_id = %(mirror)s AND m.key = d.key AND d.held AND NOT d.gone;
                INSERT INTO etl_feed.mirror_key (mirror_id, sent_by, key)
                SELECT %(mirror)s, %(run)s, key FROM pg_temp.difference WHERE NOT held""",
            {**self._names, "run": run_id},
        )

    def mark_gone(self, run_id: int) -> int:
        return self._ledger.execute(
            """UPDATE etl_feed.mirror_key SET deleted_by = NULL WHERE mirror_id = %(mirror)s AND deleted_by IS NOT NULL;
               UPDATE etl_feed.mirror_key m SET sent_by = NULL, deleted_by = %(run)s FROM pg_temp.difference d
               WHERE m.mirror_id = %(mirror)s AND m.key = d.key AND d.gone""",
            {**self._names, "run": run_id},
        )

    def possibly_received(self, keys: Collection[str]) -> list[str]:
        """Those of the keys that were ever in a file that may have left."""
        rows = self._ledger.rows(
            f"""SELECT key FROM etl_feed.mirror_key
                WHERE mirror_id = %(mirror)s AND key = ANY(%(keys)s::text[]) AND {_MAY_HAVE_LEFT}""",
            {**self._names, "keys": list(keys)},
        )
        return [key for (key,) in rows]

    def spare(self, run_id: int, keys: Collection[str] | None = None) -> int:
        """Leave these keys, or all, at the receiver for now, though they are gone from the source."""
        return self._ledger.execute(
            """UPDATE etl_feed.mirror_key SET deleted_by = NULL
               WHERE mirror_id = %s AND deleted_by = %s AND (%s OR key = ANY(%s::text[]))""",
            [self._id, run_id, keys is None, list(keys or ())],
        )

    def gone_query(self, run_id: int) -> str:
        """A query for the keys that the run deletes, as a column `key` of type text[]."""
        return (
            f"SELECT key::text[] AS key FROM etl_feed.mirror_key WHERE mirror_id = {self._id} AND deleted_by = {run_id}"
        )


def note_deletes_delivered(ledger: Database, stream_id: int, run_id: int, snapshot_at: datetime) -> None:
    ledger.execute(
        f"""DELETE FROM etl_feed.deleted_key WHERE {_OF_STREAM} AND deleted_at < now() - interval '{REWIND_REACH}';
            WITH gone AS (DELETE FROM etl_feed.mirror_key WHERE deleted_by = %(run)s RETURNING mirror_id, key)
            INSERT INTO etl_feed.deleted_key SELECT mirror_id, greatest(%(at)s, now()), key FROM gone""",
        {"stream": stream_id, "run": run_id, "at": snapshot_at},
    )


def note_mended(ledger: Database, run: Run) -> None:
    """Rows that were held back, or lacked a reference, arrive with this run. Call it before the rejects are settled."""
    ledger.execute(
        """SET LOCAL enable_nestloop = off;
           UPDATE etl_feed.mirror_key m SET sent_by = %(run)s FROM etl_feed.mirror JOIN (
               SELECT target, key, column_name, refused FROM etl_feed.reject
               WHERE stream_id = %(stream)s AND open AND (refused OR %(live)s)
               EXCEPT SELECT target, key, column_name, refused FROM etl_feed.reject WHERE run_id = %(run)s
           ) mended USING (target)
           WHERE stream_id = %(stream)s AND m.mirror_id = id AND m.key = mended.key AND m.sent_by IS NOT NULL;
           RESET enable_nestloop""",
        {"stream": run.stream_id, "run": run.id, "live": run.moves_watermark},
    )


def forget_unsent_keys(ledger: Database, stream_id: int | None) -> None:
    """Those of files that never left."""
    ledger.execute(
        f"DELETE FROM etl_feed.mirror_key WHERE {_OF_STREAM} AND NOT {_MAY_HAVE_LEFT}", {"stream": stream_id}
    )


def forget_run(ledger: Database, stream_id: int, run_id: int) -> None:
    """Before a run that was not delivered is pruned: without it, its marks would pass for delivered."""
    names = {"stream": stream_id, "run": run_id}
    of_run = f"{_OF_STREAM} AND sent_by = %(run)s"
    if ledger.execute(f"DELETE FROM etl_feed.mirror_key WHERE {of_run} AND NOT {_MAY_HAVE_LEFT}", names):
        ledger.execute("UPDATE etl_feed.stream SET checkpoint = NULL WHERE id = %(stream)s", names)
    ledger.execute(f"UPDATE etl_feed.mirror_key SET sent_by = NULL WHERE {of_run}", names)


def forget_earlier_keys(ledger: Database, stream_id: int, held_from: int) -> None:
    """All that were deleted, and those that were last sent before that sequence."""
    ledger.execute(
        f"""DELETE FROM etl_feed.deleted_key WHERE {_OF_STREAM};
            DELETE FROM etl_feed.mirror_key WHERE {_OF_STREAM} AND (repeated OR %(from)s > 1 AND coalesce(sent_by, 0)
                NOT IN (SELECT run_id FROM etl_feed.delivery WHERE stream_id = %(stream)s AND sequence >= %(from)s))""",
        {"stream": stream_id, "from": held_from},
    )


def note_only_possible(ledger: Database, stream_id: int, run_id: int) -> None:
    """The run's file has left, but it was for another database."""
    ledger.execute(
        f"UPDATE etl_feed.mirror_key SET sent_by = NULL WHERE {_OF_STREAM} AND sent_by = %(run)s",
        {"stream": stream_id, "run": run_id},
    )


def doubt_keys(ledger: Database, stream_id: int, after_run: int) -> None:
    """Have the keys of later runs go again: rows can enter the tenant's share without changing."""
    ledger.execute(
        f"""UPDATE etl_feed.mirror_key SET sent_by = NULL, had_before = true
            WHERE {_OF_STREAM} AND sent_by > %(run)s AND {_MAY_HAVE_LEFT}""",
        {"stream": stream_id, "run": after_run},
    )


def repeat_deletes(ledger: Database, stream_id: int, since: datetime | None) -> int:
    """Count the keys that were deleted since then as possible at the receiver again. Returns how many."""
    return ledger.execute(
        f"""SET LOCAL enable_nestloop = off;
            WITH again AS (
                DELETE FROM etl_feed.deleted_key
                WHERE {_OF_STREAM} AND deleted_at >= coalesce(%(since)s::timestamptz, '-infinity')
                RETURNING mirror_id, key
            ), came_back_as_rejects AS (
                UPDATE etl_feed.reject r SET receiver_has = 'older' FROM again JOIN etl_feed.mirror m ON id = mirror_id
                WHERE r.open AND r.refused AND (r.stream_id, r.target, r.key) = (%(stream)s, m.target, again.key)
            )
            INSERT INTO etl_feed.mirror_key (mirror_id, repeated, key)
            SELECT DISTINCT mirror_id, true, key FROM again WHERE NOT EXISTS (
                SELECT FROM etl_feed.mirror_key m
                WHERE {_OF_STREAM} AND (m.mirror_id, m.key) = (again.mirror_id, again.key)
            )""",
        {"stream": stream_id, "since": since},
    )
