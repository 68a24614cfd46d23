"""What a file made by a feed holds, and whether another feed, such as the same one today, would allow that."""

import hashlib
from collections.abc import Iterator, Mapping

from etl_feed.engine.feed.part import TenantFeed
from etl_feed.engine.feed.tables import Table
from etl_feed.engine.model.contents import Contents, TableContents
from etl_feed.engine.model.records import Position, Shape


def contents_of(
    feed: TenantFeed, source: str, places: list[str], shapes: Mapping[str, Shape], position: Position | None = None
) -> Contents:
    """`shapes` are by target. Without one, a table is described by its rows alone."""
    tables = {}
    for table in () if feed.job else feed.tables:
        shape = shapes.get(table.target)
        tables[table.target] = TableContents(
            name=list(table.name_parts),
            tests=_tests(feed, table),
            columns=shape.sent if shape else [],
            expressions=_expressions(table),
            takes_new_columns=feed.on_schema_change_of(table) == "add",
            derived=[name for name in shape.sent if name not in shape.known] if shape else [],
        )
    job = feed.job.model_dump_json(exclude_defaults=True) if feed.job else ""
    return Contents(
        value=feed.value,
        source=source,
        source_identity=_identity(feed, source, position) if position else None,
        source_schema=feed.source_schema,
        job=job and hashlib.sha256(job.encode()).hexdigest()[:24],
        tables=tables,
        takes_new_columns=any(table.takes_new_columns for table in tables.values()),
        made_for=places,
    )


def foreign_rows(file: Contents, today: Contents) -> Iterator[str]:
    """Why the file may hold rows that are not the tenant's today."""
    if file.value not in (None, today.value):
        yield "it holds the rows of another `value`"
    if file.source and today.source and not _same_source(file.source, today.source, recorded=file.made_for is not None):
        yield "it holds the rows of another source"
    if file.source_schema != today.source_schema:
        yield "it holds the rows of another `source_schema`"
    if (file.job is None and not today.job) or file.job not in (None, today.job):
        yield "it was written by another `job`"
    for target, table in file.tables.items():
        if (now := today.tables.get(target)) and not _same_rows(table, now):
            yield f"its table {target} is not known to have today's source table, tenant test and `where`"


def excess(file: Contents, today: Contents, feed: TenantFeed) -> Iterator[str]:
    """Why the file holds more than the tenant may have today. A feed that has only gained gives no reason."""
    yield from foreign_rows(file, today)
    tables = {table.target: table for table in feed.tables}
    for target, table in file.tables.items():
        if target not in tables:
            yield f"it holds the table {target}"
            continue
        for column in table.columns:
            if why := _column_excess(column, table, tables[target]):
                yield f"it holds {target}.{column}{why}"


def _column_excess(column: str, file: TableContents, table: Table) -> str | None:
    name, expressions = column.casefold(), _expressions(table)
    listed = table.columns is None or name in map(str.casefold, table.columns)
    if name in map(str.casefold, table.exclude) or (name not in expressions and (not listed or column in file.derived)):
        return ", which the feed now leaves out"
    if file.expressions is not None and expressions.get(name) not in (None, file.expressions.get(name)):
        return ", and is not known to have its present expression"
    return None


def _identity(feed: TenantFeed, source: str, position: Position) -> str | None:
    """Copies of a cluster share its id. Where each customer has a whole database, they may be different customers'."""
    picks_rows = feed.tenant_column or feed.schema_is_its_own or any(table.names_tenant for table in feed.tables)
    server = (picks_rows and position.cluster) or (position.started_at and position.started_at.timestamp())
    return f"{server}/{position.database}?{source.partition('?')[2]}" if server else None


def _same_source(file: str, today: str, *, recorded: bool) -> bool:
    """Release 0.1.0 kept a source's host as it was typed, and none of its options."""
    return file == today if recorded else file.lower() == today.partition("?")[0].lower()


def _same_rows(file: TableContents, today: TableContents) -> bool:
    """Or fewer: a test that was dropped only lets more rows through."""
    return file.name in (None, today.name) and (file.tests is None or set(today.tests or ()) <= set(file.tests))


def _tests(feed: TenantFeed, table: Table) -> list[str]:
    by_column = feed.tenant_column and not table.shared and f"{feed.tenant_column} = :tenant"
    return [test.strip() for test in (by_column, table.where) if test]


def _expressions(table: Table) -> dict[str, str]:
    return {name.casefold(): sql.strip() for name, sql in table.expressions.items()}
