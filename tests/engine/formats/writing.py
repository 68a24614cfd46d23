"""Drives a format as the export does, with no ledger or files."""

import contextlib
import io
import re
from collections import defaultdict

from etl_feed.engine.feed.models import Feed
from etl_feed.engine.formats import format_for
from etl_feed.engine.model.columns import Column, Kind
from etl_feed.engine.model.sqltext import identifier

LITERAL_DIALECTS = ("mssql", "oracle", "db2", "sybase", "mysql", "sqlite")
DIALECTS = ("postgres", *LITERAL_DIALECTS)

_KINDS = {
    **{kind.value: kind for kind in Kind},
    **dict.fromkeys(["character varying", "character"], Kind.TEXT),
    "numeric": Kind.DECIMAL,
    "double precision": Kind.DOUBLE,
    "bytea": Kind.BYTES,
    "jsonb": Kind.JSON,
    "interval": Kind.OTHER,
    "text[]": Kind.ARRAY,
}


def format_of(name, **settings):
    feed = Feed(
        name="expenses",
        source_conn_id="source",
        ledger_conn_id="ledger",
        export_location="/exports",
        tables=[{"name": "expense"}],
        tenants=[{"id": "acme", "local_only": True}],
        **({"format": "csv"} if name == "csv" else {"db_type": name}),
        **settings,
    )
    return format_for(feed.for_tenant("acme"))


def column(pg_type, name="v", **fields):
    kind = _KINDS[pg_type.partition("(")[0]]
    numbers = map(int, re.findall(r"\d+", pg_type))
    sizes = dict(zip(["precision", "scale"] if kind is Kind.DECIMAL else ["length"], numbers, strict=False))
    return Column(name, kind, pg_type, **sizes, **fields)


def key(pg_type="integer", name="id", **fields):
    return column(pg_type, name, is_key=True, **fields)


class Memory:
    part_size = None

    def __init__(self):
        self.members = defaultdict(bytes)

    def write(self, data, member=None):
        self.members[member] += data

    def has_room(self, size):
        return True

    @property
    def script(self):
        return self.members[None]


def copied(source, file_format, columns, rows):
    """COPY's output for rows of Python values."""
    with contextlib.closing(source.connect()) as connection, connection.cursor() as cursor:
        form = "(" + ", ".join(f"%s::{each.pg_type}" for each in columns) + ")"
        values = ", ".join(cursor.mogrify(form, row).decode() for row in rows)
        selected = ", ".join(file_format.select(each, identifier(each.name)) for each in columns)
        names = ", ".join(identifier(each.name) for each in columns)
        block = io.BytesIO()
        query = f"SELECT {selected} FROM (VALUES {values}) AS source ({names})"
        cursor.copy_expert(f"COPY ({query}) TO STDOUT WITH ({file_format.copy_options})", block)
        return block.getvalue()


def written(source, file_format, target, rows=(), *, deleted=(), detached=(), title="A test", turn=None):
    """A whole file for one table."""
    output = Memory()
    writer = file_format.writer(output)
    writer.begin([target], title, turn)

    def write(step, columns, values):
        with step as sink:
            if values:
                sink(copied(source, file_format, columns, values))

    if detached:
        write(writer.detach(target, dict.fromkeys(detached)), target.key, deleted)
    if deleted:
        write(writer.early_deletes(target), target.key, deleted)
    write(writer.rows(target), target.columns, rows)
    if deleted:
        write(writer.deletes(target), target.key, deleted)
    writer.end(turn and {target.name: len(rows)})
    return output
