"""PostgreSQL, loaded by psql. Rows pass through as COPY data, so every value arrives as it is.

Columns keep their types. A domain becomes its base type; an enum, or any other type that is not built in, becomes text.
A receiver that has the source's own types takes the same file.
"""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import datetime
from functools import partial
from importlib.resources import files
from typing import ClassVar

from etl_feed.engine.formats.base import BlockSink, Output, Pointers, Writer, runs_of_rows
from etl_feed.engine.formats.column_types import Binary, ColumnType, Exact, Floating, Moment, Native, Text
from etl_feed.engine.formats.sql.position import Notice
from etl_feed.engine.formats.sql.script import ScriptWriter, digest, in_utc, quoted
from etl_feed.engine.formats.type_names import INTEGER_TYPES, TypeTable, decimal_types, tidy
from etl_feed.engine.formats.typed import TypedFormat
from etl_feed.engine.model.columns import Column, Kind, Target
from etl_feed.engine.model.sqltext import array, literal


def _moments(kind: Kind, name: str, zone: str = "") -> TypeTable:
    return {f"{name}{zone}": Moment(kind, days=None), f"{name}(6){zone}": partial(Moment, kind, days=None)}


class PostgresTypes(TypedFormat):
    types: ClassVar[TypeTable] = {
        "boolean": Native(Kind.BOOLEAN),
        **INTEGER_TYPES,
        **dict.fromkeys(["numeric", "decimal"], Exact(holds_nan=True)),
        **decimal_types(1000, holds_nan=True),
        "real": Floating(4, holds_nan=True),
        "double precision": Floating(holds_nan=True),
        **dict.fromkeys(["text", "varchar", "character varying"], Text()),
        **dict.fromkeys(
            ["varchar(10485760)", "character varying(10485760)", "char(10485760)", "character(10485760)"], Text
        ),
        "bytea": Binary(),
        "date": Moment(Kind.DATE, days=None),
        **_moments(Kind.TIME, "time"),
        **_moments(Kind.TIME, "time", " without time zone"),
        **_moments(Kind.TIMESTAMP, "timestamp"),
        **_moments(Kind.TIMESTAMP, "timestamp", " without time zone"),
        **_moments(Kind.TIMESTAMPTZ, "timestamptz"),
        **_moments(Kind.TIMESTAMPTZ, "timestamp", " with time zone"),
        "uuid": Native(Kind.UUID),
        "json": Native(Kind.JSON),
    }
    names_ignore_case = False

    def default_type(self, column: Column) -> str:
        return column.pg_type

    def column_type(self, column: Column) -> ColumnType:
        if tidy(self.receiver_type(column)) == tidy(column.pg_type):
            return Native(column.kind)
        return super().column_type(column)


class Postgres(PostgresTypes):
    name = "postgres"
    max_name_bytes = 63
    unusable_table_names = "^etl_feed_(?:rows_|keys_|unfinished$)"
    max_columns = 1600
    max_key_columns = 32

    def writer(self, output: Output) -> Writer:
        return PostgresWriter(self, output)


_SETTINGS = r"""\set ON_ERROR_STOP on
\set QUIET on
\encoding UTF8
"""
_BEGIN = """BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL client_min_messages = warning;
SET LOCAL TimeZone = 'UTC';
SET CONSTRAINTS ALL DEFERRED;
-- Until the last lines empty this table, no commit succeeds: not even that of psql --single-transaction.
CREATE TEMP TABLE etl_feed_unfinished (n int CONSTRAINT the_file_is_cut_short UNIQUE INITIALLY DEFERRED) ON COMMIT DROP;
INSERT INTO etl_feed_unfinished VALUES (1), (1);
"""
_END_OF_ROWS = "\\.\n"

_NO_RIGHT = (
    "EXCEPTION WHEN insufficient_privilege THEN RAISE insufficient_privilege USING MESSAGE = SQLERRM, HINT = "
    "'Load one file with a login that may create tables, or ask the sender to set create_tables: false.';"
)


class PostgresWriter(ScriptWriter[Postgres]):
    """Rows and keys go into temporary tables, from which the routines of postgres_routines.sql take them."""

    ddl_commits = False

    def __init__(self, dialect: Postgres, output: Output) -> None:
        super().__init__(dialect, output)
        self._copying: Target | None = None  # whose COPY is open: all its batches make one upsert
        self._open_copy = ""  # the statement whose rows are being written
        self._leaving: set[str] = set()  # the tables whose deleted keys have been copied

    def command(self) -> str:
        return "psql -X -d DATABASE -f FILE"

    def settings(self) -> list[str]:
        return [_SETTINGS]

    def start_transaction(self) -> list[str]:
        return [_BEGIN, files(__package__).joinpath("postgres_routines.sql").read_text()]

    def text(self, text: str) -> str:
        return literal(text) if "\\" in text else quoted(text)

    def moment(self, time: datetime) -> str:
        return f"'{in_utc(time)}+00'"

    def say(self, notice: Notice) -> str:
        return self._raise("WARNING", notice)

    def refuse(self, notice: Notice) -> str:
        return self._raise("EXCEPTION", notice)

    def skip(self, notice: Notice) -> str:
        return (
            f"SELECT count(*) > 0 AS etl_feed_skip, max(etl_feed) AS etl_feed FROM ({notice.query}) notice \\gset\n"
            "\\if :etl_feed_skip\n\\echo :etl_feed\nROLLBACK;\n\\quit\n\\endif\n"
        )

    def create_schema(self, schema: str) -> str:
        return self._create(f"to_regnamespace({self.text(self.name(schema))})", f"SCHEMA {self.name(schema)}")

    def create_table(self, target: Target) -> str:
        schema = self.text(self.schema) if self.schema else "coalesce(current_schema(), '')"
        found = f"to_regclass(format('%I.%I', {schema}, {self.text(target.name)}))"
        return self._create(found, f"TABLE {self.table(target.name)} {self.table_body(target)}")

    def add_column(self, target: Target, column: Column) -> str:
        return f"ALTER TABLE {self.table(target.name)} ADD COLUMN IF NOT EXISTS {self.definition(column)};\n"

    def widen_column(self, target: Target, column: Column) -> str:
        """Only where needed: under a view, Postgres refuses even the type that the column has."""
        table, new_type = self.table(target.name), self.dialect.receiver_type(column)
        alter = f"ALTER TABLE {table} ALTER COLUMN {self.name(column.name)} TYPE {new_type}"
        return (
            f"SELECT {literal(alter)}\nFROM pg_attribute "
            f"WHERE attrelid = {literal(table)}::regclass AND attname = {literal(column.name)} "
            f"AND format_type(atttypid, atttypmod) <> {literal(new_type)} \\gexec\n"
        )

    def rows(self, target: Target) -> AbstractContextManager[BlockSink]:
        """An empty table takes the rows directly, which is the fastest way to load."""

        def write(block: bytes) -> None:
            if self._copying != target:
                staging = _rows_of(target)
                landing = f"pg_temp.etl_feed_landing({self._regclass(target)}, '{staging}')"
                if self.output.part_size and any(referrer.table == target.name for referrer in target.referrers):
                    landing = f"'{staging}'"  # rows that point to each other must arrive in one statement
                self.write(self._stage(staging, target, target.columns), f"SELECT {landing} AS etl_feed \\gset\n")
                self._start_copy(f"COPY :etl_feed ({self.names(target.columns)}) FROM stdin;\n")
                self._copying = target
            self._copy(block)

        return nullcontext(write)

    def detach(self, target: Target, pointers: Pointers) -> AbstractContextManager[BlockSink]:
        return self._by_key(target, f"UPDATE {self.table(target.name)} t SET {self.detachments(pointers, 't.')} FROM")

    def early_deletes(self, target: Target) -> AbstractContextManager[BlockSink]:
        unreferenced = f" || pg_temp.etl_feed_unreferenced({self._regclass(target)})"
        return self._by_key(target, f"DELETE FROM {self.table(target.name)} t USING", unreferenced)

    def deletes(self, target: Target) -> AbstractContextManager[BlockSink]:
        return self._by_key(target, f"DELETE FROM {self.table(target.name)} t USING")

    def commit(self) -> str:
        return "DELETE FROM etl_feed_unfinished;\nCOMMIT;\n"

    def write(self, *text: str) -> None:
        if target := self._copying:
            self._copying = None
            leaving = f"'{_keys_of(target)}'" if target.name in self._leaving else "NULL"
            arguments = f"{self._regclass(target)}, '{_rows_of(target)}', {leaving}, {_key_names(target)}"
            self._end_copy(f"CALL pg_temp.etl_feed_upsert({arguments});\n")
        super().write(*text)

    def seam(self, name: str) -> tuple[str, str]:
        ending, start = super().seam(name)
        return (_END_OF_ROWS if self._open_copy else "") + ending, _SETTINGS + start + self._open_copy

    def _ddl(self) -> Iterator[str]:
        yield from super()._ddl()
        if len(self.targets) > 1 and (keyless := [target for target in self.targets if not target.key]):
            yield self.refuse(self._would_double(keyless))

    def _would_double(self, keyless: Sequence[Target]) -> Notice:
        """A table's rows include its heirs'. Only a key can tell that they are there already."""
        parents, all_tables = (
            ", ".join(f"to_regclass({self._regclass(t)})" for t in some) for some in (keyless, self.targets)
        )
        family = (
            f"(WITH RECURSIVE f AS (SELECT inhparent, inhrelid FROM pg_inherits WHERE inhparent IN ({parents})"
            " UNION SELECT f.inhparent, i.inhrelid FROM f JOIN pg_inherits i ON i.inhparent = f.inhrelid) TABLE f) p"
        )
        text = self.text(
            "%s inherits from %s, which has no key, so its rows would be there twice. "
            "End that with ALTER TABLE ... NO INHERIT, or ask the sender to leave one of the two out."
        )
        return Notice(f"format({text}, inhrelid::regclass, inhparent::regclass)", family, f"inhrelid IN ({all_tables})")

    def _start_copy(self, statement: str) -> None:
        self.write(statement)
        self._open_copy = statement

    def _copy(self, block: bytes) -> None:
        for run in runs_of_rows(block, self.output):
            self.put(run)

    def _end_copy(self, then: str) -> None:
        self.put((_END_OF_ROWS + then).encode())
        self._open_copy = ""

    @contextmanager
    def _by_key(self, target: Target, action: str, also: str = "") -> Iterator[BlockSink]:
        keys, copied_before = _keys_of(target), target.name in self._leaving

        def write(block: bytes) -> None:
            if target.name not in self._leaving:
                self.write(self._stage(keys, target, target.key))
                self._start_copy(f"COPY {keys} FROM stdin;\n")
                self._leaving.add(target.name)
            if not copied_before:
                self._copy(block)

        yield write
        if target.name in self._leaving:
            same_key = f"pg_temp.etl_feed_same_key({self._regclass(target)}, {_key_names(target)}, true)"
            if not copied_before:
                self._end_copy(f"ANALYZE {keys};\n")
            self.write(f"SELECT {literal(f'{action} {keys} s WHERE ')} || {same_key}{also} \\gexec\n")

    def _stage(self, staging: str, target: Target, columns: Sequence[Column]) -> str:
        """Shaped from the receiver's own columns, which may be enums or domains where ours are text."""
        source = f"SELECT {self.names(columns)} FROM {self.table(target.name)}"
        return f"CREATE TEMP TABLE IF NOT EXISTS {staging} ON COMMIT DROP AS {source} WITH NO DATA;\n"

    def _regclass(self, target: Target) -> str:
        return literal(self.table(target.name))

    def _raise(self, level: str, notice: Notice) -> str:
        return _do(f"DECLARE m text; BEGIN FOR m IN {notice.query} LOOP RAISE {level} '%', m; END LOOP; END")

    def _create(self, found: str, what: str) -> str:
        return _do(f"BEGIN IF {found} IS NULL THEN\nCREATE {what};\nEND IF; {_NO_RIGHT} END")


def _do(code: str) -> str:
    tag = f"$etl{digest(code)}$"  # which no name in the code can hold
    return f"DO {tag} {code} {tag};\n"


def _rows_of(target: Target) -> str:
    return f"etl_feed_rows_{digest(target.name)}"


def _keys_of(target: Target) -> str:
    return f"etl_feed_keys_{digest(target.name)}"


def _key_names(target: Target) -> str:
    return array((column.name for column in target.key), "name")


FORMAT = Postgres
