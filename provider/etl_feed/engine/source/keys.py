"""How the record spells a row's key, in characters that no format of COPY escapes.

An integer or a uuid stands as it is. Any other key is the text of an array of its columns, in hex. A row without a key
has `~` and a hash of its values and, from the second of several equal rows on, its number among them.
"""

import re
from collections.abc import Collection, Iterable, Mapping

from etl_feed.engine.model.columns import INTEGER_KINDS, Kind
from etl_feed.engine.model.errors import PermanentError
from etl_feed.engine.model.sqltext import array, literal
from etl_feed.engine.source.encodings import UNCHECKED
from etl_feed.engine.source.plan import TablePlan

HASH_MARK, HASH_LENGTH = b"~", 33
# 1.0 and 1.00 are one key, as are 0 and -0.
_ONE_SPELLING = {Kind.DECIMAL: "trim_scale({})", Kind.REAL: "({} + '0')", Kind.DOUBLE: "({} + '0')"}


def is_plain(plan: TablePlan) -> bool:
    key = plan.target.key
    return len(key) == 1 and (key[0].kind in (*INTEGER_KINDS, Kind.UUID) or key[0].scale == 0)


def key_of(plan: TablePlan, values: Mapping[str, str] | None = None) -> str:
    """The SQL for a row's key, or for the key that these values of its columns make."""
    if not plan.target.key:
        return hash_of(compared_values(plan))
    if is_plain(plan):
        [name] = plan.shape.key
        if values:
            return f"({values[name]})::text"
        return plan.values[name] if is_never_null(plan, name) else f"coalesce(({plan.values[name]})::text, 'NULL')"
    kinds = {column.name: column.kind for column in plan.target.key}
    parts = [_ONE_SPELLING.get(kinds[name], "({})").format((values or plan.values)[name]) for name in plan.shape.key]
    encoding = UNCHECKED if plan.relation.encoding == UNCHECKED else "UTF8"
    return f"encode(convert_to(ARRAY[{', '.join(f'{part}::text' for part in parts)}]::text, '{encoding}'), 'hex')"


def is_never_null(plan: TablePlan, name: str) -> bool:
    return plan.key_is_unique and plan.relation.columns[name].not_null


def compared_values(plan: TablePlan) -> list[str]:
    return [value for name, value in plan.values.items() if name not in plan.ignored]


def hash_of(values: Iterable[str]) -> str:
    text = f"convert_to(ROW({', '.join(values)})::text, '{UNCHECKED}')"
    return f"{literal(HASH_MARK.decode())} || encode(substr(sha256({text}), 1, 16), 'hex')"


def readable(plan: TablePlan, key: bytes) -> str:
    """As the text of an array, which is how rejects are stored."""
    if not plan.target.key:
        return f"{{{key[1:HASH_LENGTH].decode()}}}"
    try:
        return f"{{{key.decode()}}}" if is_plain(plan) else bytes.fromhex(key.decode()).decode()
    except UnicodeDecodeError as error:
        spelled = shown(plan, error.object.decode(errors="backslashreplace"))
        raise PermanentError(
            f"Table {plan.table.name} has the key {spelled}, which is not UTF-8. Correct it at the source.",
            code="not_utf8",
        ) from None


def from_readable(plan: TablePlan, text: str) -> bytes:
    if not plan.target.key:
        return HASH_MARK + text[1:-1].encode()
    return text[1:-1].encode() if is_plain(plan) else text.encode().hex().encode()


def key_rows(plan: TablePlan, keys: Collection[bytes]) -> str:
    """A query with a row for each key, in a column `key` of type text[]."""
    return f"SELECT unnest({array((readable(plan, key) for key in keys), 'text')})::text[] AS key"


def is_found_by_index(plan: TablePlan) -> bool:
    return plan.key_is_unique and not any(
        plan.types[name].needs_cast or not is_never_null(plan, name) for name in plan.shape.key
    )


def has_key_in(plan: TablePlan, keys: Collection[bytes]) -> str:
    """A subquery, since Postgres would copy a literal array for each partition."""
    if not is_found_by_index(plan):
        return f"({key_of(plan)})::text IN (SELECT unnest({array((key.decode() for key in keys), 'text')}))"
    typed = (f"(key[{n}])::{plan.types[name].pg_type}" for n, name in enumerate(plan.shape.key, 1))
    return f"({', '.join(plan.key_values)}) IN (SELECT {', '.join(typed)} FROM ({key_rows(plan, keys)}) etl_keys)"


def holds_null(plan: TablePlan, key: bytes) -> bool:
    """In an array's text, the word NULL has quotes unless it is one."""
    return "NULL" in re.sub(r'"(?:[^"\\]|\\.)*"', "", readable(plan, key)[1:-1], flags=re.DOTALL).split(",")


def shown(plan: TablePlan, text: str) -> str:
    """A readable key, for a message."""
    return f"({','.join(plan.shape.key) or 'hash of the row'})=({text[1:-1][:200]})"
