"""Holding what was read of a table against its record, a bucket at a time."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from etl_feed.engine.model.texts import Array
from etl_feed.engine.sync import keyless
from etl_feed.engine.sync.buckets import KEY_ONLY, Buckets, Scratch, each_bucket
from etl_feed.engine.sync.decide import Rules
from etl_feed.engine.sync.frames import Frame, is_among
from etl_feed.engine.sync.reading import SEEN
from etl_feed.engine.sync.record import ENTRY, Record
from etl_feed.engine.sync.spool import Spool
from etl_feed.engine.sync.verdict import FATE, Gone, Present, tally

MOST_REJECTS = 100_000  # for a table: they are kept in memory


class Fault(NamedTuple):
    column: str
    code: str
    message: str


@dataclass(frozen=True)
class Look:
    """What was read of a table. Rows that their stamps vouch for are left out, and so are their entries."""

    rows: Buckets
    spool: Spool
    bits: int
    is_complete: bool  # an entry without a row is gone from the snapshot
    condition: str | list[bytes] = "true"  # for the rows that were read, or their keys
    unsettled: Buckets | None = None  # the entries that are left; none for all
    held: int | None = None  # in the whole record, if that was counted
    is_narrow: bool = False  # max_lateness may have hidden changes


@dataclass(frozen=True)
class Amendments:
    """What references change about a table's first comparison."""

    refused: Mapping[bytes, Fault] = field(default_factory=dict)
    nulled: Mapping[bytes, Mapping[str, Fault]] = field(default_factory=dict)  # by key and column
    nulled_rows: Buckets | None = None  # those rows, read again
    spared: frozenset[bytes] = frozenset()  # their deletes wait
    spares_all: bool = False


@dataclass(frozen=True)
class Changes:
    """The difference between a table in the snapshot and its record."""

    rules: Rules
    sent: Array  # for each row of the spool
    deletes: Buckets
    faults: dict[bytes, int]  # of the rejected rows by key; 0 for an orphan
    journal: Buckets
    whole: set[int]  # the buckets of which the journal has every entry
    fates: Buckets | None
    count: Counter[str]
    returning: Buckets  # the keys that are sent after they were deleted


@dataclass(frozen=True)
class Comparison:
    look: Look
    record: Record
    rules: Rules
    sequence: int  # of the file
    owed: Buckets  # keys that are due whatever their date
    scratch: Scratch
    check: Callable[[Frame], Frame]  # takes care of rows that share a key
    keeps_fates: bool = False
    amendments: Amendments = Amendments()

    def changes(self) -> Changes:
        look, scratch, rules, bits = self.look, self.scratch, self.rules, self.look.bits
        sent, deletes, journal = np.zeros(look.spool.count, bool), Buckets(scratch, KEY_ONLY), Buckets(scratch, ENTRY)
        faults, whole, count = dict[bytes, int](), set[int](), Counter[str]()
        fates = Buckets(scratch, FATE) if self.keeps_fates else None
        returning = Buckets(scratch, KEY_ONLY)
        refused, spared = (Buckets.of_keys(scratch, keys) for keys in (self.amendments.refused, self.amendments.spared))
        judged = () if self._is_settled else each_bucket(partial(self._judge, refused, spared), bits)
        for number, (present, gone, untouched) in enumerate(judged):
            journal.add_bucket(Frame.joined(ENTRY, [present.journal, gone.journal, *untouched]), number, bits)
            whole.update([number] if untouched else ())
            deletes.add(gone.deletes)
            returning.add(present.returning(rules))
            if len(sent):
                sent[present.rows["row"][present.is_sent]] = True
            if present.is_rejected.any() and len(faults) <= MOST_REJECTS:
                rejected = present.rows.where(present.is_rejected)
                faults.update(zip(rejected.key_list(), rejected["fault"].tolist(), strict=True))
            if fates is not None:
                fates.add_bucket(Frame.joined(FATE, [present.fates(rules), gone.fates(rules)]), number, bits)
            count.update(tally(present, gone))
        if look.unsettled is not None or not look.is_complete:
            before = self.record.head.held if look.held is None else look.held
            count["held_before"], count["held"] = before, before + count["held"] - count["held_before"]
        return Changes(rules, sent, deletes, faults, journal, whole, fates, count, returning)

    @property
    def _is_settled(self) -> bool:
        """Whether stamps vouch for all of a small table. Judging no rows takes about as long as judging a hundred."""
        look, amendments = self.look, self.amendments
        is_empty = look.unsettled is not None and not (look.unsettled.count or look.rows.count)
        return is_empty and not (look.bits or self.rules.replaces or amendments != Amendments())

    def _judge(self, refused: Buckets, spared: Buckets, number: int) -> tuple[Present, Gone, list[Frame]]:
        """If most of the bucket changes, also its other entries, which spares reading them again for a new chunk."""
        look, rules, bits = self.look, self.rules, self.look.bits
        rows, entries = self._sides(number)
        is_due = rows["due"] | self.owed.has(rows.keys, number, bits)
        is_faulty = (rows["fault"] > 0) | refused.has(rows.keys, number, bits)
        rows = rows if rules.has_key else keyless.numbered(rows, ~is_due)
        present = Present.judge(rules, self.sequence, rows, entries, is_due, is_faulty)
        missing = entries.where(_all_but(present.places, len(entries)) & look.is_complete)
        gone = Gone.judge(
            rules, self.sequence, missing, self.amendments.spares_all | spared.has(missing.keys, number, bits)
        )
        if look.unsettled is not None or 2 * (len(present.journal) + len(gone.journal)) <= len(entries):
            return present, gone, []
        unwritten = entries.where(_all_but(present.places[present.is_written], len(entries)))
        return present, gone, [unwritten.without(gone.journal.keys)]

    def _sides(self, number: int) -> tuple[Frame, Frame]:
        look, again = self.look, self.amendments.nulled_rows
        rows = look.rows.bucket(number, look.bits)
        if not (len(rows) or look.is_complete or again):
            return rows, Frame.of(ENTRY)
        entries = (look.unsettled or self.record).bucket(number, look.bits)
        if again and len(nulled := again.bucket(number, look.bits)):
            rows = Frame.joined(SEEN, [rows.without(nulled.keys), nulled])
            if look.unsettled:
                stored = self.record.bucket(number, look.bits)
                theirs = stored.where(is_among(stored.keys, nulled.keys))
                entries = Frame.joined(ENTRY, [entries.without(nulled.keys), theirs])
        return self.check(rows), entries


def _all_but(places: Array, count: int) -> Array:
    """A mask. The last place takes every -1."""
    mask = np.ones(count + 1, bool)
    mask[places] = False
    return mask[:-1]
