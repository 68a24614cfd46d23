"""What release 0.1.0 kept of a table's columns, expressions and filter. Nothing in its recipe may change."""

import hashlib
import json
from collections.abc import Iterable, Mapping

from etl_feed.engine.model.columns import Column
from etl_feed.engine.source.catalog import Relation


def old_fingerprint(
    relation: Relation,
    columns: Iterable[Column],
    expressions: Mapping[str, str],
    *,
    where: str | None,
    tenant_column: str | None,
    value: str,
    file_format: str,
) -> str:
    positions = {name: column.position for name, column in relation.columns.items()}
    described = [
        [c.name, c.pg_type, c.is_key, c.declared_type, positions.get(c.name), expressions.get(c.name)]
        for c in sorted(columns, key=lambda column: column.name)
    ]
    has_key = any(is_key for _, _, is_key, *_ in described)
    facts = [described if has_key else [], where, tenant_column, value, file_format]
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:24]
