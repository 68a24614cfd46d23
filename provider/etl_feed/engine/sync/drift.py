"""What to do when the source's table no longer has the shape that the receiver was given."""

import json
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

from etl_feed.engine.feed import Table, TenantFeed
from etl_feed.engine.formats.base import Format
from etl_feed.engine.model.columns import Column, Target
from etl_feed.engine.model.errors import PermanentError, raise_all
from etl_feed.engine.model.records import Shape
from etl_feed.engine.model.sqltext import identifier


def follow_drift(
    feed: TenantFeed,
    table: Table,
    file_format: Format,
    *,
    wanted: Target,
    source_columns: Collection[str],
    asked_for: Collection[str],
    ruled_out: Collection[str],
    shape: Shape | None,
    ruled_on: Collection[str] | None,
    find_secrets: Callable[[list[str]], Mapping[str, str]],
) -> tuple[Target, Shape]:
    """The table as this file sends it, and the receiver's shape once the file is loaded.

    `asked_for` and `ruled_out` are the columns that the feed file names, or leaves out, on purpose. `ruled_on` are
    those that the feed's tenants know, if this one gets the table first and others have had it.
    """
    key = [column.name for column in wanted.key]
    # A column that is new to the others is new to a newcomer too.
    shape = shape or Shape(key=key, known=sorted(source_columns if ruled_on is None else ruled_on), sent=[], types={})
    new = [c.name for c in wanted.columns if c.name not in {*shape.known, *shape.sent, *asked_for}]
    accounted_for = {*source_columns, *asked_for, *ruled_out}
    dropped = [name for name in shape.sent if name in shape.known and name not in accounted_for]
    problems = _refusals(feed, table, shape, key, new, dropped)
    problems += [
        f"The key column {column.name} of {table.name} was {was} and is now {column.pg_type}, so the receiver could "
        f"take its old rows for others. Cast it back under `expressions`, or give the table a new `target`."
        for column in wanted.key
        if spelling(was := shape.key_types.get(column.name, column.pg_type)) != spelling(column.pg_type)
    ]
    left_out = new if feed.on_schema_change_of(table) != "add" else []
    unseen = [name for name in new if name not in left_out]
    problems += [_secret(table, *found) for found in find_secrets(unseen).items()]

    old_types = shape.types.get(file_format.name, {})
    columns, widened, fitted = [], [], set(shape.fitted)
    for column in (column for column in wanted.columns if column.name not in left_out):
        old, needed = old_types.get(column.name), file_format.receiver_type(column)
        if column.declared_type:
            fitted.discard(column.name)
        if old in (None, needed) or column.declared_type:
            columns.append(column)
        elif old and column.name in fitted and _can_keep(file_format, wanted, column, old):
            columns.append(replace(column, declared_type=old))
        elif old and feed.on_schema_change_of(table) == "add" and file_format.widens(old, column):
            columns.append(column)
            widened.append(column.name)
        elif old and feed.on_schema_change_of(table) != "fail" and _can_keep(file_format, wanted, column, old):
            columns.append(replace(column, declared_type=old))
        else:
            problems.append(_retyped(feed, table, column.name, str(old), needed))
    raise_all(map(PermanentError, problems))

    # A column that was left out for a while may be absent from a table that was made meanwhile.
    present = old_types.keys() & shape.sent
    added = [column.name for column in columns if old_types and column.name not in present]
    ever_added = sorted({*shape.added, *added})
    ever_widened = sorted({*shape.widened.get(file_format.name, []), *widened})
    if shape.rewound:
        widen_again = {c.name for c in wanted.columns if c.name in ever_widened and not c.declared_type}
        added = [column.name for column in columns if column.name in ever_added]
        widened = [column.name for column in columns if column.name in widen_again]
    types = {**old_types, **{column.name: file_format.receiver_type(column) for column in columns}}
    new_shape = Shape(
        key=shape.key if set(key) == set(shape.key) else key,  # the ledger's keys are spelled in this order
        key_types={column.name: column.pg_type for column in wanted.key},
        known=[name for name in source_columns if name not in left_out],
        sent=[column.name for column in columns],
        types={**shape.types, file_format.name: types},
        added=ever_added,
        widened={**shape.widened, file_format.name: ever_widened},
        rewound=shape.rewound,
        fitted=sorted(fitted),
        aliases=shape.aliases,
    )
    return Target(wanted.name, tuple(columns), tuple(added), tuple(widened)), new_shape


def spelling(pg_type: str) -> str:
    """The same for types that print a value alike."""
    if pg_type in ("smallint", "integer", "bigint"):
        return "numeric(0)"
    return re.sub(r"^character varying(\(\d+\))?$", "text", re.sub(r"^numeric\(\d+,", "numeric(", pg_type))


def _refusals(
    feed: TenantFeed, table: Table, shape: Shape, key: list[str], new: list[str], dropped: list[str]
) -> list[str]:
    problems = []
    if set(key) != set(shape.key):
        change = (
            f"The key of {table.name} was ({', '.join(shape.key) or 'none'}) and is now ({', '.join(key) or 'none'})"
        )
        undo = "Set `key` to the old columns" if shape.key else "Set `append_only`"
        way_out = f"{undo}, or give the table a new `target`."
        if feed.script_creates_tables:
            problems.append(f"{change}, but the receiver's table has the old one. {way_out}")
        elif shape.key and feed.deletes_from(table):
            problems.append(
                f"{change}, so rows deleted since the last run would stay at the receiver. {way_out} "
                "Or have the tenant empty its table and change its key, and run once with `deletes: ignore`."
            )
    if feed.on_schema_change_of(table) == "fail":
        problems += [
            f"Table {table.name} has a new column {name}. List it under `exclude`; or set on_schema_change to "
            "`add` to send it, or to `ignore` to leave new columns out."
            for name in new
        ]
        problems += [
            f"Column {name} was dropped from {table.name}, but the receiver has it. List it under `exclude`, or set "
            "on_schema_change to `ignore` or `add`. The receiver keeps the column, and it must allow NULL."
            for name in dropped
        ]
    return problems


def _secret(table: Table, column: str, reason: str) -> str:
    return (
        f"Table {table.name} has a new column {column}, which looks secret ({reason}). List it under `exclude`; or, "
        f"to send it, name it under `expressions` ({json.dumps({column: identifier(column)}, ensure_ascii=False)})."
    )


def _can_keep(file_format: Format, target: Target, column: Column, old_type: str) -> bool:
    """Whether the receiver's old type can go on taking the column, with values that do not fit as rejects."""
    kept = tuple(replace(other, declared_type=old_type) if other is column else other for other in target.columns)
    return not file_format.problems(replace(target, columns=kept))


def _retyped(feed: TenantFeed, table: Table, column: str, old: str, present: str) -> str:
    automatic = " Or set on_schema_change to `add` to widen it where that is safe."
    return (
        f"Column {column} of {table.name} changed type: the receiver has {old}, and it now needs {present}. "
        f"Have the tenant alter it, and then declare the new type under `target_types` "
        f"({json.dumps({column: {feed.tenant: present}}, ensure_ascii=False)}); "
        f"or cast it back under `expressions`.{automatic if feed.on_schema_change_of(table) == 'fail' else ''}"
    )
