"""Warnings about changes to a running feed that do less at the receiver than one would think."""

from collections.abc import Iterator, Sequence

from etl_feed.engine.export.plan import TablePlan
from etl_feed.engine.feed import TenantFeed
from etl_feed.engine.formats import format_for
from etl_feed.engine.model.columns import Kind
from etl_feed.engine.model.records import SourceState
from etl_feed.engine.run.window import iso


def changed_settings(feed: TenantFeed, plans: Sequence[TablePlan], state: SourceState) -> Iterator[str]:
    if feed.dialect_overridden:
        yield "This one file is for another database or client, yet takes the next sequence: the tenant must skip it."
    elif state.file_format not in (None, name := format_for(feed).name) and not state.rewound:
        yield (
            f"Its last delivery was {state.file_format}, and the next is {name}. All rows will go again, but no "
            f"delete that went as {state.file_format}. If the tenant has not loaded all those files, `rewind` too."
        )
    if state.timezone not in (None, feed.timezone) and (zoneless := [plan for plan in plans if _goes_by_clock(plan)]):
        yield (
            f"`timezone` was {state.timezone}, and is {feed.timezone}. Unless the cursor of "
            f"{', '.join(plan.table.name for plan in zoneless)} is written in that zone, `max_lateness` can leave "
            "changed rows out. If a run has had the wrong zone, correct it, and `rewind` to before that run."
        )
    if not state.rewound and (lacking := [plan for plan in plans if _starts_too_late(feed, plan, state)]):
        yield (
            f"`start_date` is now {iso(feed.start_date) or 'unset'}, but earlier rows of "
            f"{', '.join(plan.table.name for plan in lacking)} were left out before, and still go only when they "
            f"change. To send them, run `airflow etl-feed rewind FEED_FILE --tenant {feed.tenant} --all`."
        )


def _goes_by_clock(plan: TablePlan) -> bool:
    return plan.table.max_lateness is not None and plan.cursor is not None and plan.cursor.type.kind != Kind.TIMESTAMPTZ


def _starts_too_late(feed: TenantFeed, plan: TablePlan, state: SourceState) -> bool:
    old = state.tables.get(plan.target.name)
    if not (old and old.floor and plan.cursor) or old.fingerprint != plan.fingerprint or plan.table.deletes == "mirror":
        return False
    return feed.start_date is None or feed.start_date < old.floor
