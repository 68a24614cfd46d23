"""What is wrong between the parts of a feed, each of which is valid by itself."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from etl_feed.engine.feed import plans
from etl_feed.engine.feed.problems import Problem, quoted, suggestion
from etl_feed.engine.feed.rules import conflicts, without_effect
from etl_feed.engine.feed.settings import Settings
from etl_feed.engine.feed.tables import Table, problems_between
from etl_feed.engine.feed.values import DB_TYPES

if TYPE_CHECKING:
    from etl_feed.engine.feed.models import Feed

_DEFAULTS = {name: field.default for name, field in Settings.model_fields.items()}


def feed_problems(feed: "Feed", merged: list["Feed"]) -> Iterator[Problem]:
    """`merged` are its settings as each tenant has them."""
    if not (feed.tenants or feed.tenants_from):
        yield Problem(("tenants",), "must list at least one tenant, unless `tenants_from` gives them")
        return
    yield from _repeated_tenants(feed)
    yield from _query_problems(feed)
    yield from _conflicts(feed, merged)
    yield from _unread_settings(feed, merged)
    yield from problems_between(feed.tables)
    if any(settings.job is None for settings in [*merged, *[feed] * bool(feed.tenants_from)]):
        yield from _export_problems(feed)


def _repeated_tenants(feed: "Feed") -> Iterator[Problem]:
    seen: set[str] = set()
    for index, tenant in enumerate(feed.tenants):
        if tenant.id.lower() in seen:
            yield Problem(("tenants", index, "id"), f"{quoted(tenant.id)} is used twice, letter case aside")
        seen.add(tenant.id.lower())


def _query_problems(feed: "Feed") -> Iterator[Problem]:
    if feed.layout != "mapped" and feed.shards != type(feed).model_fields["shards"].default:
        yield Problem(("shards",), "has no effect unless `layout` is mapped; set that, or remove this")
    if not feed.tenants_from:
        return
    if feed.layout != "mapped":
        yield Problem(("layout",), "must be mapped, since `tenants_from` gives tenants only as the DAG runs")
    if not feed.export_location:
        yield Problem(("export_location",), "is required at the top, since a query can name no folder")
    if not (feed.tenants_from.conn_id or feed.source_conn_id):
        yield Problem(("tenants_from", "conn_id"), "is required, since the feed has no `source_conn_id` at the top")
    yield from () if feed.job else plans.plan_problems(feed.tables, feed.only_tables, feed.skip_tables)


def _conflicts(feed: "Feed", merged: list["Feed"]) -> Iterator[Problem]:
    """A problem that all tenants inherit is told once, at the top; any other, at each tenant that has it."""
    affected: dict[Problem, list[int]] = {}
    for index, (tenant, settings) in enumerate(zip(feed.tenants, merged, strict=True)):
        for problem in (*conflicts(settings, feed.name, tenant.id), *feed.directory.problems(tenant)):
            affected.setdefault(problem, []).append(index)
    for problem, indexes in affected.items():
        everyone = len(indexes) == len(feed.tenants)
        if everyone and problem.path and all(problem.path[0] not in t.model_fields_set for t in feed.tenants):
            yield problem
        else:
            yield from (problem.under("tenants", index) for index in indexes)


def _unread_settings(feed: "Feed", merged: list["Feed"]) -> Iterator[Problem]:
    """A setting at the top is fine as long as one tenant can use it."""
    unread = [without_effect(settings) for settings in merged]
    for name, why in () if feed.tenants_from else unread[0].items():
        if getattr(feed, name) != _DEFAULTS[name] and all(name in names for names in unread):
            yield Problem((name,), f"has no effect {why}")
    for index, (tenant, names) in enumerate(zip(feed.tenants, unread, strict=True)):
        for name, why in names.items():
            if getattr(tenant, name) != _DEFAULTS[name]:
                yield Problem(("tenants", index, name), f"has no effect {why}")


def _unknown_receivers(feed: "Feed") -> Iterator[Problem]:
    receivers = {*(tenant.id for tenant in feed.tenants), *DB_TYPES}
    for index, table in enumerate(feed.tables):
        for column, types in table.target_types.items():
            for name in () if isinstance(types, str) else types.keys() - receivers:
                hint = suggestion(name, receivers, otherwise="remove it")
                path = ("tables", index, "target_types", column)
                yield Problem(path, f"{quoted(name)} is neither a tenant's id nor a db_type; {hint}")


def _export_problems(feed: "Feed") -> Iterator[Problem]:
    if not feed.tables:
        yield Problem(("tables",), "must list at least one table, unless a `job` writes the file")
    yield from () if feed.tenants_from else _unknown_receivers(feed)
    if len(feed.tenants) > 1 or feed.tenants_from:
        unguarded = {table.target for tenant in feed.tenants for table in feed.directory.unguarded_tables(tenant)}
        for index, table in enumerate(feed.tables):
            if table.target in unguarded:
                yield Problem(("tables", index), unguarded_text(table))


def unguarded_text(table: Table) -> str:
    return (
        f"every tenant would get all of {quoted(table.name)}; set the feed's `tenant_column`, "
        "use :tenant in the table's `where`, or mark it `shared: true`. "
        "Or give each tenant its own `source_schema` or `source_conn_id`"
    )
