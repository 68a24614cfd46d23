"""The query for `tenants_from`: of the table that lists the tenants, or of their schemas."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from pydantic import TypeAdapter, ValidationError

from etl_feed.engine.database import Database
from etl_feed.engine.feed.names import TenantId
from etl_feed.engine.feed.queried import MAX_TENANTS
from etl_feed.engine.model.sqltext import identifier, literal
from etl_feed.engine.source.catalog import Relation

_IDS = TypeAdapter(list[TenantId])


@dataclass(frozen=True)
class TenantQuery:
    sql: str
    ids: list[str]  # that it gives today


@dataclass(frozen=True)
class TenantSchemas:
    names: list[str]  # the first has the usual tables
    query: TenantQuery


def query_of_register(
    source: Database, register: Relation, key: str, slugs: Sequence[str], stem: str
) -> TenantQuery | None:
    """With the first id that suits every row. A name is no id, since it may change."""
    for id_sql in [*map(_name, slugs), f"{literal(f'{stem}_')} || {_name(key)}"]:
        sql = f"SELECT {id_sql} AS id, {_name(key)} AS value\nFROM {register.sql}"
        if query := _tried(
            source, sql + ("" if register.columns[key].not_null else f" WHERE {_name(key)} IS NOT NULL")
        ):
            return query
    return None


def tenant_schemas(source: Database, tables: Iterable[tuple[str, str]]) -> TenantSchemas | None:
    """Several schemas with the same tables, give or take those of a migration that is under way."""
    by_schema: dict[str, set[str]] = {}
    for schema, name in tables:
        by_schema.setdefault(schema, set()).add(name)
    kinds = Counter(frozenset(names) for schema, names in by_schema.items() if schema != "public")
    usual, count = max(kinds.items(), key=lambda kind: (kind[1], len(kind[0])), default=(frozenset(), 0))
    if count < 2:
        return None
    alike = [
        schema for schema, names in by_schema.items() if schema != "public" and 2 * len(names & usual) > len(usual)
    ]
    mark = min(usual, key=lambda name: (sum(name not in by_schema[schema] for schema in alike), name))
    holders = source.rows(
        "SELECT nspname FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace WHERE relname = %s", [mark]
    )
    others = ", ".join(map(literal, sorted({"public", *(schema for (schema,) in holders)} - {*alike})))
    rest = (
        f"AS id, nspname AS source_schema\nFROM pg_namespace n\nWHERE nspname NOT IN ({others})\n"
        f"  AND EXISTS (SELECT FROM pg_class WHERE relnamespace = n.oid AND relname = {literal(mark)})"
    )
    for id_sql in ("nspname", "regexp_replace(nspname, '[^A-Za-z0-9_]', '_', 'g')", "'tenant_' || md5(nspname)"):
        if query := _tried(source, f"SELECT {id_sql} {rest}"):
            return TenantSchemas(sorted(alike, key=lambda schema: by_schema[schema] != usual), query)
    return None


def _tried(source: Database, sql: str) -> TenantQuery | None:
    sql += "\nORDER BY 1"
    ids = [found for (found,) in source.rows(f"SELECT id::text FROM ({sql}) t LIMIT {MAX_TENANTS + 1}")]
    try:
        _IDS.validate_python(ids)
    except ValidationError:
        return None
    return TenantQuery(sql, ids) if 0 < len({found.lower() for found in ids}) == len(ids) <= MAX_TENANTS else None


def _name(column: str) -> str:
    return column if re.fullmatch(r"id|slug|subdomain|handle|[a-z]+_(id|slug)", column) else identifier(column)
