"""What the source's catalog says of a table."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches

from etl_feed.engine.database import Database
from etl_feed.engine.model.columns import Kind
from etl_feed.engine.model.errors import PermanentError
from etl_feed.engine.model.sqltext import identifier
from etl_feed.engine.source.types import SourceType, resolve_types

_FIND = """
    SELECT c.oid, n.nspname, c.relname, c.relkind,
           has_schema_privilege(n.oid, 'USAGE') AND has_any_column_privilege(c.oid, 'SELECT'), current_user
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND lower(c.relname) = lower(%(name)s)
      AND CASE WHEN %(schema)s IS NULL THEN pg_table_is_visible(c.oid) ELSE lower(n.nspname) = lower(%(schema)s) END
"""
# A partition can change in any way while it is detached, so each attachment gets a mark of its own.
_FAMILY = """
    WITH RECURSIVE family (oid, attachment) AS (
        SELECT %(oid)s::oid, NULL::text
        UNION SELECT inhrelid, i.xmin::text FROM pg_inherits i JOIN family ON inhparent = oid
    )
    SELECT c.oid, coalesce(attachment, relfilenode::text), relkind,
           (relkind = 'p' OR amname = 'heap') AND (c.oid <> %(oid)s OR has_table_privilege(c.oid, 'SELECT')),
           ARRAY(SELECT extname::text FROM pg_extension WHERE c.oid = %(oid)s AND extname = ANY(%(extensions)s))
    FROM family JOIN pg_class c USING (oid) LEFT JOIN pg_am am ON am.oid = relam ORDER BY c.oid <> %(oid)s, 1, 2
"""
# These keep a table's rows on other servers, or compressed, where xmin says nothing.
_STORED_ELSEWHERE = {
    "citus": "SELECT true FROM pg_catalog.pg_dist_partition WHERE logicalrelid = %(oid)s::oid",
    "timescaledb": """SELECT true FROM timescaledb_information.hypertables
                      WHERE hypertable_schema = %(schema)s AND hypertable_name = %(name)s""",
}
_COLUMNS = """
    SELECT attname, attnum, attnotnull, attgenerated = 'v', coalesce(collisdeterministic, true),
           has_column_privilege(attrelid, attnum, 'SELECT'), col_description(attrelid, attnum), atttypid, atttypmod
    FROM pg_attribute LEFT JOIN pg_collation c ON c.oid = attcollation
    WHERE attrelid = %s AND attnum > 0 AND NOT attisdropped ORDER BY attnum
"""
_NAMES = """ARRAY(SELECT attname::text FROM unnest({numbers}) WITH ORDINALITY AS k (attnum, position)
                  JOIN pg_attribute a ON (a.attrelid, a.attnum) = ({table}, k.attnum) ORDER BY position)"""
_UNIQUE = f"""
    SELECT indisprimary, {_NAMES.format(numbers="(indkey::smallint[])[0:indnkeyatts - 1]", table="indrelid")}
    FROM pg_index WHERE indrelid = %s AND indisunique AND indisvalid AND indpred IS NULL AND indexprs IS NULL
"""
# A foreign key may stand on the partitions alone.
_FOREIGN_KEYS = f"""
    SELECT DISTINCT {_NAMES.format(numbers="conkey", table="conrelid")}, confrelid,
                    {_NAMES.format(numbers="confkey", table="confrelid")}, to_jsonb(c) @> '{{"conperiod": true}}'
    FROM pg_constraint c WHERE contype = 'f' AND conrelid = ANY(%s::oid[]) ORDER BY 1, 2, 3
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
    names = {"oid": oid, "schema": schema, "name": name, "extensions": list(_STORED_ELSEWHERE)}
    members = source.rows(_FAMILY, names)
    family, (_, _, kind, _, extensions) = {member: mark for member, mark, *_ in members}, members[0]
    is_elsewhere = any(source.value(_STORED_ELSEWHERE[extension], names) for extension in extensions)
    columns = source.rows(_COLUMNS, [oid])
    types = resolve_types(source, [row[-2] for row in columns], [row[-1] for row in columns])
    unique = source.rows(_UNIQUE, [oid])
    # An index covers a table's partitions, but not tables that inherit from it.
    indexes_cover_all = kind == "p" or len(family) == 1
    return Relation(
        oid=oid,
        schema=schema,
        name=name,
        is_derived=kind in ("v", "f"),
        has_transaction_ids=all(in_heap for _, _, _, in_heap, _ in members) and not is_elsewhere,
        family=family,
        encoding=source.encoding,
        columns={
            column: SourceColumn(column, position, not_null, is_virtual, is_exact, is_granted, type, comment)
            for (column, position, not_null, is_virtual, is_exact, is_granted, comment, _, _), type in zip(
                columns, types, strict=True
            )
        },
        primary_key=next((names for primary, names in unique if primary), []),
        unique_keys=[names for _, names in unique if indexes_cover_all],
        foreign_keys=[ForeignKey(*row) for row in source.rows(_FOREIGN_KEYS, [list(family)])],
    )
