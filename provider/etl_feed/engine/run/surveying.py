"""Setting up the comparison, for a run or for a dry run."""

from functools import cache

from etl_feed.engine.database import Database
from etl_feed.engine.formats import format_for
from etl_feed.engine.ledger.deliveries import next_sequence
from etl_feed.engine.ledger.record import expired_sequence
from etl_feed.engine.ledger.watermarks import active_watermark
from etl_feed.engine.run.guards import NEW_VALUE, has_new_value
from etl_feed.engine.run.reach import reach_by_table
from etl_feed.engine.run.window import Window
from etl_feed.engine.run.work import Access
from etl_feed.engine.sync.batches import Keeping
from etl_feed.engine.sync.buckets import Scratch
from etl_feed.engine.sync.decide import Scope
from etl_feed.engine.sync.reading import TableReader
from etl_feed.engine.sync.record import Limits
from etl_feed.engine.sync.survey import Survey
from etl_feed.engine.sync.table import Task


def survey_for(
    access: Access,
    window: Window,
    source: Database,
    ledger: Database,
    stream_id: int,
    scratch: Scratch,
    keeping: Keeping,
) -> Survey:
    feed, watermark = access.feed, active_watermark(ledger, stream_id)
    scopes = {"incremental": Scope.LIVE if watermark else Scope.FIRST, "full": Scope.FULL}
    scope, sequence = scopes.get(window.kind, Scope.DATED), next_sequence(ledger, stream_id)
    # A retry finds the time of an earlier attempt's snapshot as the end, which is no bound.
    end = window.end if window.kind == "backfill" else feed.end_date
    reach_of, expired = reach_by_table(ledger, stream_id), expired_sequence(ledger, stream_id)
    today = cache(lambda snapshot: access.contents(position=snapshot.position))

    def limits_of(reader: TableReader) -> Limits:
        reach = reach_of(today(reader.snapshot), reader.plan.name)
        return Limits(reach.held_from, reach.deleted_from, expired, reach.corrected_in)

    return Survey(
        task=Task(feed, scope, window.start, end, sequence, scratch, keeping),
        file_format=format_for(feed),
        source=source,
        ledger=ledger,
        stream_id=stream_id,
        watermark=watermark,
        limits_of=limits_of,
        cancellation=access.cancellation,
        surprises=[NEW_VALUE] if has_new_value(feed, ledger, stream_id) else [],
    )
