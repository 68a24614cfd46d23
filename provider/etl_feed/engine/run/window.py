"""Which span of time a run covers."""

from dataclasses import dataclass
from datetime import UTC, datetime

from etl_feed.engine.feed import TenantFeed
from etl_feed.engine.ledger.runs import Run, WindowKind
from etl_feed.engine.ledger.watermarks import Watermark
from etl_feed.engine.model.errors import REWIND_ALL, PermanentError


@dataclass(frozen=True)
class Window:
    kind: WindowKind
    start: datetime | None
    end: datetime | None  # open until the snapshot is taken
    moves_watermark: bool = False

    @classmethod
    def of(cls, run: Run) -> "Window":
        assert run.window_kind
        return cls(run.window_kind, run.window_start, run.window_end, run.moves_watermark)

    def __str__(self) -> str:
        return f"{self.kind}, from {iso(self.start) or 'the beginning'} to {iso(self.end) or 'now'}"


def iso(moment: datetime | None) -> str | None:
    return moment.astimezone(UTC).isoformat() if moment else None


def check_nothing_stayed_local(feed: TenantFeed, watermark: Watermark | None) -> None:
    """Only a person can tell a trial with `local_only` from files that the tenant got in another way."""
    if watermark and watermark.first_unsent and not feed.local_only:
        raise PermanentError(
            f"Files from sequence {watermark.first_unsent} on were made with local_only, and were never sent. "
            f"To send them, resend from there (`resend --from-sequence {watermark.first_unsent}`); to start "
            f"afresh, rewind to the beginning (`rewind --all`). If the tenant has them, rewind with "
            f"`--to {iso(watermark.start_at)}`, which sends again only what has no cursor.",
            code="stayed_local",
            remedy=REWIND_ALL,
        )


def choose_window(
    feed: TenantFeed, watermark: Watermark | None, backfill: tuple[datetime, datetime] | None = None
) -> Window:
    if backfill:
        if backfill[0] >= backfill[1]:
            raise PermanentError(
                f"The backfill's data interval at {iso(backfill[0])} is empty. "
                "Give the DAG a CronDataIntervalTimetable: a plain cron string has no intervals."
            )
        return Window("backfill", *backfill)
    if feed.incremental and not feed.dates_overridden:
        start, end = (watermark.window_start, None) if watermark else (feed.start_date, feed.end_date)
        return Window("incremental", start, end, moves_watermark=not feed.dialect_overridden)
    return Window("dated" if feed.start_date or feed.end_date else "full", feed.start_date, feed.end_date)
