"""Wrong engines, made in the worker's process, which the harness must catch."""

from etl_feed.engine.export.selection import Selector
from etl_feed.engine.run import publishing


def timestamp_window():
    """Send `updated_at >= watermark`, without looking at transaction ids."""
    select = Selector.select

    def by_timestamp(selector, plan):
        selection = select(selector, plan)
        if selector.watermark:
            selection.rows = selector.since(plan, selector.watermark.start_at)
        return selection

    Selector.select = by_timestamp


def no_temporary_name():
    """Upload straight to the final name."""
    publishing.Publisher._direct = True


MUTANTS = {"timestamp-window": timestamp_window, "no-temporary-name": no_temporary_name}
