"""Telling whether a file of release 0.1.0 had today's filters and expressions, of which it kept only a fingerprint."""

from etl_feed.engine.database import Database
from etl_feed.engine.feed import Table, TenantFeed
from etl_feed.engine.model.contents import Contents, TableContents
from etl_feed.engine.run.work import Access
from etl_feed.engine.source.catalog import find_relation, match_name
from etl_feed.engine.source.old_fingerprint import old_fingerprint
from etl_feed.engine.source.types import resolve_types


def with_filters(access: Access, file: Contents, today: Contents) -> Contents:
    """A table that cannot be shown to have had today's `where` and expressions is taken to have had none."""
    unrecorded = [
        (table, old)
        for table in access.feed.tables
        if (old := file.tables.get(table.target)) and old.tests is None and table.target in today.tables
        # Only live incremental runs left a fingerprint. Of others, the tenant column is taken on trust.
        if table.where or table.expressions or (old.fingerprint and today.tables[table.target].tests)
    ]
    if not unrecorded:
        return file
    tables = dict(file.tables)
    with access.source() as (source, _):
        for table, old in unrecorded:
            now = today.tables[table.target]
            is_same = old.fingerprint == _fingerprint(source, access.feed, table, old)
            known = {
                "tests": now.tests if is_same else [],
                "expressions": now.expressions if is_same and not table.append_only else {},
            }
            tables[table.target] = old.model_copy(update=known)
    return file.model_copy(update={"tables": tables})


def _fingerprint(source: Database, feed: TenantFeed, table: Table, old: TableContents) -> str:
    """As that release would take it today, of the columns that the file has."""
    relation = find_relation(source, table.name_parts)
    file_format = "csv" if feed.format == "csv" else feed.db_type

    def by_column(settings: dict[str, str]) -> dict[str, str]:
        return {match_name(name, old.columns) or name: setting for name, setting in settings.items()}

    expressions, declared = by_column(table.expressions), by_column(table.types_for(feed.tenant, file_format))
    key = [] if table.append_only else [match_name(name, old.columns) for name in table.key or relation.primary_key]
    types = {name: column.type for name, column in relation.columns.items()}
    if expressions:
        outputs = ", ".join(f"(\n{sql}\n)" for sql in expressions.values())
        results = resolve_types(
            source, *zip(*source.result_types(f"SELECT {outputs} FROM {relation.sql}"), strict=True)
        )
        types |= dict(zip(expressions, results, strict=True))
    # A column that the source has lost is left out, so the fingerprint differs.
    columns = [
        types[name].column(name, is_key=name in key, declared_type=declared.get(name))
        for name in old.columns
        if name in types
    ]
    return old_fingerprint(
        *(relation, columns, expressions),
        where=table.where,
        tenant_column=None if table.shared else match_name(feed.tenant_column or "", relation.columns),
        value=feed.value,
        file_format=file_format,
    )
