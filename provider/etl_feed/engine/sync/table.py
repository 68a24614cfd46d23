"""One table's part in one run: which rules hold for it, how it is compared, and what comes of that."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property

import numpy as np

from etl_feed.engine.feed import TenantFeed
from etl_feed.engine.formats.base import BlockSink
from etl_feed.engine.ledger.record import Chunk
from etl_feed.engine.ledger.rejects import Reject
from etl_feed.engine.model.errors import ACCEPT, PermanentError
from etl_feed.engine.model.records import Head, TableCount
from etl_feed.engine.model.texts import Array, Texts
from etl_feed.engine.source import dates, keys
from etl_feed.engine.source.plan import TablePlan
from etl_feed.engine.sync import keyless
from etl_feed.engine.sync.batches import Keeping
from etl_feed.engine.sync.buckets import Buckets, Scratch
from etl_feed.engine.sync.compare import Amendments, Changes, Comparison, Fault, Look
from etl_feed.engine.sync.decide import Rules, Scope
from etl_feed.engine.sync.frames import Frame, positions
from etl_feed.engine.sync.looking import Looker, into
from etl_feed.engine.sync.reading import SEEN, TableReader, flag
from etl_feed.engine.sync.record import Record
from etl_feed.engine.sync.spool import only


@dataclass(frozen=True)
class Task:
    """What a run wants of all its tables."""

    feed: TenantFeed
    scope: Scope
    start: datetime | None
    end: datetime | None
    sequence: int
    scratch: Scratch
    keeping: Keeping = field(default_factory=Keeping)

    @property
    def is_live(self) -> bool:
        return self.scope in (Scope.FIRST, Scope.LIVE)

    @property
    def may_delete(self) -> bool:
        return self.scope is not Scope.DATED and not self.feed.dialect_overridden


@dataclass(frozen=True)
class Comparer:
    task: Task
    reader: TableReader
    record: Record
    open_rejects: Sequence[Reject]
    is_linked: bool  # references need to know the fate of each of its rows
    may_mistake_rows: bool = False  # a row without a key that the receiver has may look new

    @property
    def plan(self) -> TablePlan:
        return self.reader.plan

    def survey(self) -> "Difference":
        if not self._sends_all_it_reads:
            return self.compare(self._look())
        if self.record.size and self.task.may_delete and self.plan.deletes:
            return self.count()
        rows, spool, _ = self._looker.new_store()
        return replace(self.compare(Look(rows, spool, self._looker.bits(0), False)), progress="unread")

    def doubting(self, maybe_lost: Buckets) -> "Comparer":
        """A run that reads only some rows leaves the others to the next, so it stores their new states."""
        is_outdated = self.record.is_outdated or not self.task.is_live
        return replace(self, record=replace(self.record, maybe_lost=maybe_lost, is_outdated=is_outdated))

    def count(self) -> "Difference":
        """For a table that is yet to be streamed: all but the digests."""
        look = self._looker.at_keys(self._rows, is_complete=self.task.scope is not Scope.DATED)
        return replace(self.compare(look), progress="counted")

    def stream(self, sink: BlockSink) -> "Difference":
        """Pass on the rows as they are read, and compare afterwards."""
        rows, spool, _ = self._looker.new_store()

        def take(seen: Frame, values: Texts | None) -> None:
            if values is not None and seen["due"].any():
                sink(self.reader.as_block(only(values, seen["due"])))
            rows.add(seen)

        self.reader.read_rows(self._marks, self._rows, take)
        return self.compare(Look(rows, spool, self._looker.bits(rows.count), self.task.scope is not Scope.DATED))

    def compare(self, look: Look, amendments: Amendments | None = None) -> "Difference":
        amendments = amendments or Amendments()
        comparison = Comparison(
            *(look, self.record, self._rules, self.task.sequence, self._owed, self.task.scratch),
            *(self._one_row_a_key, self.is_linked, amendments),
        )
        changes = comparison.changes()
        if self._is_better_replaced(look, changes):
            changes = replace(comparison, rules=replace(self._rules, replaces=True)).changes()
        if not look.is_complete and look.rows.count:
            self._check_key_in_source()
        self._check_rows_are_new(changes)
        return Difference(self, look, changes, amendments)

    def amended(self, look: Look, amendments: Amendments) -> "Difference":
        rows = Buckets(self.task.scratch, SEEN)
        by_columns: dict[frozenset[str], list[bytes]] = {}
        for key, columns in amendments.nulled.items():
            by_columns.setdefault(frozenset(columns), []).append(key)
        take = into(rows, look.spool)
        for nulled, some in by_columns.items():
            # With no stamp, since they depend on their parents too.
            self.reader.read_keys({}, some, lambda seen, values: take(seen.changed(stamp=0), values), nulled)
        return self.compare(look, replace(amendments, nulled_rows=rows if rows.count else None))

    def _look(self) -> Look:
        plan, looker, recent = self.plan, self._looker, self._recent
        if not self.task.is_live:
            return looker.at_rows(self._rows, is_complete=self.task.scope is Scope.FULL)
        if self._rules.replaces or not self.record.size:
            return looker.at_rows("true", is_complete=True)
        may_look_at_part = not plan.deletes if plan.target.key else plan.only_gains_rows and keyless.are_dated(plan)
        if recent != "true" and not self.open_rejects and may_look_at_part:
            return looker.at_recent_rows(recent)
        return looker.at_stamps(recent) if plan.target.key else looker.at_rows("true", is_complete=True)

    @cached_property
    def _looker(self) -> Looker:
        return Looker(
            *(self.reader, self.record, self.task.scratch, self._marks, self._owed),
            *(self._one_row_a_key, self._batch_size, self.task.keeping),
        )

    @property
    def _batch_size(self) -> int | None:
        return (self.plan.table.batch_size or self.task.feed.batch_size) if self.plan.target.key else None

    @property
    def _sends_all_it_reads(self) -> bool:
        """Then no row has to wait for the comparison."""
        if self.is_linked or self.may_mistake_rows or self._batch_size or (self.task.is_live and self.open_rejects):
            return False
        return not self.record.size or (not self.task.is_live and (self._rules.has_key or self._rules.replaces))

    @cached_property
    def _rules(self) -> Rules:
        plan, task, record = self.plan, self.task, self.record
        has_key, deletes = bool(plan.target.key), plan.deletes and task.may_delete
        # A table that keeps what the source loses may have gathered such rows since it was last replaced.
        last_replaced = record.head.replaced_in if plan.deletes and not plan.table.append_only else None
        is_asked_for = record.head.must_replace or any(
            doubt.replace or doubt.covers(last_replaced) for doubt in record.new_doubts
        )
        # Whatever a table without a key holds before its first file would stay there for good.
        begins = not record.size and not record.head.checked_at and not plan.table.append_only
        replaces = not has_key and deletes and (task.scope is Scope.FULL or begins)
        return Rules(task.scope, has_key, deletes and has_key, replaces or (is_asked_for and task.may_delete))

    def _is_better_replaced(self, look: Look, changes: Changes) -> bool:
        """Without a key, that is the only way to change or remove a row, or to send one that may be there already."""
        plan, count = self.plan, changes.count
        if (
            plan.target.key
            or changes.rules.replaces
            or not (plan.deletes and self.task.may_delete and look.is_complete)
        ):
            return False
        # The same receiver may be behind an earlier destination.
        gone, doubted = count["gone"] + count["gone_elsewhere"], count["doubted"] + count["elsewhere"]
        if not plan.table.append_only:
            return bool(gone or doubted)
        return bool(doubted) and self.record.head.knows_all and not gone and not count["held_but_rejected"]

    @property
    def _rows(self) -> str:
        task = self.task
        return (
            dates.between(self.plan, task.feed.timezone, task.start, task.end) if task.scope is Scope.DATED else "true"
        )

    @cached_property
    def _marks(self) -> dict[str, str]:
        task, feed, due = self.task, self.task.feed, "true"
        if task.scope is Scope.FIRST:
            due = dates.between_or_undated(self.plan, feed.timezone, task.start, task.end)
        elif task.scope is Scope.LIVE and self.record.size and feed.start_date and task.start:
            due = dates.between_or_undated(self.plan, feed.timezone, min(feed.start_date, task.start))
        return {"due": flag(due)} if due != "true" else {}

    @property
    def _recent(self) -> str:
        """The rows in which max_lateness looks for changes, unless a full check is due."""
        task, head, now = self.task, self.record.head, self.reader.snapshot.taken_at
        is_fresh = head.checked_at and now - head.checked_at < self.plan.full_check_every
        is_same = head.basis == self.reader.basis and head.scope == self.plan.scope and not self.record.new_doubts
        if task.scope is Scope.LIVE and task.start and is_fresh and is_same and not self.record.maybe_lost:
            return dates.within_lateness(self.plan, task.feed.timezone, task.start)
        return "true"

    @cached_property
    def _owed(self) -> Buckets:
        listed = {keys.from_readable(self.plan, reject.key) for reject in self.open_rejects}
        return Buckets.of_keys(self.task.scratch, listed)

    def _one_row_a_key(self, rows: Frame) -> Frame:
        """Of two rows with one key, the receiver would keep one. Rows with NULL in their key are one reject."""
        plan = self.plan
        if not plan.target.key or all(keys.is_never_null(plan, name) for name in plan.shape.key):
            return rows
        is_first = positions(rows.keys, rows.keys) == np.arange(len(rows))
        for key in set(rows.where(~is_first).key_list()):
            if not keys.holds_null(plan, key):
                raise self._not_unique(key)
        return rows.where(is_first)

    def _check_key_in_source(self) -> None:
        """For a run that has not seen all keys."""
        plan = self.plan
        if plan.target.key and not plan.key_is_unique:
            query = plan.query([f"({keys.key_of(plan)})::text"], *(f"{value} IS NOT NULL" for value in plan.key_values))
            if key := self.reader.source.value(f"{query} GROUP BY 1 HAVING count(*) > 1 LIMIT 1"):
                raise self._not_unique(key.encode())

    def _not_unique(self, key: bytes) -> PermanentError:
        return PermanentError(
            f"Table {self.plan.table.name} has several rows with the key "
            f"{keys.shown(self.plan, keys.readable(self.plan, key))}. Name a `key` that is unique, or none.",
            code="key_not_unique",
        )

    def _check_rows_are_new(self, changes: Changes) -> None:
        count, feed = changes.count, self.task.feed
        lacks_old_rows = count["gone"] or not self.record.size
        if self.may_mistake_rows and lacks_old_rows and count["new"] and not (changes.rules.replaces or feed.accept):
            raise PermanentError(
                f"Table {self.plan.table.name} has no key, and was altered and rewritten, so "
                f"{count['new']:,} row(s) cannot be told from those that the tenant has. To replace the tenant's "
                f"table, rewind it (`rewind --all --replace --table {self.plan.name}`); to add them to it, run once "
                "with `accept` (in a shell, `--accept`).",
                code="rows_unrecognised",
                remedy=ACCEPT,
            )


@dataclass(frozen=True)
class Difference:
    """What a file does to one table."""

    comparer: Comparer
    look: Look
    changes: Changes
    amendments: Amendments
    progress: str = "read"  # else its rows are read as they are written; if "counted", all else about it is known
    order: Array | None = None  # of the spool's rows, if not as they came

    @property
    def plan(self) -> TablePlan:
        return self.comparer.plan

    def write(self, sink: BlockSink) -> "Difference":
        """Returns the difference as it turned out."""
        if self.progress != "read":
            return self.comparer.stream(sink)
        spool = self.look.spool
        for rows in spool.blocks(self.changes.sent) if self.order is None else spool.blocks_in_order(self.order):
            sink(self.comparer.reader.as_block(rows))
        return self

    def counted(self) -> "Difference":
        return self.comparer.count() if self.progress == "unread" else self

    @cached_property
    def rejects(self) -> list[Reject]:
        """The refused rows, then the references set to NULL."""
        plan, checks, refused = self.plan, self.comparer.reader.statements.checks, self.amendments.refused
        faults = dict(refused) if plan.target.key else {}  # also of rows that are held, and whose parents leave
        for key, number in self.changes.faults.items():
            bare = key if plan.target.key else key[: keys.HASH_LENGTH]
            column, check = checks[number - 1] if number else (None, None)
            faults[bare] = Fault(column, check.code, check.message) if column and check else refused[bare]
        nulled = ((key, fault) for key, columns in self.amendments.nulled.items() for fault in columns.values())
        return [
            *(Reject(plan.name, keys.readable(plan, key), *fault) for key, fault in faults.items()),
            *(Reject(plan.name, keys.readable(plan, key), *fault, refused=False) for key, fault in nulled),
        ]

    def mended(self) -> list[Reject]:
        """The open rejects that this file closes: of a table that was read in part, only those whose rows it saw."""
        plan, look = self.plan, self.look
        ended = list(set(self.comparer.open_rejects).difference(self.rejects))
        if look.is_complete or not ended:
            return ended
        seen: set[bytes] = set()
        wanted = Buckets.of_keys(self.comparer.task.scratch, (keys.from_readable(plan, each.key) for each in ended))
        for number in range(1 << look.bits):
            rows = look.rows.bucket(number, look.bits)
            seen.update(rows.where(wanted.has(rows.keys, number, look.bits)).key_list())
        return [each for each in ended if keys.from_readable(plan, each.key) in seen]

    @cached_property
    def count(self) -> TableCount:
        count, refused = self.changes.count, sum(reject.refused for reject in self.rejects)
        is_sure = not count["unsure"] and (self.look.is_complete or not self.comparer.record.new_doubts)
        return TableCount(
            name=self.plan.name,
            rows=count["rows"],
            deleted=count["deleted"],
            rejected=refused if self.plan.target.key else count["rejected"],
            deletes_waiting=count["waiting"],
            references_nulled=len(self.rejects) - refused,
            replaced=self.changes.rules.replaces,
            held=count["held"] if is_sure else None,
        )

    def head(self) -> Head:
        """The record's, once this file is delivered."""
        reader, record, task = self.comparer.reader, self.comparer.record, self.comparer.task
        new: dict[str, object] = {"bits": self.look.bits, "held": self.changes.count["held"]}
        if self.look.is_complete and not self.look.is_narrow:
            new |= {"checked_at": reader.snapshot.taken_at, "basis": reader.basis, "scope": self.plan.scope}
            new |= {"next_xid": reader.snapshot.position.next_xid}
            if task.may_delete:
                new["doubts_seen"] = max((doubt.id for doubt in record.doubts), default=0)
        if self.look.is_complete and self.changes.rules.deletes and not self.changes.count["waiting"]:
            new["swept_in"] = task.sequence
        if self.changes.rules.replaces:
            new |= {"replaced_in": task.sequence, "must_replace": False, "knows_all": True}
        return record.head.model_copy(update=new if self.plan.target.key else new | keyless.form_of(reader))

    def chunks(self) -> Iterator[Chunk]:
        return self.comparer.record.chunks_after(self.changes.journal, self.look.bits, self.changes.whole)
