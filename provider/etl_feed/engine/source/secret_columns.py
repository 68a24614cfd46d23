"""Sampling the source, to find the columns that look secret."""

from collections.abc import Iterable
from functools import cache, partial

from etl_feed.engine.database import Database
from etl_feed.engine.model.columns import Kind
from etl_feed.engine.model.secrecy import Suspect
from etl_feed.engine.model.sqltext import identifier
from etl_feed.engine.source.catalog import Relation, describe

_PAGES, _VALUES, _STORED_BYTES, _LONGEST_VALUE = 1000, 10_000, 1 << 20, 1 << 18

_SHARE_OF_PAGES = f"""
    SELECT least(100, 100.0 * {_PAGES} * current_setting('block_size')::integer / (1 + sum(pg_relation_size(oid))))
    FROM unnest(%s::oid[]) AS family (oid)
"""
_READABLE = """
    SELECT c.oid, nspname, relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE c.oid = %s AND has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT')
      AND NOT row_security_active(c.oid)
"""
# The values are shuffled in a fixed way, so that a second look gives the same answer. Only the chosen are unpacked.
_SAMPLE = f"""
    SELECT DISTINCT substr({{as_bytes}}, 1, {_LONGEST_VALUE}) FROM (
        SELECT v, sum(pg_column_size(v)) OVER (ORDER BY turn ROWS UNBOUNDED PRECEDING) - pg_column_size(v) AS before
        FROM (SELECT v, hashint8(row_number() OVER ()) AS turn FROM ({{pool}}) pool (v)
              ORDER BY turn LIMIT {_VALUES}) shuffled
    ) counted WHERE before < {_STORED_BYTES}
"""


def secret_columns(
    source: Database, relation: Relation, columns: Iterable[str], *, scope: str | None = None
) -> dict[str, str]:
    """Those of the columns that look secret, and why. The rows in `scope` are searched, besides the sample."""
    suspect = _suspect(source, relation, scope)
    reasons = {name: _why_secret(source, relation, suspect, name, frozenset()) for name in columns}
    return {name: reason for name, reason in reasons.items() if reason}


def _why_secret(
    source: Database, relation: Relation, suspect: Suspect, column: str, seen: frozenset[tuple[int, str]]
) -> str | None:
    kind = relation.columns[column].type
    if kind.enum_labels or (relation.oid, column) in seen:
        return None
    if reason := suspect.why_secret(column):
        return reason
    if kind.kind not in (Kind.TEXT, Kind.UUID, Kind.BYTES):
        return None
    for key in (key for key in relation.foreign_keys if column in key.columns):
        for found in source.rows(_READABLE, [key.parent_oid]):
            parent, theirs = describe(source, *found), key.parent_columns[key.columns.index(column)]
            if _why_secret(source, parent, _suspect(source, parent, None), theirs, seen | {(relation.oid, column)}):
                return f"it points to {parent.name}.{theirs}"
    return None


def _suspect(source: Database, relation: Relation, scope: str | None) -> Suspect:
    return Suspect(
        name=relation.name,
        kinds={name: column.type.kind for name, column in relation.columns.items()},
        key=relation.primary_key,
        pointers={name for key in relation.foreign_keys for name in key.columns},
        sample=cache(partial(_sample, source, relation, scope)),
    )


def _sample(source: Database, relation: Relation, scope: str | None, column: str) -> set[str]:
    if not relation.columns[column].is_granted:
        return set()
    name, kind = identifier(column), relation.columns[column].type.kind
    select, pools = f"SELECT {name} FROM {relation.sql}", []
    if relation.has_transaction_ids:
        percent = source.value(_SHARE_OF_PAGES, [list(relation.family)])
        pools.append(f"{select} TABLESAMPLE SYSTEM ({percent}) REPEATABLE (0) WHERE {name} IS NOT NULL")
    if scope or not pools:
        pools.append(f"{select} WHERE {scope or 'true'} AND {name} IS NOT NULL LIMIT {_VALUES}")
    # As bytes, since a SQL_ASCII database may hold text that is not UTF-8.
    text = "array_to_string(v, E'\\n')" if kind == Kind.ARRAY else "v::text"
    as_bytes = "v" if kind == Kind.BYTES else f"convert_to({text}, 'SQL_ASCII')"
    values = {
        _text(bytes(value), is_binary=kind == Kind.BYTES)
        for pool in pools
        for (value,) in source.rows(_SAMPLE.format(as_bytes=as_bytes, pool=pool))
    }
    if kind == Kind.ARRAY:
        values = {element for value in values for element in value.split("\n")}
    return {value.strip('" ') for value in values} - {"", "{}", "[]", "null"}


def _text(value: bytes, *, is_binary: bool) -> str:
    text = value.decode(errors="replace")
    return value.hex() if is_binary and len(value) <= 256 and not text.isascii() else text
