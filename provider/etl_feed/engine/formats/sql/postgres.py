"""PostgreSQL, loaded by psql. Rows pass through as COPY data, so every value arrives as it is.

Columns keep their types. A domain becomes its base type; an enum, or any other type that is not built in, becomes text.
A receiver that has the source's own types takes the same file.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any, ClassVar

from etl_feed.engine.formats.base import BlockSink, Output, Pointers, Writer
from etl_feed.engine.formats.column_types import Binary, ColumnType, Exact, Floating, Moment, Native, Text
from etl_feed.engine.formats.sql.script import ScriptWriter, digest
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
    unusable_table_names = "^etl_feed_(?:rows_|keys$|unfinished$)"
    max_columns = 1600
    max_key_columns = 32

    def writer(self, output: Output, resume: Mapping[str, Any] | None = None) -> Writer:
        return PostgresWriter(self, output, resume)


_SETTINGS = r"""\set ON_ERROR_STOP on
\set QUIET on
\encoding UTF8
BEGIN;
SET LOCAL client_min_messages = warning;
SET LOCAL TimeZone = 'UTC';
SET CONSTRAINTS ALL DEFERRED;
-- Until the last lines empty this table, no commit succeeds: not even that of psql --single-transaction.
CREATE TEMP TABLE etl_feed_unfinished (n int CONSTRAINT the_file_is_cut_short UNIQUE INITIALLY DEFERRED) ON COMMIT DROP;
INSERT INTO etl_feed_unfinished VALUES (1), (1);
"""

# Only the receiver knows which of its columns are generated, so it builds the statement. ON CONFLICT would need a
# unique index that is not deferrable. One statement lets rows refer to each other; count(*) makes updates go first,
# which frees the unique values that new rows take over.
_ROUTINES = """CREATE OR REPLACE FUNCTION pg_temp.etl_feed_landing(target regclass, staging regclass) RETURNS regclass
LANGUAGE plpgsql AS $$
DECLARE has_rows boolean;
BEGIN
  EXECUTE format('SELECT EXISTS (SELECT FROM %s)', target) INTO has_rows;
  RETURN CASE WHEN has_rows OR row_security_active(target)
    OR EXISTS (SELECT FROM pg_class WHERE oid = target AND relkind = 'v')
    OR EXISTS (SELECT FROM pg_attribute WHERE attrelid = target AND attgenerated <> '') THEN staging ELSE target END;
END $$;
CREATE OR REPLACE PROCEDURE pg_temp.etl_feed_upsert(target regclass, staging regclass, key name[])
LANGUAGE plpgsql AS $$
DECLARE columns text; changes text; same_key text; upsert text;
BEGIN
  SELECT string_agg(quote_ident(attname), ', '),
    string_agg(format('%1$I = s.%1$I', attname), ', ') FILTER (WHERE attname <> ALL (key) AND t.attidentity <> 'a'),
    string_agg(format('t.%1$I = s.%1$I', attname), ' AND ') FILTER (WHERE attname = ANY (key))
  INTO columns, changes, same_key
  FROM pg_attribute s JOIN pg_attribute t USING (attname)
  WHERE s.attrelid = staging AND t.attrelid = target AND s.attnum > 0 AND (t.attgenerated = '' OR attname = ANY (key));
  upsert := format('INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE SELECT %2$s FROM %s s', target, columns, staging);
  IF same_key IS NOT NULL THEN
    EXECUTE format('ANALYZE %s (%I)', staging, key[1]);
    upsert := format('%s WHERE NOT EXISTS (SELECT FROM %s t WHERE %s)', upsert, target, same_key);
    IF changes IS NOT NULL THEN
      upsert := format('WITH etl_feed_rows_updated AS (UPDATE %s t SET %s FROM %s s WHERE %s RETURNING 1) ',
        target, changes, staging, same_key) || upsert || ' AND (SELECT count(*) FROM etl_feed_rows_updated) >= 0';
    END IF;
  END IF;
  EXECUTE upsert;
  EXECUTE format('TRUNCATE %s', staging);
END $$;
"""


class PostgresWriter(ScriptWriter[Postgres]):
    def command(self) -> str:
        return "psql -X -d DATABASE -f FILE"

    def opening(self, targets: Sequence[Target]) -> Iterator[str]:
        yield _SETTINGS
        yield from self.ddl(targets)
        yield _ROUTINES

    def add_column(self, target: Target, column: Column) -> str:
        return f"ALTER TABLE {self.name(target.name)} ADD COLUMN IF NOT EXISTS {self.definition(column)};\n"

    def widen_column(self, target: Target, column: Column) -> str:
        """Only where needed: under a view, Postgres refuses even the type that the column has."""
        table, new_type = self.name(target.name), self.dialect.receiver_type(column)
        alter = f"ALTER TABLE {table} ALTER COLUMN {self.name(column.name)} TYPE {new_type}"
        return (
            f"SELECT {literal(alter)}\nFROM pg_attribute "
            f"WHERE attrelid = {literal(table)}::regclass AND attname = {literal(column.name)} "
            f"AND format_type(atttypid, atttypmod) <> {literal(new_type)} \\gexec\n"
        )

    def rows(self, target: Target) -> AbstractContextManager[BlockSink]:
        """An empty table takes the rows directly, which is the fastest way to load."""
        staging = f"etl_feed_rows_{digest(target.name)}"
        tables = f"{literal(self.name(target.name))}, '{staging}'"
        return self._copy(
            self._stage(staging, target, target.columns)
            + f"SELECT pg_temp.etl_feed_landing({tables}) AS etl_feed_landing \\gset\n"
            + f"COPY :etl_feed_landing ({self.names(target.columns)}) FROM stdin;\n",
            f"CALL pg_temp.etl_feed_upsert({tables}, {array((column.name for column in target.key), 'name')});\n",
        )

    def detach(self, target: Target, pointers: Pointers) -> AbstractContextManager[BlockSink]:
        return self._by_key(target, f"UPDATE {self.name(target.name)} t SET {self.detachments(pointers, 't.')} FROM")

    def deletes(self, target: Target) -> AbstractContextManager[BlockSink]:
        return self._by_key(target, f"DELETE FROM {self.name(target.name)} t USING")

    def end(self) -> None:
        self.write("DELETE FROM etl_feed_unfinished;\n")
        super().end()

    def _by_key(self, target: Target, action: str) -> AbstractContextManager[BlockSink]:
        return self._copy(
            self._stage("etl_feed_keys", target, target.key) + "COPY etl_feed_keys FROM stdin;\n",
            "ANALYZE etl_feed_keys;\n"
            f"{action} etl_feed_keys s WHERE {self.same_key(target)};\n"
            "DROP TABLE etl_feed_keys;\n",
        )

    def _stage(self, staging: str, target: Target, columns: Sequence[Column]) -> str:
        """Shaped from the receiver's own columns, which may be enums or domains where ours are text."""
        source = f"SELECT {self.names(columns)} FROM {self.name(target.name)}"
        return f"CREATE TEMP TABLE IF NOT EXISTS {staging} ON COMMIT DROP AS {source} WITH NO DATA;\n"

    @contextmanager
    def _copy(self, before: str, after: str) -> Iterator[BlockSink]:
        started = False

        def write_block(block: bytes) -> None:
            nonlocal started
            if not started:
                self.write(before)
                started = True
            self.output.write(block)

        yield write_block
        if started:
            self.write("\\.\n", after)


FORMAT = Postgres
