"""Writing the surveyed rows, table by table and batch by batch."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from etl_feed.engine.database import Database
from etl_feed.engine.export import pieces
from etl_feed.engine.export.checkpoint import Keeper, TableProgress
from etl_feed.engine.export.deletes import write_deletes
from etl_feed.engine.export.pieces import Piece
from etl_feed.engine.export.share import Share
from etl_feed.engine.formats.base import Format, Output, Writer, occurrences
from etl_feed.engine.ledger import audit
from etl_feed.engine.model.sqltext import all_of
from etl_feed.engine.run.work import Work
from etl_feed.engine.source.readers import Read, Reader, read_in_order
from etl_feed.engine.source.snapshot import Snapshot


@dataclass
class _Tally:
    audit_row: int
    expected_rows: int
    seconds: float = 0


@dataclass
class Writing:
    work: Work
    file_format: Format
    source: Database
    readers: list[Reader]
    snapshot: Snapshot
    shares: Sequence[Share]
    _tallies: dict[Share, _Tally] = field(default_factory=dict)

    def write(self, output: Output, title: str, keeper: Keeper | None = None) -> None:
        resume = keeper.checkpoint.writer if keeper else None
        writer = self.file_format.writer(keeper.content if keeper else output, resume)
        if resume is None:
            writer.begin([share.plan.target for share in self.shares], title)
        finished = dict(keeper.checkpoint.tables) if keeper else {}
        work = ((piece, pieces.copy_statement(self.file_format, piece)) for piece in self._pieces(finished))
        for piece, read in read_in_order(self.source, self.readers, work):
            self._write_piece(writer, piece, read)
            if keeper:
                keeper.keep(writer, piece)
        for share in reversed(self.shares):
            if share.sends_deletes:
                write_deletes(self.work.session.ledger, self.work.session.run, self.file_format, writer, share)
                self._finish_table(share)
        writer.end()
        if keeper:
            keeper.content.replay(output)

    def _pieces(self, finished: dict[str, TableProgress]) -> Iterator[Piece]:
        for share in self.shares:
            plan, done = share.plan, finished.get(share.plan.target.name)
            if done:
                share.count.rows = done.rows
                again = all_of(done.outdated(self.snapshot, share), pieces.key_bound(share, "<", done.next_key))
                yield Piece(share, again, is_last=done.next_key is None, next_key=done.next_key)
                if done.next_key is None:
                    continue
            size = plan.table.batch_size or self.work.feed.batch_size
            if pieces.has_own_order(share):
                yield Piece(share)
            elif size and done:
                yield from pieces.batches(self.source, share, size, done.next_key, done.batches)
            elif size and plan.target.key:
                yield from pieces.batches(self.source, share, size, None, 0)
            elif self.readers:
                yield from pieces.page_ranges(self.source, share)
            else:
                yield Piece(share)

    def _write_piece(self, writer: Writer, piece: Piece, read: Read) -> None:
        share, session = piece.share, self.work.session
        name, kind = share.plan.target.name, _source_type(share)
        if share not in self._tallies:
            self._tallies[share] = _Tally(
                audit.start(session.ledger, session.run.id, "table", name, source_type=kind),
                pieces.estimate_rows(self.source, share) if self.work.progress else 0,
            )
        tally = self._tallies[share]
        batch_row = piece.batch and audit.start(
            session.ledger, session.run.id, "batch", name, source_type=kind, batch_id=piece.batch, **piece.integer_range
        )
        started, lines = time.monotonic(), share.count.rows
        with writer.rows(share.plan.target) as sink:

            def take(block: bytes) -> None:
                nonlocal lines
                sink(block)
                if self.work.progress:
                    lines += occurrences(b"\n", block)
                    self.work.progress(f"export {name}", lines, max(lines, tally.expected_rows), "rows")

            rows = read(take)
        share.count.rows += rows
        tally.seconds += (seconds := time.monotonic() - started)
        if batch_row:
            audit.finish(session.ledger, batch_row, **audit.counts(rows, 0, seconds))
        if piece.is_last and not share.sends_deletes:
            self._finish_table(share)

    def _finish_table(self, share: Share) -> None:
        count, tally = share.count, self._tallies[share]
        counts = audit.counts(count.rows, count.rejected, tally.seconds)
        audit.finish(self.work.session.ledger, tally.audit_row, rows_deleted=count.deleted, **counts)
        facts = [str(count)]
        if share.selection.whole_because:
            facts.append(f"sent whole because {share.selection.whole_because}")
        self.work.log.info(f"Table {count.name}: {', '.join(facts)}")


def _source_type(share: Share) -> str:
    if not share.plan.relation.has_transaction_ids:
        return "datamart"
    return "config" if share.plan.table.shared else "task"
