"""Working out what a file will hold, in the snapshot that it is written from."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial

from etl_feed.engine.database import Database
from etl_feed.engine.formats.base import Format
from etl_feed.engine.ledger import inheritance, record, rejects
from etl_feed.engine.ledger.record import BEFORE_ALL, StoredRecords
from etl_feed.engine.ledger.rejects import Reject
from etl_feed.engine.ledger.shapes import ruled_on, shapes
from etl_feed.engine.ledger.watermarks import Watermark, old_watermark
from etl_feed.engine.model.cancellation import Cancellation
from etl_feed.engine.model.records import Doubt, Head, Shape
from etl_feed.engine.source.plan import TablePlan
from etl_feed.engine.source.position import check_is_recent, source_surprise, wait_for_standby
from etl_feed.engine.source.readers import Reader
from etl_feed.engine.source.snapshot import Snapshot, take_snapshot
from etl_feed.engine.sync import cascades, keyless, limits, references
from etl_feed.engine.sync.adoption import Adoption, Past
from etl_feed.engine.sync.planner import plan_tables
from etl_feed.engine.sync.reading import TableReader
from etl_feed.engine.sync.record import Limits, Record
from etl_feed.engine.sync.statements import Statements
from etl_feed.engine.sync.table import Comparer, Difference, Task


@dataclass(frozen=True)
class Survey:
    task: Task
    file_format: Format
    source: Database
    ledger: Database
    stream_id: int
    watermark: Watermark | None
    limits_of: Callable[[TableReader], Limits]
    cancellation: Cancellation
    surprises: Sequence[str] = ()  # known beforehand, which only `accept` gets past
    start_readers: Callable[[], AbstractContextManager[Sequence[Reader]]] = lambda: nullcontext(())
    working_on: Callable[[TablePlan], AbstractContextManager[object]] = nullcontext
    progress: Callable[[TablePlan, int, int], None] | None = None

    @contextmanager
    def snapshot(self) -> Iterator[tuple[Snapshot, list[Difference]]]:
        """The snapshot, and what the file does to each table, parents first."""
        feed, source = self.task.feed, self.source
        known, last = shapes(self.ledger, self.stream_id), record.last_position(self.ledger, self.stream_id)
        ruled = ruled_on(self.ledger, self.stream_id, feed.source_names)
        waited_for = wait_for_standby(source, last, feed.lock_timeout, self.cancellation) if last else None
        # Planned twice: first to learn what to lock, then under the locks, when no column can change any more.
        first_look = plan_tables(source, feed, self.file_format, known, ruled).tables
        with (
            take_snapshot(source, [plan.query(plan.values.values()) for plan in first_look]) as snapshot,
            self.start_readers() as readers,
        ):
            if last and waited_for:
                check_is_recent(source, snapshot.position, waited_for, last)
            plans = plan_tables(source, feed, self.file_format, known, ruled, in_snapshot=True).tables
            tables = self._differences([self._reader(snapshot, plan, readers) for plan in plans], known)
            found = [*self.surprises, source_surprise(snapshot.position, last), *limits.mass_deletes(feed, tables)]
            if (surprises := list(filter(None, found))) and not feed.accept:
                raise limits.needs_acceptance(surprises, tables)
            yield snapshot, tables

    def _reader(self, snapshot: Snapshot, plan: TablePlan, readers: Sequence[Reader]) -> TableReader:
        progress = partial(self.progress, plan) if self.progress else None
        return TableReader(self.source, snapshot, Statements(plan, self.file_format), readers, progress)

    def _differences(self, readers: Sequence[TableReader], known: Mapping[str, Shape]) -> list[Difference]:
        plans = [reader.plan for reader in readers]
        stored, open_rejects = (
            StoredRecords.load(self.ledger, self.stream_id),
            rejects.open_rejects(self.ledger, self.stream_id),
        )
        past = self._past([plan.name for plan in plans if plan.name not in stored.heads])
        links = [(plan, link) for plan in plans for link in (*references.checked_links(plan), *plan.own_links)]
        linked = {each for plan, link in links for each in (plan, link.parent)}
        tables = []
        for reader in readers:
            plan = reader.plan
            with self.working_on(plan):
                found = self._record(stored, reader, is_new_to_receiver=plan.name not in known)
                comparer = self._comparer(reader, found, past, open_rejects[plan.name], plan in linked)
                tables.append(comparer.survey())
                limits.check_room(tables[-1])
        lost = cascades.maybe_lost(tables, self.task.scratch)
        for number, table in enumerate(tables):
            if table.plan in lost:
                with self.working_on(table.plan):
                    tables[number] = cascades.sending_again(table, lost[table.plan])
        amendments = references.follow_references(tables)
        for number, table in enumerate(tables):
            with self.working_on(table.plan):
                if table.plan in amendments and table.progress == "read":
                    table = table.comparer.amended(table.look, amendments[table.plan])
                    limits.check_room(table)
                tables[number] = replace(table, order=references.parents_first(table))
        return [cascades.remembering_deletes(table, tables) for table in tables]

    def _past(self, unrecorded: Sequence[str]) -> Past | None:
        ledger, stream_id = self.ledger, self.stream_id
        if self.watermark and self.watermark.state.recorded:
            mirrored = inheritance.mirrored_tables(ledger, stream_id, unrecorded) if unrecorded else None
            return Past(ledger, stream_id, None, [], mirrored) if mirrored else None
        spans, mirrored = (
            inheritance.old_spans(ledger, stream_id),
            inheritance.mirrored_tables(ledger, stream_id, unrecorded),
        )
        return Past(ledger, stream_id, self.watermark, spans, mirrored)

    def _past_of(self, plan: TablePlan, found: Record, past: Past | None) -> Past | None:
        """The watermark may have moved on without the table. Unless it only gains rows, it can then go whole."""
        if past and past.tells_of(plan.name):
            return past
        if not plan.only_gains_rows or found.size or found.is_outdated:
            return None
        ledger, stream_id = self.ledger, self.stream_id
        watermark = old_watermark(ledger, stream_id, plan.name)
        if not watermark or watermark.state.file_format not in (None, self.file_format.name):
            return None
        if plan.is_the_tenants_own and watermark.state.tenant_value not in (None, self.task.feed.value):
            return None
        last = max((sequence for sequence, _ in inheritance.old_horizons(ledger, stream_id)), default=0)
        return Past(ledger, stream_id, watermark, inheritance.old_spans(ledger, stream_id), set(), last)

    def _record(self, stored: StoredRecords, reader: TableReader, *, is_new_to_receiver: bool) -> Record:
        plan, bounds = reader.plan, self.limits_of(reader)
        head, file_format = stored.heads.get(plan.name), self.file_format.name
        doubts = [doubt for doubt in stored.doubts if doubt.target in (None, plan.name)]
        key = plan.shape.at_receiver(plan.shape.key)
        if head is None or head.key != key:
            # No new key can address the rows that the receiver has under the old one, or under none.
            must_replace = head is not None and plan.deletes and not plan.only_gains_rows
            head = Head(key=key, format=file_format, knows_all=is_new_to_receiver, must_replace=must_replace)
            return Record(head, doubts, bounds, is_outdated=plan.name in stored.heads)
        is_converted = head.format != file_format  # then it is another database, which may have none of the rows
        if doubts_all := is_converted or (head.is_overtaken and not plan.only_gains_rows):
            doubts.append(Doubt(id=0, target=None, after=BEFORE_ALL, until=self.task.sequence, replace=False))
        if is_converted:
            head = head.model_copy(update={"format": file_format, "checked_at": None})
        if head.is_overtaken:
            head = _after_a_job(head, plan)
        read = partial(stored.read, plan.name)
        return Record(head, doubts, bounds.for_table(head), stored.sizes[plan.name], read, is_outdated=doubts_all)

    def _comparer(
        self, reader: TableReader, found: Record, past: Past | None, open_rejects: Sequence[Reject], is_linked: bool
    ) -> Comparer:
        plan, head, scratch = reader.plan, found.head, self.task.scratch
        comparer = Comparer(self.task, reader, found, open_rejects, is_linked)
        if not (head.checked_at or head.is_adopted) and (past := self._past_of(plan, found, past)):
            adoption = Adoption(past, self.task, reader, found, open_rejects)
            adopted = adoption.adopt()
            is_unrecognised = plan.only_gains_rows and not adopted.size and adoption.was_rewritten
            return replace(comparer, record=adopted, may_mistake_rows=is_unrecognised)
        if plan.target.key or not found.size:
            return comparer
        has_new_form = keyless.has_new_form(plan, head)
        if not plan.only_gains_rows:
            if has_new_form or keyless.has_new_columns(plan, head):
                return replace(comparer, record=keyless.in_doubt(keyless.recognised(reader, found, scratch), scratch))
        elif has_new_form or plan.expressions:
            may_mistake_rows = has_new_form and not keyless.can_tell_rows(reader, head)
            return replace(
                comparer, record=keyless.recognised(reader, found, scratch), may_mistake_rows=may_mistake_rows
            )
        return comparer


def _after_a_job(head: Head, plan: TablePlan) -> Head:
    """The job may have sent any row. Where one cannot go twice, its watermark tells which, as in a take-over."""
    new: dict[str, object] = {"is_overtaken": False, "knows_all": False, "basis": ""}
    if plan.only_gains_rows:
        new |= {"checked_at": None, "is_adopted": False}
    elif not plan.target.key:
        new["must_replace"] = True
    return head.model_copy(update=new)
