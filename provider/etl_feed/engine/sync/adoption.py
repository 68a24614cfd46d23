"""Beginning a record for a receiver that has rows already: from another tool, an external job, or release 0.1.0.

A row that it surely has as the snapshot shows it becomes held. Any doubt makes a row with a key go again.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from etl_feed.engine.database import Database
from etl_feed.engine.ledger import inheritance
from etl_feed.engine.ledger.inheritance import Span
from etl_feed.engine.ledger.rejects import Reject
from etl_feed.engine.ledger.watermarks import BEGINNING, Watermark
from etl_feed.engine.model.records import OldTableState
from etl_feed.engine.model.sqltext import all_of, any_of, array, identifier
from etl_feed.engine.model.texts import Array
from etl_feed.engine.source import dates, keys
from etl_feed.engine.source.old_fingerprint import old_fingerprint
from etl_feed.engine.source.volatility import may_change_unwritten
from etl_feed.engine.sync import keyless, lines
from etl_feed.engine.sync.buckets import Buckets, bits_for
from etl_feed.engine.sync.decide import State
from etl_feed.engine.sync.frames import Frame, is_among, positions
from etl_feed.engine.sync.reading import SEEN, TableReader, flag
from etl_feed.engine.sync.record import ENTRY, Record, patched
from etl_feed.engine.sync.table import Task
from etl_feed.engine.sync.verdict import IS_COUNTED

_EPOCH = 1 << 32
# had: some version of it went. current: this one did. passed: a live run saw this one, and had to send it or skip it.
_MARKED = np.dtype([*SEEN.descr, ("had", "?"), ("current", "?"), ("passed", "?"), ("rejected", "?"), ("xid", "<u4")])


@dataclass(frozen=True)
class Past:
    """What the ledger has of a stream from before its records."""

    ledger: Database
    stream_id: int
    watermark: Watermark | None
    spans: Sequence[Span]
    mirrored: set[str]
    last_sequence: int | None = None  # behind the watermark, if later runs have left the table out

    def tells_of(self, target: str) -> bool:
        state = self.watermark.state if self.watermark else None
        return target in self.mirrored or (not state.tables or target in state.tables if state else bool(self.spans))


@dataclass(frozen=True)
class Adoption:
    past: Past
    task: Task
    reader: TableReader
    record: Record  # empty, unless runs came before a take-over or an external job
    open_rejects: Sequence[Reject]

    def adopt(self) -> Record:
        plan, scratch, last = self.reader.plan, self.task.scratch, self._last_sequence
        rows, old_keys, adopted = Buckets(scratch, _MARKED), Buckets(scratch, ENTRY), Buckets(scratch, ENTRY)
        replace(self.reader, fields=_MARKED).read_rows(self._marks(), "true", lambda seen, _: rows.add(seen))
        if plan.name in self.past.mirrored and plan.target.key:

            def take(block: bytes) -> None:
                found, states = lines.split_lines(block, 2, has_row=False)
                old_keys.add(Frame.of(ENTRY, found, sequence=last, state=lines.numbers(states)))

            names = (self.past.stream_id, plan.name, plan.shape.key)
            inheritance.copy_old_keys(self.past.ledger, *names, keys.is_plain(plan), take)

        listed = Buckets.of_keys(scratch, {keys.from_readable(plan, reject.key) for reject in self.open_rejects})
        bits, held = max(self.record.head.bits, bits_for(max(rows.count, old_keys.count))), 0
        for number in range(1 << bits):
            some, mirror = rows.bucket(number, bits), old_keys.bucket(number, bits) if old_keys.count else None
            state = self._states(some, some["rejected"] | listed.has(some.keys, number, bits), mirror)
            columns = {"digest": some["digest"], "stamp": some["stamp"], "sequence": self._sequences(some)}
            entries = Frame.of(ENTRY, some.keys, **columns, state=state).where(state != State.NONE)
            if not plan.target.key:
                entries = keyless.numbered(entries, entries["state"])
            elif mirror:
                gone = mirror.where(~is_among(mirror.keys, entries.keys))
                entries = Frame.joined(ENTRY, [entries, gone])
            entries = patched(entries, self.record.bucket(number, bits))
            held += int(np.count_nonzero(IS_COUNTED[entries["state"]]))
            adopted.add(entries)
        facts = {"bits": bits, "held": held, "is_adopted": True, "knows_all": self._was_sent_just(held)}
        facts["must_replace"] = self.record.head.must_replace or self._was_repeated_each_time
        return replace(self.record, head=self.record.head.model_copy(update=facts), unstored=adopted)

    @property
    def was_rewritten(self) -> bool:
        """Then its rows may all have new transaction ids, though nobody changed them."""
        if not self._old or not self._can_trace:
            return False
        altered = (
            f"SELECT {self._written_since(self._old.horizon)} FROM pg_class WHERE oid = {self.reader.plan.relation.oid}"
        )
        return self.reader.plan.relation.oid not in self._old.relations or bool(self.reader.source.value(altered))

    def _was_sent_just(self, held: int) -> bool:
        """Whether these are all the rows that ever went. Then the receiver keeps none that the source has lost."""
        past, plan, old = self.past, self.reader.plan, self._old
        if not (old and plan.only_gains_rows) or self.record.size or not self._reads_as_it_did:
            return False
        return inheritance.rows_ever_sent(past.ledger, past.stream_id, plan.name, old.floor) == held

    @property
    def _last_sequence(self) -> int:
        return self.task.sequence - 1 if self.past.last_sequence is None else self.past.last_sequence

    def _states(self, rows: Frame, is_rejected: Array, mirror: Frame | None) -> Array:
        had, is_current = rows["had"], rows["current"] & ~is_rejected
        if not self.reader.plan.target.key:
            return np.where(is_current, State.HELD, np.where(rows["passed"] & ~had, State.SKIPPED, State.NONE))
        if mirror is not None:
            known = mirror.at(positions(rows.keys, mirror.keys))["state"]
            had = (known != State.NONE) & (known != State.DELETED)
            is_current = (is_current | rows["passed"] & ~is_rejected) & (known == State.HELD)
        is_skipped = rows["passed"] & ~rows["had"] & ~is_rejected
        unsure = np.where(had, State.MAYBE_HELD, np.where(is_skipped, State.SKIPPED, State.NONE))
        return np.where(is_current & self._reads_as_it_did, State.HELD, unsure)

    def _sequences(self, rows: Frame) -> Array | int:
        """A rewind to before the upgrade sends a table with a key whole. One without must not get more than it lost."""
        last, next_xid = self._last_sequence, self.reader.snapshot.position.next_xid
        if self.reader.plan.target.key or not self._horizons:
            return last
        sequences, horizons = np.array(self._horizons).T
        xids = next_xid - (next_xid - rows["xid"].astype(np.int64)) % _EPOCH
        found = np.append(sequences, last)[np.searchsorted(np.maximum.accumulate(horizons), xids, "right")]
        first = self.record.limits.held_from
        return np.maximum(found, min(first, last)) if first > 1 else found

    @cached_property
    def _horizons(self) -> list[tuple[int, int]]:
        return inheritance.old_horizons(self.past.ledger, self.past.stream_id) if self._can_trace else []

    @property
    def _old(self) -> OldTableState | None:
        return self.past.watermark.state.tables.get(self.reader.plan.name) if self.past.watermark else None

    @property
    def _can_trace(self) -> bool:
        """Whether the old transaction ids still mean something."""
        here, old = self.reader.snapshot.position, self._old
        if old and self.past.watermark:
            identity = f"cluster {here.cluster}, database {here.database}, timeline {here.timeline}"
            if self.past.watermark.state.identity != identity or old.horizon > here.next_xid:
                return False
        return self.reader.plan.relation.has_transaction_ids

    @property
    def _was_repeated_each_time(self) -> bool:
        """A view without a key went whole in every file, so nothing tells which of its rows are new."""
        plan = self.reader.plan
        is_untraceable = not plan.target.key and not plan.relation.has_transaction_ids
        return bool(self._old) and is_untraceable and plan.table.max_lateness is None and plan.deletes

    @cached_property
    def _reads_as_it_did(self) -> bool:
        plan, old, watermark = self.reader.plan, self._old, self.past.watermark
        if watermark and not old:  # the word of whoever took over is all there is to go by
            return True
        sql = [*plan.expressions.values(), *([plan.table.where or ""] if plan.name not in self.past.mirrored else [])]
        if not (old and watermark and self._can_trace) or watermark.state.rewound:
            return False
        return (
            not plan.has_renamed_label(old.enum_labels)
            and old.fingerprint == self._fingerprint()
            and not may_change_unwritten(self.reader.source, sql)
        )

    def _marks(self) -> dict[str, str]:
        plan, feed, watermark, old = self.reader.plan, self.task.feed, self.past.watermark, self._old
        had = current = passed = "false"
        if watermark:
            before = f"({dates.between_or_undated(plan, feed.timezone, watermark.window_start)}) IS NOT TRUE"
            had = dates.between_or_undated(plan, feed.timezone, old.floor if old else feed.start_date)
            passed = before
        if watermark and old and self._can_trace:
            had = any_of(had, self._written_since(old.first_horizon))
            passed = all_of(
                f"NOT ({self._written_since(old.horizon, old.seen)})", f"tableoid = ANY({array(old.relations, 'oid')})"
            )
            if old.pending_from and plan.cursor:
                passed = all_of(passed, f"({dates.between(plan, feed.timezone, old.pending_from, None)}) IS NOT TRUE")
            if watermark.state.rewound and (plan.cursor or watermark.start_at <= (feed.start_date or BEGINNING)):
                passed = all_of(passed, before)
        elif watermark and not old:
            had = all_of(had, before)
        current = all_of(had, passed)
        for span in self.past.spans:
            dated = dates.between(plan, feed.timezone, span.start, span.end)
            had = any_of(had, dated)
            if not span.lost and self._can_trace:
                current = any_of(current, all_of(dated, f"NOT ({self._written_since(span.horizon)})"))
        marks = {"had": had, "current": current, "passed": passed, "rejected": self._is_old_keyless_reject()}
        flags = {name: flag(condition) for name, condition in marks.items() if condition != "false"}
        return {**flags, "xid": "xmin"} if self._horizons and not plan.target.key else flags

    def _written_since(self, horizon: int, seen: Sequence[int] = ()) -> str:
        if self.reader.snapshot.position.next_xid - horizon > _EPOCH // 2 - (1 << 27):  # too far apart to compare
            return "true"
        recent = f"age(xmin) <= (SELECT age('{horizon % _EPOCH}'::xid)) AND age(xmin) >= 0"
        ids = array((xid % _EPOCH for xid in seen), "bigint")
        return all_of(recent, f"xmin::text::bigint NOT IN (SELECT unnest({ids}))" if seen else "true")

    def _is_old_keyless_reject(self) -> str:
        """Its key was the md5 of the source's row, and a signature of the columns that the table had."""
        plan = self.reader.plan
        hashes = [found[1] for each in self.open_rejects if (found := re.fullmatch(r"\{(\w{32})-\w{8}\}", each.key))]
        if plan.target.key or not hashes:
            return "false"
        row = ", ".join(map(identifier, plan.relation.columns))
        return f"md5(ROW({row})::text) IN (SELECT unnest({array(hashes, 'text')}))"

    def _fingerprint(self) -> str:
        """As release 0.1.0 made it, of all that could bring old rows or values into view."""
        plan = self.reader.plan
        return old_fingerprint(
            *(plan.relation, plan.target.columns, plan.expressions),
            where=plan.table.where,
            tenant_column=plan.tenant_column,
            value=self.task.feed.value,
            file_format=self.reader.statements.file_format.name,
        )
