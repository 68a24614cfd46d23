"""Holding what was read against the record, a bucket at a time, and applying `decide` to every key."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import IntFlag, auto
from functools import cache
from typing import NamedTuple

import numpy as np

from etl_feed.engine.sync import keyless
from etl_feed.engine.sync.buckets import KEY_ONLY, Buckets, Scratch
from etl_feed.engine.sync.decide import POSSIBLY_HELD, Action, Row, Rules, State, decide
from etl_feed.engine.sync.frames import Array, Frame, is_among, positions
from etl_feed.engine.sync.reading import SEEN
from etl_feed.engine.sync.record import ENTRY, Record
from etl_feed.engine.sync.spool import Spool

MOST_REJECTS = 100_000  # for a table: they are kept in memory
FATE = np.dtype([("row", "<u4"), ("fate", "u1")])

_IS_POSSIBLY_HELD = np.isin(list(State), POSSIBLY_HELD)
IS_COUNTED = np.isin(list(State), [State.HELD, State.MAYBE_HELD])  # in the receiver's total
_IS_UNSURE = np.isin(list(State), [State.MAYBE_HELD, State.MAYBE_DELETED])


class Fate(IntFlag):
    """What references need to know of a key."""

    MAY_BE_HELD = auto()  # before this file
    KEPT = auto()  # the receiver surely has a version of it afterwards, whether or not it is sent
    SAME = auto()  # that version is the snapshot's
    SENT = auto()
    REJECTED = auto()
    DELETED = auto()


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


@cache
def _actions(rules: Rules) -> Array:
    return np.array([[[decide(rules, s, row, due) for due in (False, True)] for row in Row] for s in State], np.uint8)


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
        look, scratch, amendments = self.look, self.scratch, self.amendments
        changes = Changes(
            *(self.rules, np.zeros(look.spool.count, bool), Buckets(scratch, KEY_ONLY), {}, Buckets(scratch, ENTRY)),
            *(set(), Buckets(scratch, FATE) if self.keeps_fates else None, Counter()),
        )
        refused, spared = Buckets.of_keys(scratch, amendments.refused), Buckets.of_keys(scratch, amendments.spared)
        for number in range(1 << look.bits):
            rows = look.rows.bucket(number, look.bits)
            if len(rows) or look.is_complete or amendments.nulled_rows:
                self._compare(changes, number, *self._sides(number, rows), refused, spared)
        count = changes.count
        if look.unsettled is not None or not look.is_complete:
            before = self.record.head.held if look.held is None else look.held
            count["held_before"], count["held"] = before, before + count["held"] - count["held_before"]
        return changes

    def _sides(self, number: int, rows: Frame) -> tuple[Frame, Frame]:
        look, again = self.look, self.amendments.nulled_rows
        entries = (look.unsettled or self.record).bucket(number, look.bits)
        if again and len(nulled := again.bucket(number, look.bits)):
            rows = Frame.joined(SEEN, [rows.without(nulled.keys), nulled])
            if look.unsettled:
                stored = self.record.bucket(number, look.bits)
                theirs = stored.where(is_among(stored.keys, nulled.keys))
                entries = Frame.joined(ENTRY, [entries.without(nulled.keys), theirs])
        return self.check(rows), entries

    def _compare(
        self, changes: Changes, number: int, rows: Frame, entries: Frame, refused: Buckets, spared: Buckets
    ) -> None:
        bits, rules, count = self.look.bits, self.rules, changes.count
        is_due = rows["due"] | self.owed.has(rows.keys, number, bits)
        is_faulty = (rows["fault"] > 0) | refused.has(rows.keys, number, bits)
        places = positions(rows.keys if rules.has_key else (rows := keyless.numbered(rows, ~is_due)).keys, entries.keys)
        old = entries.at(places)
        was, is_same = old["state"], old["digest"] == rows["digest"]
        action = _actions(rules)[was, Row.DIFFERENT - is_same, is_due.view(np.uint8)]
        is_rejected = (action == Action.SEND) & is_faulty
        is_sent = (action == Action.SEND) & ~is_faulty

        # What the rows make of their entries.
        state = np.where(is_sent, State.HELD, np.where(action == Action.SKIP, State.SKIPPED, was))
        if rules.replaces:
            state[is_rejected] = State.NONE
        is_confirmed = (action == Action.NOTHING) & is_same & (rows["stamp"] != 0) & (rows["stamp"] != old["stamp"])
        is_written = is_sent | is_confirmed | (state != was)
        sequence = np.where(is_sent, self.sequence, old["sequence"])
        written = Frame.of(ENTRY, rows.keys, digest=rows["digest"], stamp=rows["stamp"], sequence=sequence, state=state)

        # What becomes of the entries that have no row.
        has_row = np.zeros(len(entries) + 1, bool)
        has_row[places] = True
        is_gone = ~has_row[:-1] & self.look.is_complete
        gone = entries.where(is_gone)
        fate = _actions(rules)[gone["state"], Row.GONE, 0]
        is_waiting = (fate == Action.DELETE) & (self.amendments.spares_all | spared.has(gone.keys, number, bits))
        is_deleted, is_forgotten = (fate == Action.DELETE) & ~is_waiting, fate == Action.FORGET
        left = np.where(is_deleted, State.DELETED, np.where(is_forgotten, State.NONE, gone["state"]))
        closed = Frame.of(ENTRY, gone.keys, sequence=self.sequence, state=left).where(is_deleted | is_forgotten)

        journal = [written.where(is_written), closed]
        if self.look.unsettled is None and 2 * sum(map(len, journal)) > len(entries):
            is_replaced = np.zeros(len(entries) + 1, bool)
            is_replaced[places[is_written]] = is_replaced[np.flatnonzero(is_gone)[is_deleted | is_forgotten]] = True
            journal.append(entries.where(~is_replaced[:-1]))
            changes.whole.add(number)
        changes.journal.add_bucket(Frame.joined(ENTRY, journal), number, bits)
        changes.deletes.add(Frame.of(KEY_ONLY, gone.where(is_deleted).keys))
        if len(changes.sent):
            changes.sent[rows["row"][is_sent]] = True
        if is_rejected.any() and len(changes.faults) <= MOST_REJECTS:
            rejected = rows.where(is_rejected)
            changes.faults.update(zip(rejected.key_list(), rejected["fault"].tolist(), strict=True))

        tallies = {
            "rows": is_sent,
            "new": is_sent & ~_IS_POSSIBLY_HELD[was],
            "rejected": is_rejected,
            "held_but_rejected": is_faulty & _IS_POSSIBLY_HELD[was],
            "doubted": _IS_UNSURE[was],
            "gone": IS_COUNTED[gone["state"]],
            "deleted": is_deleted,
            "newly_deleted": is_deleted & IS_COUNTED[gone["state"]],
            "waiting": is_waiting,
            "held_before": np.concatenate([IS_COUNTED[was], IS_COUNTED[gone["state"]]]),
            "held": np.concatenate([IS_COUNTED[state], IS_COUNTED[left]]),
            "unsure": np.concatenate([_IS_UNSURE[state], _IS_UNSURE[left]]),
        }
        count.update({name: int(np.count_nonzero(mask)) for name, mask in tallies.items()})
        if changes.fates is not None:
            fates = fates_of(was, rules, same=is_same) | Fate.SENT * is_sent | Fate.REJECTED * is_rejected
            last = np.where(is_deleted, Fate.DELETED, fates_of(gone["state"], rules))
            frames = [Frame.of(FATE, rows.keys, row=rows["row"], fate=fates), Frame.of(FATE, gone.keys, fate=last)]
            changes.fates.add_bucket(Frame.joined(FATE, frames), number, bits)


def fates_of(states: Array, rules: Rules, same: Array | bool = True) -> Array:
    """As far as their entries tell."""
    if rules.replaces:
        return np.zeros(len(states), int)
    is_held = states == State.HELD
    fates: Array = Fate.MAY_BE_HELD * _IS_POSSIBLY_HELD[states] | Fate.KEPT * is_held | Fate.SAME * (is_held & same)
    return fates
