"""Choosing how much of a table has to be read, and reading it."""

from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from etl_feed.engine.model.texts import Texts
from etl_feed.engine.source.pieces import share_written_since
from etl_feed.engine.sync.batches import BatchReader, Keeping
from etl_feed.engine.sync.buckets import Buckets, Scratch, bits_for, each_bucket
from etl_feed.engine.sync.compare import Look
from etl_feed.engine.sync.decide import State
from etl_feed.engine.sync.frames import Frame, positions
from etl_feed.engine.sync.reading import LISTED, SEEN, TableReader, Take, flag, most_keys_to_fetch
from etl_feed.engine.sync.record import ENTRY, Record
from etl_feed.engine.sync.spool import Spool
from etl_feed.engine.sync.verdict import IS_COUNTED

_FEWEST_ROWS_TO_SAMPLE = 200_000


@dataclass(frozen=True)
class Looker:
    reader: TableReader
    record: Record
    scratch: Scratch
    marks: Mapping[str, str]
    owed: Buckets  # the keys of open rejects
    check: Callable[[Frame], Frame]  # takes care of rows that share a key
    batch_size: int | None
    keeping: Keeping

    def at_rows(self, condition: str, *, is_complete: bool) -> Look:
        """Read the values of all those rows."""
        rows, spool, take = self.new_store()
        if self.batch_size and self.reader.plan.target.key:
            batches = BatchReader(self.reader, self.marks, rows, spool, take, self.scratch, self.keeping)
            batches.read(condition, self.batch_size)
        else:
            self.reader.read_rows(self.marks, condition, take)
        return Look(rows, spool, self.bits(rows.count), is_complete, condition)

    def at_keys(self, condition: str, *, is_complete: bool) -> Look:
        """Enough to count, where the rows go whatever their digests."""
        rows, spool, take = self.new_store()
        self.reader.list_rows(self.marks, condition, take)
        return Look(rows, spool, self.bits(rows.count), is_complete, condition)

    def at_stamps(self, recent: str) -> Look:
        """List all keys, and read the rows that no stamp vouches for. Those that are not `recent` pass as unchanged."""
        reader, plan, head = self.reader, self.reader.plan, self.record.head
        is_narrow = recent != "true"
        if not is_narrow and not (plan.has_stamps and head.basis == reader.basis and self._is_mostly_unwritten()):
            return self.at_rows("true", is_complete=True)
        listed, unsettled = Buckets(self.scratch, LISTED), Buckets(self.scratch, ENTRY)
        reader.list_keys({**self.marks, **({"late": flag(f"NOT ({recent})")} if is_narrow else {})}, "true", listed.add)
        bits, held = self.bits(listed.count), 0
        wanted: list[bytes] = []
        most = most_keys_to_fetch(plan, listed.count)
        with closing(each_bucket(partial(self._unsettled, listed, bits), bits)) as buckets:
            for number, (rows, entries, count) in enumerate(buckets):
                unsettled.add_bucket(entries, number, bits)
                wanted += rows.key_list()
                held += count
                if len(wanted) > most:
                    break
        if len(wanted) > most:
            return self.at_rows("true", is_complete=True)
        found, spool, take = self.new_store()
        reader.read_keys(self.marks, wanted, take)
        return Look(found, spool, bits, True, wanted, unsettled, held, is_narrow)

    def _unsettled(self, listed: Buckets, bits: int, number: int) -> tuple[Frame, Frame, int]:
        """A bucket's rows and entries that may call for an action, and how many of all its entries are held."""
        rows, entries = self.check(listed.bucket(number, bits)), self.record.bucket(number, bits)
        places = positions(rows.keys, entries.keys)
        old = entries.at(places)
        is_unchanged = rows["late"] | (rows["stamp"] != 0) & (rows["stamp"] == old["stamp"])
        is_at_rest = (old["state"] == State.HELD) | (old["state"] == State.SKIPPED) & ~rows["due"]
        is_settled = is_unchanged & is_at_rest & ~self.owed.has(rows.keys, number, bits)
        is_left = np.append(entries["state"] != State.DELETED, False)
        is_left[places] = ~is_settled
        return rows.where(~is_settled), entries.where(is_left[:-1]), int(np.count_nonzero(IS_COUNTED[entries["state"]]))

    def at_recent_rows(self, recent: str) -> Look:
        return replace(self.at_rows(recent, is_complete=False), is_narrow=True)

    def bits(self, rows: int) -> int:
        return max(self.record.head.bits, bits_for(max(rows, self.record.size)))

    def new_store(self) -> tuple[Buckets, Spool, Take]:
        rows, spool = Buckets(self.scratch, SEEN), Spool(self.scratch)
        return rows, spool, into(rows, spool)

    def _is_mostly_unwritten(self) -> bool:
        """A sample, since listing the keys of a table that was written anew would be time lost."""
        reader, head = self.reader, self.record.head
        if head.held < _FEWEST_ROWS_TO_SAMPLE:
            return True
        return share_written_since(reader.source, reader.plan, head.next_xid, head.held) < 0.2


def into(rows: Buckets, spool: Spool) -> Take:
    def take(seen: Frame, values: Texts | None) -> None:
        rows.add(seen if values is None else seen.changed(row=spool.add(values)))

    return take
