"""How the source reads a tenant's `value`."""

from etl_feed.engine.database import Database
from etl_feed.engine.feed import TenantFeed
from etl_feed.engine.model.errors import PermanentError
from etl_feed.engine.model.sqltext import all_of, identifier, literal
from etl_feed.engine.source.catalog import find_relation, match_name

_NO_NUMBER = literal("no number")


def is_read_as_text(source: Database, feed: TenantFeed) -> bool:
    """Whether `7` and `007` surely are two tenants: Postgres refuses a word where it wants a number or a UUID."""
    if feed.job:
        return False
    try:
        for table in (table for table in feed.tables if not table.shared):
            relation = find_relation(source, table.name_parts)
            column, where = match_name(feed.tenant_column or "", relation.columns), table.where_for(_NO_NUMBER)
            tests = filter(None, [column and f"{identifier(column)} = {_NO_NUMBER}", where and f"\n{where}\n"])
            source.result_types(f"SELECT FROM {relation.sql} WHERE {all_of(*tests)}")
    except PermanentError:
        return False
    return True
