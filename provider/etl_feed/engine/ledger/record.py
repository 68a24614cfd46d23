"""The stored side of the record: heads, chunks, journals, and what has been put in doubt."""

import struct
import threading
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import IO, NamedTuple

from etl_feed.engine.database import Database, as_json
from etl_feed.engine.database.blocks import BINARY_CLOSING, BINARY_OPENING
from etl_feed.engine.ledger.runs import Run
from etl_feed.engine.model.records import Doubt, Head, Position
from etl_feed.engine.model.sqltext import BINARY_COPY, literal

BEFORE_ALL = -(1 << 31)  # a sequence
REWIND_REACH = "1 year"  # for so long, a rewind can repeat a delete

# Chunks travel in COPY's binary format, since hex would double them.
_ONE_VALUE = slice(6, -24)  # of a block: after the row's number of values and the value's size, and before the index
_LARGEST_SMALL_CHUNK = 20_000  # bytes


class Chunk(NamedTuple):
    bucket: int
    is_patch: bool
    size: int
    entries: bytes


@dataclass(frozen=True)
class StoredRecords:
    """One stream's. Small chunks are read at once, which spares a small tenant a query for each table."""

    ledger: Database
    stream_id: int
    heads: dict[str, Head]
    doubts: list[Doubt]
    sizes: defaultdict[str, dict[tuple[int, bool], int]]  # by target, bucket and is_patch
    small_chunks: dict[tuple[str, int, bool], bytes]
    _reading: threading.Lock = field(default_factory=threading.Lock)

    @classmethod
    def load(cls, ledger: Database, stream_id: int) -> "StoredRecords":
        sizes: defaultdict[str, dict[tuple[int, bool], int]] = defaultdict(dict)
        small = {}
        for target, bucket, is_patch, size, entries in ledger.rows(
            """SELECT target, bucket, is_patch, size, CASE WHEN length(entries) <= %s THEN entries END
               FROM etl_feed.chunk WHERE stream_id = %s AND run_id IS NULL""",
            [_LARGEST_SMALL_CHUNK, stream_id],
        ):
            sizes[target][bucket, is_patch] = size
            if entries is not None:
                small[target, bucket, is_patch] = bytes(entries)
        return cls(ledger, stream_id, heads_of(ledger, stream_id), doubts_of(ledger, stream_id), sizes, small)

    def read(self, target: str, bucket: int, is_patch: bool) -> bytes:
        if entries := self.small_chunks.get((target, bucket, is_patch)):
            return entries
        blocks: list[bytes] = []
        chunk = f"(stream_id, target, bucket, is_patch) = ({self.stream_id}, {literal(target)}, {bucket}, {is_patch})"
        query = f"SELECT entries FROM etl_feed.chunk WHERE run_id IS NULL AND {chunk}"
        with self._reading:
            self.ledger.copy_out(f"COPY ({query}) TO STDOUT ({BINARY_COPY})", blocks.append)
        return b"".join(blocks)[_ONE_VALUE]


def heads_of(ledger: Database, stream_id: int) -> dict[str, Head]:
    rows = ledger.rows("SELECT target, head FROM etl_feed.record WHERE stream_id = %s", [stream_id])
    return {target: Head.model_validate(head) for target, head in rows}


def doubts_of(ledger: Database, stream_id: int) -> list[Doubt]:
    rows = ledger.records("SELECT * FROM etl_feed.doubt WHERE stream_id = %s ORDER BY id", [stream_id])
    return list(map(Doubt.model_validate, rows))


def pack_journal(file: IO[bytes], run: Run, chunks: Iterable[tuple[str, Chunk]]) -> None:
    """Done ahead of `store_journal`, so that its transaction is short. Each chunk comes with its target."""
    file.write(BINARY_OPENING)
    for target, chunk in chunks:
        name = target.encode()
        numbers = (run.stream_id, run.id, chunk.bucket, chunk.size)
        file.write(struct.pack(">h8i", 7, *(each for number in numbers for each in (4, number))))
        file.write(struct.pack(f">i?i{len(name)}si", 1, chunk.is_patch, len(name), name, len(chunk.entries)))
        file.write(chunk.entries)
    file.write(BINARY_CLOSING)
    file.seek(0)


def store_journal(ledger: Database, run: Run, packed: IO[bytes]) -> None:
    """It takes the place of those of exports that never left, which then cannot be resumed."""
    ledger.execute(
        """WITH dropped AS (
               DELETE FROM etl_feed.chunk WHERE stream_id = %(stream)s AND run_id IS NOT NULL AND run_id NOT IN (
                   SELECT run_id FROM etl_feed.delivery WHERE stream_id = %(stream)s AND state = 'in_doubt'
               ) RETURNING run_id
           )
           UPDATE etl_feed.run SET base_version = -1 WHERE id IN (TABLE dropped) AND id <> %(run)s""",
        {"stream": run.stream_id, "run": run.id},
    )
    columns = "stream_id, run_id, bucket, size, is_patch, target, entries"
    ledger.copy_in(f"COPY etl_feed.chunk ({columns}) FROM STDIN ({BINARY_COPY})", packed)


def has_journal(ledger: Database, run: Run) -> bool:
    """Whether its export would change the record, and has been neither applied nor replaced."""
    query = "SELECT true FROM etl_feed.chunk WHERE stream_id = %s AND run_id = %s LIMIT 1"
    return bool(ledger.value(query, [run.stream_id, run.id]))


def apply_journal(ledger: Database, run: Run, heads: Mapping[str, Head]) -> None:
    """A new base takes the place of its bucket's base and patch. Chunks past the last bucket are left over."""
    ledger.execute(
        """INSERT INTO etl_feed.record SELECT %(stream)s, key, value FROM jsonb_each(%(heads)s)
           ON CONFLICT (stream_id, target) DO UPDATE SET head = excluded.head;

           DELETE FROM etl_feed.chunk old USING etl_feed.chunk new
           WHERE new.stream_id = %(stream)s AND new.run_id = %(run)s AND old.run_id IS NULL
           AND (old.stream_id, old.target, old.bucket) = (new.stream_id, new.target, new.bucket)
           AND (old.is_patch OR NOT new.is_patch);

           DELETE FROM etl_feed.chunk WHERE stream_id = %(stream)s
           AND (run_id <> %(run)s OR bucket >= 1 << (%(heads)s::jsonb -> target -> 'bits')::integer);

           UPDATE etl_feed.chunk SET run_id = NULL WHERE stream_id = %(stream)s AND run_id = %(run)s;

           DELETE FROM etl_feed.old_key WHERE stream_id = %(stream)s AND target = ANY(%(targets)s)""",
        {
            "stream": run.stream_id,
            "run": run.id,
            "targets": list(heads),
            "heads": as_json({target: head.model_dump(mode="json") for target, head in heads.items()}),
        },
    )


def doubt_sequences(
    ledger: Database, stream_id: int, after: int, until: int, target: str | None = None, *, replace: bool = False
) -> None:
    ledger.execute(
        "INSERT INTO etl_feed.doubt (stream_id, target, after, until, replace) VALUES (%s, %s, %s, %s, %s)",
        [stream_id, target, after, until, replace],
    )


def forget_all(ledger: Database, stream_id: int) -> None:
    for table in ("record", "chunk", "doubt", "milestone", "old_key", "old_span"):
        ledger.execute(f"DELETE FROM etl_feed.{table} WHERE stream_id = %s", [stream_id])


def note_overtaken(ledger: Database, stream_id: int) -> None:
    ledger.execute(
        """UPDATE etl_feed.record SET head = head || '{"is_overtaken": true}' WHERE stream_id = %s""", [stream_id]
    )


def note_milestone(ledger: Database, stream_id: int, sequence: int, reaches: datetime) -> None:
    ledger.execute(
        """INSERT INTO etl_feed.milestone VALUES (%s, %s, %s)
           ON CONFLICT (stream_id, sequence) DO UPDATE SET reaches = excluded.reaches""",
        [stream_id, sequence, reaches],
    )


def sequence_at(ledger: Database, stream_id: int, moment: datetime | None) -> int:
    """The last sequence that a tenant has who has loaded all up to that moment."""
    if moment is None:
        return BEFORE_ALL
    [(is_known, first_later, last)] = ledger.rows(
        """SELECT bool_or(reaches <= %(moment)s), min(sequence) FILTER (WHERE reaches > %(moment)s), max(sequence)
           FROM etl_feed.milestone WHERE stream_id = %(stream)s""",
        {"stream": stream_id, "moment": moment},
    )
    if not is_known:
        return BEFORE_ALL
    return int(last if first_later is None else first_later - 1)


def expired_sequence(ledger: Database, stream_id: int) -> int | None:
    """The last one whose deletes a rewind need no longer repeat."""
    last: int | None = ledger.value(
        "SELECT max(sequence) FROM etl_feed.milestone WHERE stream_id = %s AND noted_at < now() - %s::interval",
        [stream_id, REWIND_REACH],
    )
    return last


def last_position(ledger: Database, stream_id: int | None) -> Position | None:
    stored = ledger.value("SELECT position FROM etl_feed.stream WHERE id = %s", [stream_id])
    return Position.model_validate(stored) if stored else None


def store_position(ledger: Database, stream_id: int, position: Position) -> None:
    ledger.execute("UPDATE etl_feed.stream SET position = %s WHERE id = %s", [position.model_dump_json(), stream_id])


def stored_checkpoint(ledger: Database, stream_id: int) -> object:
    return ledger.value("SELECT checkpoint FROM etl_feed.stream WHERE id = %s", [stream_id])


def store_checkpoint(ledger: Database, stream_id: int, checkpoint: str | None) -> None:
    ledger.execute("UPDATE etl_feed.stream SET checkpoint = %s WHERE id = %s", [checkpoint, stream_id])
