"""From the source's types to types that every Postgres has."""

from collections.abc import Sequence
from dataclasses import dataclass

from etl_feed.engine.database import TYPMOD_HEADER, Database
from etl_feed.engine.model.columns import INTEGER_KINDS, Column, Kind

_KINDS = {
    "bool": Kind.BOOLEAN,
    "int2": Kind.SMALLINT,
    "int4": Kind.INTEGER,
    "int8": Kind.BIGINT,
    "numeric": Kind.DECIMAL,
    "float4": Kind.REAL,
    "float8": Kind.DOUBLE,
    "text": Kind.TEXT,
    "varchar": Kind.TEXT,
    "bpchar": Kind.TEXT,
    "bytea": Kind.BYTES,
    "date": Kind.DATE,
    "time": Kind.TIME,
    "timestamp": Kind.TIMESTAMP,
    "timestamptz": Kind.TIMESTAMPTZ,
    "uuid": Kind.UUID,
    "json": Kind.JSON,
    "jsonb": Kind.JSON,
}

# Follows domains to their base and arrays to their element. Arrays in an array, by way of a domain, are not portable.
RESOLVE = r"""
    WITH RECURSIVE chain (position, oid, typmod, arrays, of_domain, depth) AS (
        SELECT position, oid, typmod, 0, false, 0
        FROM unnest({oids}, {typmods}) WITH ORDINALITY AS given (oid, typmod, position)
        UNION ALL
        SELECT position, CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END,
               CASE typtype WHEN 'd' THEN typtypmod ELSE typmod END,
               arrays + (typtype <> 'd')::integer, of_domain OR arrays > 0, depth + 1
        FROM chain JOIN pg_type USING (oid)
        WHERE typtype = 'd' OR typinput = 'array_in'::regproc
    )
    SELECT DISTINCT ON (position) typname, format_type(oid, typmod), typmod, arrays > 0, of_domain,
           arrays < 2 AND typnamespace = 'pg_catalog'::regnamespace AND typtype IN ('b', 'r', 'm')
               AND typname !~ '^(reg|pg_|name$|char$|aclitem$)',
           (SELECT jsonb_object_agg(e.oid::text, enumlabel) FROM pg_enum e WHERE enumtypid = chain.oid),
           typname !~ '^(reg|money$|aclitem$)' AND (typtype IN ('b', 'e') OR typnamespace = 'pg_catalog'::regnamespace)
    FROM chain JOIN pg_type USING (oid)
    ORDER BY position, depth DESC
"""


@dataclass(frozen=True)
class SourceType:
    kind: Kind
    pg_type: str
    needs_cast: bool
    enum_labels: dict[str, str]
    has_stable_text: bool  # false if names or settings shape it, or other types that may change
    length: int | None = None
    precision: int | None = None
    scale: int | None = None

    @property
    def is_integer(self) -> bool:
        return self.kind in INTEGER_KINDS

    def column(self, name: str, *, is_key: bool, declared_type: str | None) -> Column:
        return Column(name, self.kind, self.pg_type, self.length, self.precision, self.scale, is_key, declared_type)

    def value(self, expression: str) -> str:
        return f"{expression}::{self.pg_type}" if self.needs_cast else expression


def resolve_types(source: Database, oids: Sequence[int], typmods: Sequence[int]) -> list[SourceType]:
    query = RESOLVE.format(oids="%s::oid[]", typmods="%s::integer[]")
    return [source_type(*row) for row in source.rows(query, [list(oids), list(typmods)])]


def source_type(
    name: str,
    spelled: str,
    typmod: int,
    is_array: bool,
    of_domain: bool,
    portable: bool,
    labels: dict[str, str] | None,
    stable: bool,
) -> SourceType:
    labels = labels or {}
    needs_cast = not portable or name == "money"  # money prints by the server's locale
    if needs_cast:
        name = spelled = "numeric" if name == "money" else "text"
        typmod = -1
    if is_array:
        # An array of a domain cannot be compared with one of its base type.
        return SourceType(Kind.ARRAY, f"{spelled}[]", needs_cast or of_domain, labels, stable)
    kind = _KINDS.get(name, Kind.OTHER)
    size = typmod - TYPMOD_HEADER
    if kind == Kind.TEXT and size > 0:
        return SourceType(kind, spelled, needs_cast, labels, stable, length=size)
    if kind == Kind.DECIMAL and size > 0:
        precision, scale = size >> 16, size & 0xFFFF
        if scale <= precision:
            return SourceType(kind, spelled, needs_cast, labels, stable, precision=precision, scale=scale)
        spelled = "numeric"  # a negative or oversized scale, which only Postgres 15 and later know
    return SourceType(kind, spelled, needs_cast, labels, stable)
