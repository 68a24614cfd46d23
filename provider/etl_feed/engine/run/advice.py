"""What `check` and preflight say of a feed's tables: what holds for each, and what may surprise."""

from collections.abc import Iterator, Sequence

from etl_feed.engine.feed import TenantFeed
from etl_feed.engine.formats import format_for
from etl_feed.engine.model.columns import Kind
from etl_feed.engine.model.records import SourceState
from etl_feed.engine.source.plan import TablePlan
from etl_feed.engine.source.volatility import differs_each_run
from etl_feed.engine.sync.planner import FeedPlan


def guarantee(plan: TablePlan, feed: TenantFeed) -> str:
    table = plan.table
    if not feed.incremental:
        rows = f"rows by {plan.cursor.name} when dates are given, else all" if plan.cursor else "sent whole each time"
    elif table.max_lateness is not None and (plan.target.key or not _follows_deletes(plan)):
        late = f"{table.cursor} is at most {table.max_lateness} behind"
        rows = f"every change whose {late}, and the others within {plan.full_check_every}"
    else:
        rows = "every committed change"
    if plan.ignored:
        rows += f" beyond {', '.join(plan.ignored)}"
    if feed.incremental and plan.target.key and not plan.has_stamps:
        rows += ", found by reading all values"
    if plan.target.key:
        return f"{rows}; deletes {'mirrored' if plan.deletes else 'ignored'}"
    is_replaced = _follows_deletes(plan) or (plan.deletes and not feed.incremental)
    return f"{rows}; no key, so it {'is replaced when a row changes or goes' if is_replaced else 'only gains rows'}"


def _follows_deletes(plan: TablePlan) -> bool:
    return plan.deletes and not plan.table.append_only


def warnings(planned: FeedPlan, feed: TenantFeed) -> Iterator[str]:
    for cycle in planned.cycles:
        yield (
            f"Foreign keys form a cycle: {' -> '.join([*cycle, cycle[0]])}. No order puts every parent first, "
            "so the receiver must defer or drop one of these constraints."
        )
    for plan in planned.tables:
        yield from _table_warnings(plan, feed)


def _table_warnings(plan: TablePlan, feed: TenantFeed) -> Iterator[str]:
    table = plan.table
    for name, sql in plan.expressions.items():
        if feed.incremental and name in plan.values and name not in plan.ignored and differs_each_run(sql):
            yield (
                f"{table.name}.{name} may differ in every run, and then every row goes every time. "
                "If its change alone should send no row, list it under `ignore_changes`."
            )
    for parent in dict.fromkeys(link.parent for link in plan.links):
        if _follows_deletes(parent) and not _follows_deletes(plan):
            yield (
                f"{table.name} points to {parent.table.name}, whose deletes are mirrored while its own are not. "
                f"If the receiver has that foreign key, such a delete can fail its load: mirror the deletes of "
                f"{table.name} too, or have the tenant drop that foreign key."
            )
    for name in dict.fromkeys(name for link in plan.links for name in plan.columns_to_null(link)):
        if plan.relation.columns[name].not_null and not feed.script_creates_tables:
            yield (
                f"{table.name}.{name} is NOT NULL at the source, but `on_orphan: set_null` may send NULL there. "
                "Have the tenant allow NULL in that column, or set `on_orphan: reject`."
            )
    if table.shared and feed.tenant_column in plan.relation.columns:
        yield f"{table.name} has {feed.tenant_column} but is `shared`: every tenant gets all its rows."


def changed_settings(feed: TenantFeed, plans: Sequence[TablePlan], state: SourceState) -> Iterator[str]:
    if feed.dialect_overridden:
        yield "This one file is for another database or client, yet takes the next sequence: the tenant must skip it."
    elif state.file_format not in (None, name := format_for(feed).name):
        yield f"Its last delivery was {state.file_format}, and the next is {name}. All rows and deletes will go again."
    if state.timezone not in (None, feed.timezone) and (zoneless := [plan for plan in plans if _goes_by_clock(plan)]):
        yield (
            f"`timezone` was {state.timezone}, and is {feed.timezone}. Unless the cursor of "
            f"{', '.join(plan.table.name for plan in zoneless)} is written in that zone, `max_lateness` can leave "
            "changed rows to the next full check."
        )


def _goes_by_clock(plan: TablePlan) -> bool:
    return plan.table.max_lateness is not None and plan.cursor is not None and plan.cursor.type.kind != Kind.TIMESTAMPTZ
