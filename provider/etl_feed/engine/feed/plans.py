"""A tenant's own part of the feed's tables, and the schema that it finds them in."""

import re
from collections.abc import Iterator, Sequence
from typing import Annotated

from pydantic import AfterValidator

from etl_feed.engine.feed.problems import Problem, quoted, suggestion
from etl_feed.engine.feed.sql import MAX_NAME_BYTES
from etl_feed.engine.feed.tables import Table
from etl_feed.engine.feed.values import Line

_PLACEHOLDER = re.compile(r"\{(tenant|value)\}")
_NOBODYS = re.compile(r"pg_.*|information_schema|etl_feed|\$user", re.IGNORECASE)


def _schema_pattern(text: str) -> str:
    if re.search("[{}]", _PLACEHOLDER.sub("", text)):
        raise ValueError(f"{quoted(text)} may hold no placeholder but {{tenant}} and {{value}}")
    return text


SchemaPattern = Annotated[Line, AfterValidator(_schema_pattern)]


def varies(pattern: str | None) -> bool:
    return bool(pattern and _PLACEHOLDER.search(pattern))


def schema_for(pattern: str | None, tenant: str, value: str) -> str | None:
    return pattern and _PLACEHOLDER.sub(lambda found: tenant if found[1] == "tenant" else value, pattern)


def schema_problems(pattern: str | None, tenant: str, value: str) -> Iterator[Problem]:
    schema = schema_for(pattern, tenant, value) or ""
    if len(schema.encode()) > MAX_NAME_BYTES:
        yield Problem(("source_schema",), f"comes to more than the {MAX_NAME_BYTES} bytes of a name in Postgres")
    elif _NOBODYS.fullmatch(schema) or (varies(pattern) and schema.lower() == "public"):
        yield Problem(("source_schema",), f"comes to {quoted(schema)}, which is no tenant's own schema")


def tables_for(tables: Sequence[Table], only: Sequence[str] | None, skip: Sequence[str]) -> list[Table]:
    """A table is picked by its `name` or its `target`, in any letter case."""
    if only is None and not skip:
        return list(tables)
    wanted, skipped = {name.casefold() for name in only or ()}, {name.casefold() for name in skip}
    return [table for table in tables if (only is None or _names(table) & wanted) and not _names(table) & skipped]


def plan_problems(tables: Sequence[Table], only: Sequence[str] | None, skip: Sequence[str]) -> Iterator[Problem]:
    if only is None and not skip:
        return
    known = {name for table in tables for name in _names(table)}
    unknown = [
        Problem((setting,), f"{quoted(name)} is no table of this feed; {suggestion(name, known, 'remove it')}")
        for setting, names in (("only_tables", only or ()), ("skip_tables", skip))
        for name in names
        if name.casefold() not in known
    ]
    yield from unknown
    if not unknown and not tables_for(tables, only, skip):
        yield Problem(("skip_tables" if skip else "only_tables",), "leaves no table; to send nothing, set `paused`")


def _names(table: Table) -> set[str]:
    return {table.name.casefold(), table.target.casefold()}
