"""Conditions on a table's cursor. A table without one is inside all dates."""

from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from etl_feed.engine.model.columns import Kind
from etl_feed.engine.model.sqltext import all_of, any_of, identifier, literal
from etl_feed.engine.source.plan import TablePlan


def between(plan: TablePlan, timezone: str, start: datetime | None, end: datetime | None) -> str:
    if plan.cursor is None:
        return "true"
    column, zoned = identifier(plan.cursor.name), plan.cursor.type.kind == Kind.TIMESTAMPTZ
    tests = []
    for operator, moment in ((">=", start), ("<", end)):
        if moment and zoned:
            tests.append(f"{column} {operator} {literal(moment.isoformat())}::timestamptz")
        elif moment:
            local = moment.astimezone(ZoneInfo(timezone)).replace(tzinfo=None)
            tests.append(f"{column} {operator} {literal(local.isoformat())}::timestamp")
    return all_of(*tests)


def between_or_undated(plan: TablePlan, timezone: str, start: datetime | None, end: datetime | None = None) -> str:
    undated = f"{identifier(plan.cursor.name)} IS NULL" if plan.cursor and not plan.cursor.not_null else "false"
    return any_of(between(plan, timezone, start, end), undated)


def within_lateness(plan: TablePlan, timezone: str, start: datetime) -> str:
    if plan.cursor is None or plan.table.max_lateness is None:
        return "true"
    bound = (start - plan.table.max_lateness).astimezone(ZoneInfo(timezone))
    if plan.cursor.type.kind == Kind.DATE:
        bound = bound.replace(hour=0, minute=0, second=0, microsecond=0)
    elif plan.cursor.type.kind == Kind.TIMESTAMP:
        # When the clocks go back, a later row can show an earlier time.
        offset_later = (start + timedelta(hours=3)).astimezone(bound.tzinfo).utcoffset() or timedelta()
        bound -= max(timedelta(), (bound.utcoffset() or timedelta()) - offset_later)
    return between_or_undated(plan, timezone, bound)
