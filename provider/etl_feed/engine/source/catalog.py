"""What the source's catalog says of a table."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import lru_cache
from typing import Any

from etl_feed.engine.database import Database
from etl_feed.engine.model.columns import Kind
from etl_feed.engine.model.errors import EtlFeedError, PermanentError
from etl_feed.engine.model.sqltext import identifier
from etl_feed.engine.source.types import RESOLVE, SourceType, source_type

_FIND = """
    SELECT c.oid, n.nspname, c.relname, c.relkind,
           has_schema_privilege(n.oid, 'USAGE') AND has_any_column_privilege(c.oid, 'SELECT'), current_user
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND lower(c.relname) = lower(%(name)s)
      AND CASE WHEN %(schema)s IS NULL THEN pg_table_is_visible(c.oid) ELSE lower(n.nspname) = lower(%(schema)s) END
"""
# The next queries are about the table t. A partition can change in any way while it is detached, so each attachment
# gets a mark of its own.
_FAMILY = """
    WITH RECURSIVE family (oid, attachment) AS (
        SELECT t.oid, NULL::text
        UNION SELECT inhrelid, i.xmin::text FROM pg_inherits i JOIN family ON inhparent = oid
    )
    SELECT c.oid, coalesce(attachment, relfilenode::text) AS mark, relkind,
           (relkind = 'p' OR amname = 'heap') AND (c.oid <> t.oid OR has_table_privilege(c.oid, 'SELECT')) AS in_heap
    FROM family JOIN pg_class c USING (oid) LEFT JOIN pg_am am ON am.oid = relam ORDER BY c.oid <> t.oid, 1, 2
"""
# These keep a table's rows on other servers, or compressed, where xmin says nothing.
_STORED_ELSEWHERE = {
    "citus": "SELECT true FROM pg_catalog.pg_dist_partition WHERE logicalrelid = %(oid)s::oid",
    "timescaledb": """SELECT true FROM timescaledb_information.hypertables
                      WHERE hypertable_schema = %(schema)s AND hypertable_name = %(name)s""",
}
_COLUMNS = """
    SELECT attname, attnum, attnotnull, attgenerated = 'v', coalesce(collisdeterministic, true),
           has_column_privilege(attrelid, attnum, 'SELECT'), col_description(attrelid, attnum)
    FROM pg_attribute LEFT JOIN pg_collation c ON c.oid = attcollation
    WHERE attrelid = t.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum
"""
_OF_COLUMNS = (
    "ARRAY(SELECT {} FROM pg_attribute WHERE attrelid = t.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum)"
)
_TYPES = RESOLVE.format(oids=_OF_COLUMNS.format("atttypid"), typmods=_OF_COLUMNS.format("atttypmod"))
_NAMES = """ARRAY(SELECT attname::text FROM unnest({numbers}) WITH ORDINALITY AS k (attnum, position)
                  JOIN pg_attribute a ON (a.attrelid, a.attnum) = ({table}, k.attnum) ORDER BY position)"""
_UNIQUE = f"""
    SELECT indisprimary, {_NAMES.format(numbers="(indkey::smallint[])[0:indnkeyatts - 1]", table="indrelid")}
    FROM pg_index WHERE indrelid = t.oid AND indisunique AND indisvalid AND indpred IS NULL AND indexprs IS NULL
"""
# A foreign key may stand on the partitions alone.
_FOREIGN_KEYS = f"""
    SELECT DISTINCT {_NAMES.format(numbers="conkey", table="conrelid")}, confrelid,
                    {_NAMES.format(numbers="confkey", table="confrelid")}, to_jsonb(c) @> '{{"conperiod": true}}'
    FROM pg_constraint c WHERE contype = 'f' AND conrelid = ANY(family.oids) ORDER BY 1, 2, 3
"""
_LISTS = ", ".join(f"(SELECT json_agg(q) FROM ({query}) q)" for query in (_COLUMNS, _TYPES, _UNIQUE, _FOREIGN_KEYS))
# All of it as one text, which is understood only once for as long as it stays the same.
_DESCRIBE = f"""
    SELECT t.place, json_build_array(t.oid, t.schema, t.name, family.members, {_LISTS})::text,
           ARRAY(SELECT extname::text FROM pg_extension WHERE extname = ANY(%(extensions)s))
    FROM (TABLES) t (place, oid, schema, name),
         LATERAL (SELECT json_agg(q) AS members, array_agg(oid) AS oids FROM ({_FAMILY}) q) family
"""
# Through an index, which counts where thousands of schemas have a table of that name.
_AS_WRITTEN = """
    SELECT place, c.oid, nspname, relname
    FROM unnest(%(schemas)s::name[], %(names)s::name[]) WITH ORDINALITY wanted (schema, name, place), LATERAL (
        SELECT c.oid, nspname, relname FROM pg_namespace n JOIN pg_class c ON (relname, relnamespace) = (name, n.oid)
        WHERE nspname = ANY(CASE WHEN schema IS NULL THEN current_schemas(true) ELSE ARRAY[schema] END)
          AND relkind IN ('r', 'p', 'v', 'm', 'f') AND (schema IS NOT NULL OR pg_table_is_visible(c.oid))
          AND has_schema_privilege(n.oid, 'USAGE') AND has_any_column_privilege(c.oid, 'SELECT') OFFSET 0
    ) c
"""


@dataclass(frozen=True)
class SourceColumn:
    name: str
    position: int
    not_null: bool
    is_virtual: bool  # worked out when it is read
    has_exact_collation: bool
    is_granted: bool
    type: SourceType
    comment: str | None = field(default=None, repr=False)  # not in the text that stamps are salted with

    @property
    def is_compared_exactly(self) -> bool:
        """Whether equal values are spelled alike."""
        is_exact_kind = self.type.is_integer or self.type.kind in (Kind.UUID, Kind.TEXT)
        return is_exact_kind and self.has_exact_collation and not self.type.needs_cast


@dataclass(frozen=True)
class ForeignKey:
    columns: list[str]
    parent_oid: int
    parent_columns: list[str]
    is_temporal: bool


@dataclass(frozen=True)
class Relation:
    oid: int
    schema: str
    name: str
    is_derived: bool  # a view or a foreign table
    has_transaction_ids: bool  # its rows are in this server's heap, and the role may read their xmin
    family: dict[int, str]  # itself, and its partitions or heirs, each with a mark that changes when it is replaced
    encoding: str  # of its database
    columns: dict[str, SourceColumn]
    primary_key: list[str]
    unique_keys: list[list[str]]
    foreign_keys: list[ForeignKey]

    @property
    def sql(self) -> str:
        return identifier(self.schema, self.name)

    @property
    def granted_part(self) -> "Relation":
        """Without the columns that the role may not read, and the keys that have one."""
        columns = {name: column for name, column in self.columns.items() if column.is_granted}
        return replace(
            self,
            columns=columns,
            primary_key=self.primary_key if columns.keys() >= set(self.primary_key) else [],
            unique_keys=[key for key in self.unique_keys if columns.keys() >= set(key)],
            foreign_keys=[key for key in self.foreign_keys if columns.keys() >= set(key.columns)],
        )

    def __str__(self) -> str:
        return f"{self.schema}.{self.name}"


def match_name(wanted: str, names: Collection[str]) -> str | None:
    """The name as written or, failing that, the only one that differs from it in letter case alone."""
    if wanted in names:
        return wanted
    matches = [name for name in names if name.casefold() == wanted.casefold()]
    return matches[0] if len(matches) == 1 else None


def suggestion(wanted: str, names: Collection[str]) -> str:
    return "".join(f" Did you mean {name}?" for name in get_close_matches(wanted, names, n=1))


def find_relations(source: Database, names: Sequence[Sequence[str]]) -> list[Relation | None]:
    """In one query, those that are written with their own letter case and may be read. `find_relation` knows more."""
    schemas = [parts[0] if len(parts) > 1 else None for parts in names]
    found = _describe_all(source, _AS_WRITTEN, {"schemas": schemas, "names": [parts[-1] for parts in names]})
    return [found.get(place) for place in range(1, len(names) + 1)]


def find_relation(source: Database, name_parts: Sequence[str]) -> Relation:
    written = ".".join(name_parts)
    schema = name_parts[0] if len(name_parts) > 1 else None
    found = source.rows(_FIND, {"schema": schema, "name": name_parts[-1]})
    exact = [row for row in found if row[2] == name_parts[-1] and schema in (None, row[1])]
    if not found:
        names = source.rows(
            "SELECT relname FROM pg_class WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND relname !~ '^pg_'"
        )
        hint = suggestion(name_parts[-1], {name for (name,) in names} - {name_parts[-1]})
        raise PermanentError(f"Table {written} is not in {source.label}.{hint or ' Check its name and schema.'}")
    if len(exact or found) > 1:
        choices = " or ".join(f"{row[1]}.{row[2]}" for row in found)
        raise PermanentError(f"Table {written} could be {choices}. Write it with the letter case that it has.")
    oid, schema_name, name, _, readable, role = (exact or found)[0]
    if not readable:
        raise PermanentError(
            f"Role {role} may not read {schema_name}.{name}. Run: GRANT USAGE ON SCHEMA {identifier(schema_name)} "
            f"TO {identifier(role)}; GRANT SELECT ON {identifier(schema_name, name)} TO {identifier(role)}; "
            "SELECT on the columns that the feed reads is enough."
        )
    return describe(source, oid, schema_name, name)


def tables_with_column(source: Database, column: str, besides: Sequence[Relation]) -> list[str]:
    """In the schemas of `besides`, the newest first. Partitions and heirs count with their parents."""
    rows = source.rows(
        """SELECT c.oid::regclass::text FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
           WHERE relkind IN ('r', 'p') AND nspname = ANY(%s) AND c.oid <> ALL(%s::oid[])
           AND NOT EXISTS (SELECT FROM pg_inherits WHERE inhrelid = c.oid)
           AND EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND lower(attname) = lower(%s))
           ORDER BY c.oid DESC""",
        [[relation.schema for relation in besides], [relation.oid for relation in besides], column],
    )
    return [name for (name,) in rows]


def describe(source: Database, oid: int, schema: str, name: str) -> Relation:
    table = "SELECT 1, %(oid)s::oid, %(schema)s::text, %(name)s::text"
    return _describe_all(source, table, {"oid": oid, "schema": schema, "name": name})[1]


def _describe_all(source: Database, tables: str, arguments: dict[str, Any]) -> dict[int, Relation]:
    found, arguments = {}, {**arguments, "extensions": list(_STORED_ELSEWHERE)}
    for place, text, extensions in source.rows(_DESCRIBE.replace("TABLES", tables), arguments):
        relation = _relation(text, source.encoding)
        names = {"oid": relation.oid, "schema": relation.schema, "name": relation.name}
        is_elsewhere = any(source.value(_STORED_ELSEWHERE[extension], names) for extension in extensions)
        found[place] = replace(relation, has_transaction_ids=False) if is_elsewhere else relation
    return found


@lru_cache(maxsize=2000)
def _relation(text: str, encoding: str) -> Relation:
    oid, schema, name, *lists = json.loads(text, object_pairs_hook=list)
    members, columns, types, unique, foreign_keys = (
        [[value for _, value in row] for row in rows or ()] for rows in lists
    )
    if not members:
        raise EtlFeedError(f"Table {schema}.{name} was dropped just now. Run it again.")
    kind = members[0][2]
    # An index covers a table's partitions, but not tables that inherit from it.
    indexes_cover_all = kind == "p" or len(members) == 1
    resolved = (source_type(*row, dict(labels or ()), stable) for *row, labels, stable in types)  # type: ignore[call-arg]
    return Relation(
        oid=int(oid),
        schema=schema,
        name=name,
        is_derived=kind in ("v", "f"),
        has_transaction_ids=all(in_heap for *_, in_heap in members),
        family={int(member): mark for member, mark, *_ in members},
        encoding=encoding,
        columns={
            column: SourceColumn(column, position, not_null, is_virtual, is_exact, is_granted, type, comment)
            for (column, position, not_null, is_virtual, is_exact, is_granted, comment), type in zip(
                columns, resolved, strict=True
            )
        },
        primary_key=next((names for primary, names in unique if primary), []),
        unique_keys=[names for _, names in unique if indexes_cover_all],
        foreign_keys=[ForeignKey(own, int(parent), theirs, temporal) for own, parent, theirs, temporal in foreign_keys],
    )
