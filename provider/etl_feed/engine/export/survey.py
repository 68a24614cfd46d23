"""Working out what a file will hold, in the snapshot that it is written from."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from etl_feed.engine.database import Database
from etl_feed.engine.export import deletes, holding, keyless, rejects
from etl_feed.engine.export.layout import plan_tables
from etl_feed.engine.export.selection import Selector, check_same_source
from etl_feed.engine.export.share import Share
from etl_feed.engine.feed import TenantFeed
from etl_feed.engine.formats.base import Format
from etl_feed.engine.ledger import receiver
from etl_feed.engine.ledger.mirror import Mirror
from etl_feed.engine.ledger.runs import Run
from etl_feed.engine.ledger.spans import delivered_spans
from etl_feed.engine.ledger.watermarks import active_watermark
from etl_feed.engine.model.records import TableCount
from etl_feed.engine.run.window import Window
from etl_feed.engine.source.snapshot import Snapshot, take_snapshot


@dataclass(frozen=True)
class Survey:
    feed: TenantFeed
    file_format: Format
    window: Window
    source: Database
    ledger: Database
    stream_id: int
    transaction: Callable[[], AbstractContextManager[object]]  # on the ledger
    run: Run | None = None  # none in a dry run
    folder: Path | None = None

    @contextmanager
    def snapshot(self) -> Iterator[tuple[Snapshot, list[Share]]]:
        """The snapshot, and each table's share, parents first."""
        shapes = receiver.shapes(self.ledger, self.stream_id)
        watermark = active_watermark(self.ledger, self.stream_id)
        # Planned twice: first to learn what to lock, then under the locks, when no column can change any more.
        first_look = plan_tables(self.source, self.feed, self.file_format, shapes)
        with take_snapshot(self.source, [plan.query(plan.values.values()) for plan in first_look.tables]) as snapshot:
            if watermark and self.window.kind == "incremental":
                check_same_source(self.feed, watermark.state, snapshot.identity, snapshot.next_xid)
            layout = plan_tables(self.source, self.feed, self.file_format, shapes, in_snapshot=True)
            selector = Selector(
                self.feed, self.window, watermark, snapshot, delivered_spans(self.ledger, self.stream_id)
            )
            open_rejects = receiver.open_rejects(self.ledger, self.stream_id)
            shares = [
                Share(plan, selector.select(plan), open_rejects[plan.target.name], TableCount(name=plan.target.name))
                for plan in layout.tables
            ]
            for share in shares:
                self._survey_table(selector, share)
            rejects.find_orphans(self.source, shares, whole_tables=self.window.moves_watermark)
            for share in shares:
                share.count.rejected, share.count.references_nulled = len(share.refused), len(share.nulled)
                keyless.note_places(self.source, share)
                holding.note_versions(self.source, selector, share)
            if self.run and any(share.refused or share.still_referenced for share in shares):
                with self.transaction():
                    holding.hold_back(shares, self.run)
            yield snapshot, shares

    def _survey_table(self, selector: Selector, share: Share) -> None:
        plan = share.plan
        keyless.find_again(self.source, share)
        rejects.try_again(share)
        rejects.check_key_is_unique(self.source, share)
        if plan.table.deletes == "mirror":
            with deletes.snapshot_keys(self.source, selector, share, self.folder) as keys, self.transaction():
                share.mirror = Mirror(self.ledger, self.stream_id, plan.target.name, plan.shape.key)
                share.sends_deletes = self.window.moves_watermark
                share.mirror.compare(keys, are_all=share.sends_deletes)
                deletes.follow_mirror(share.mirror, selector, share, self.run)
        if self.feed.incremental and self.window.kind != "incremental":
            # Such a run counts on parents that only the next live run sends, and would let these go too early.
            share.refused |= {r.key: r for r in share.open_rejects if r.refused and r.code == rejects.ORPHAN}
            if plan.on_orphan == "set_null":
                share.nulled |= {(r.key, r.column): r for r in share.open_rejects if not r.refused}
        rejects.find_bad_values(self.source, self.file_format, share)
