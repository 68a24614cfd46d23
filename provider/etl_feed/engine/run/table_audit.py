"""What the audit, the log and the progress line learn of each table and batch."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from etl_feed.engine.ledger import audit
from etl_feed.engine.model.columns import INTEGER_KINDS
from etl_feed.engine.model.records import TableCount
from etl_feed.engine.run.work import Work
from etl_feed.engine.source.pieces import Batch
from etl_feed.engine.source.plan import TablePlan


@dataclass
class _Tally:
    audit_row: int
    seconds: float = 0
    rows_read: int = 0


@dataclass
class TableAudit:
    work: Work
    _tallies: dict[TablePlan, _Tally] = field(default_factory=dict)

    @contextmanager
    def table(self, plan: TablePlan) -> Iterator[None]:
        """Any stretch of work on it."""
        session, started = self.work.session, time.monotonic()
        if plan not in self._tallies:
            row = audit.start(session.ledger, session.run.id, "table", plan.name, source_type=_source_type(plan))
            self._tallies[plan] = _Tally(row)
        yield
        self._tallies[plan].seconds += time.monotonic() - started

    @contextmanager
    def batch(self, plan: TablePlan, batch: Batch) -> Iterator[list[int]]:
        session, started, key = self.work.session, time.monotonic(), plan.target.key
        bounds = {"first_key": batch.first_key, "last_key": batch.last_key, "next_key": batch.next_key}
        is_integer = len(key) == 1 and key[0].kind in INTEGER_KINDS
        columns: dict[str, object] = {name: int(bound[0]) for name, bound in bounds.items() if bound and is_integer}
        columns |= {"source_type": _source_type(plan), "batch_id": batch.number}
        row = audit.start(session.ledger, session.run.id, "batch", plan.name, **columns)
        rows: list[int] = []
        yield rows
        audit.finish(session.ledger, row, **audit.counts(sum(rows), 0, time.monotonic() - started))

    def progress(self, plan: TablePlan, rows: int, expected: int) -> None:
        tally = self._tallies[plan]
        tally.rows_read += rows
        if self.work.progress:
            self.work.progress(f"export {plan.name}", tally.rows_read, max(tally.rows_read, expected), "rows")

    def finish(self, counts: Mapping[TablePlan, TableCount]) -> None:
        rows = {}
        for plan, count in counts.items():
            tally = self._tallies[plan]
            rates = audit.counts(count.rows, count.rejected, tally.seconds)
            rows[tally.audit_row] = {"rows_deleted": count.deleted, **rates}
        audit.finish_all(self.work.session.ledger, rows)
        self.work.log.info("\n".join(f"Table {count.name}: {count}" for count in counts.values()))


def _source_type(plan: TablePlan) -> str:
    if plan.relation.is_derived:
        return "datamart"
    return "config" if plan.table.shared else "task"
