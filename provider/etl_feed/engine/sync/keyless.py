"""Rows without a key, each known by the hash of its values and its number among equals."""

import json
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_feed.engine.model.columns import Kind
from etl_feed.engine.model.records import Head
from etl_feed.engine.model.sqltext import identifier, literal
from etl_feed.engine.model.texts import Array, Texts, texts, texts_of, unpack
from etl_feed.engine.source import keys
from etl_feed.engine.source.plan import TablePlan
from etl_feed.engine.sync import lines
from etl_feed.engine.sync.buckets import Buckets, Scratch, bits_for
from etl_feed.engine.sync.decide import State
from etl_feed.engine.sync.drift import spelling
from etl_feed.engine.sync.frames import Frame, positions
from etl_feed.engine.sync.reading import TableReader
from etl_feed.engine.sync.record import ENTRY, Record
from etl_feed.engine.sync.statements import PLACE

_HASH = ("hash", f"S{keys.HASH_LENGTH}")
_ROW, _ALIASED = np.dtype([_HASH]), np.dtype([*ENTRY.descr, _HASH])


def numbered(frame: Frame, goes_last: Array) -> Frame:
    """With each key made unique. The frame keeps its order."""
    first_equal = positions(frame.keys, frame.keys)
    if (first_equal == np.arange(len(frame))).all():
        return frame
    order = np.lexsort([goes_last, first_equal])
    numbers = np.empty(len(frame), np.int64)
    numbers[order] = np.arange(len(frame)) - np.searchsorted(first_equal[order], first_equal[order])
    suffixes = texts_of(b"#%d" % number if number else b"" for number in numbers.tolist())
    return Frame(pc.binary_join_element_wise(frame.keys, suffixes, pa.scalar(b"")), frame.data)


def renumbered(entries: Buckets, scratch: Scratch) -> Buckets:
    """Entries under bare hashes, of which those that are held get the lowest numbers."""
    result, bits = Buckets(scratch, ENTRY), bits_for(entries.count)
    for number in range(1 << bits):
        some = entries.bucket(number, bits)
        result.add(numbered(some, some["state"]))
    return result


def are_dated(plan: TablePlan) -> bool:
    """Whether equal rows have equal cursors, so that dates never part rows that are numbered together."""
    return plan.cursor is not None and identifier(plan.cursor.name) in keys.compared_values(plan)


def form_of(reader: TableReader) -> dict[str, object]:
    """What a head keeps of the way in which its rows' hashes were made."""
    plan = reader.plan
    storage = "SELECT array_agg(pg_relation_filenode(oid) ORDER BY oid)::text FROM unnest(%s::oid[]) oid"
    files = reader.source.value(storage, [list(plan.relation.family)]) if plan.relation.has_transaction_ids else None
    return {
        "columns": list(plan.values),
        "hashed": _hashed(plan),
        "enum_labels": plan.enum_labels,
        "storage": f"{lines.digest_of(plan.relation.oid, files):016x}" if files else "",
    }


def has_new_form(plan: TablePlan, head: Head) -> bool:
    return bool(head.hashed) and (head.hashed != _hashed(plan) or plan.has_renamed_label(head.enum_labels))


def has_new_columns(plan: TablePlan, head: Head) -> bool:
    """No hash shows a column's name."""
    return bool(head.columns) and head.columns != list(plan.values)


def can_tell_rows(reader: TableReader, head: Head) -> bool:
    """Whether `recognised` finds every row that has not been written since the head was."""
    return bool(_old_hash(reader.plan, head) or (head.storage and head.storage == form_of(reader)["storage"]))


def recognised(reader: TableReader, record: Record, scratch: Scratch) -> Record:
    """The record under the hashes that its rows have now, for when those can differ though nobody wrote the rows.

    A row is found by its old hash if that can still be made, or else by its place in the table.
    """
    plan, head = reader.plan, record.head
    by_hash = _old_hash(plan, head) if has_new_form(plan, head) else None
    if not (by_hash or plan.relation.has_transaction_ids):
        return record
    alias = by_hash or PLACE
    rows, old = Buckets(scratch, _ROW), Buckets(scratch, _ALIASED)

    def take(block: bytes) -> None:
        aliases, hashes = lines.split_lines(block, 2, has_row=False)
        rows.add(Frame.of(_ROW, aliases, hash=_as_field(hashes)))

    # Of several equal rows, the oldest are those that are held.
    order = " ORDER BY age(xmin) DESC" if by_hash and plan.relation.has_transaction_ids else ""
    reader.source.copy_out(f"COPY ({plan.query([alias, keys.key_of(plan)])}{order}) TO STDOUT", take)
    for number in range(1 << head.bits):
        entries = record.bucket(number, head.bits)
        aliases = (
            entries.keys if by_hash else texts_of(b"%d" % place for place in entries["stamp"].view("<i8").tolist())
        )
        old.add(Frame.of(_ALIASED, aliases, **_columns(entries), hash=_as_field(entries.keys)))

    found, bits = Buckets(scratch, ENTRY), bits_for(max(rows.count, old.count))
    for number in range(1 << bits):
        present, entries = rows.bucket(number, bits), old.bucket(number, bits)
        places = positions(entries.keys, numbered(present, np.zeros(len(present))).keys)
        hashes = np.where(places >= 0, present.at(places)["hash"], entries["hash"])
        new_keys = texts(hashes.tobytes(), np.arange(len(hashes) + 1) * keys.HASH_LENGTH)
        found.add(Frame.of(ENTRY, new_keys, **_columns(entries)))
    return replace(record, unstored=renumbered(found, scratch))


def in_doubt(record: Record, scratch: Scratch) -> Record:
    """The record of a table whose held rows the receiver has in an older form."""
    doubted, bits = Buckets(scratch, ENTRY), record.head.bits
    for number in range(1 << bits):
        entries = record.bucket(number, bits)
        doubted.add(entries.changed(state=np.where(entries["state"] == State.HELD, State.MAYBE_HELD, entries["state"])))
    return replace(record, unstored=doubted)


def _columns(entries: Frame) -> dict[str, Array]:
    return {name: entries[name] for name in ENTRY.names or ()}


def _as_field(hashes: Texts) -> Array:
    return unpack(pc.binary_slice(hashes, 0, keys.HASH_LENGTH))[0].view(_HASH[1])


def _hashed(plan: TablePlan) -> list[tuple[str, str]]:
    return [(sql, spelling(plan.types[name].pg_type)) for name, sql in plan.values.items() if name not in plan.ignored]


def _old_hash(plan: TablePlan, head: Head) -> str | None:
    """The SQL for the hash that a row had, if the table still has all that went into it."""
    types = {(sql, spelling(plan.types[name].pg_type)): plan.types[name] for name, sql in plan.values.items()}
    values = []
    for sql, spelled in head.hashed:
        if (source_type := types.get((sql, spelled))) is None:
            return None
        labels = source_type.enum_labels.items()
        old_labels = {now: old for oid, now in labels if (old := head.enum_labels.get(oid, now)) != now}
        if old_labels and source_type.kind is Kind.ARRAY:
            return None
        values.append(f"coalesce({literal(json.dumps(old_labels))}::jsonb ->> {sql}, {sql})" if old_labels else sql)
    return keys.hash_of(values)
