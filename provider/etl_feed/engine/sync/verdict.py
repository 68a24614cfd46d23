"""One bucket's rows held against its entries: `decide`, applied to all their keys at once."""

from dataclasses import dataclass
from enum import IntFlag, auto
from functools import cache

import numpy as np

from etl_feed.engine.model.texts import Array
from etl_feed.engine.sync.buckets import KEY_ONLY
from etl_feed.engine.sync.decide import POSSIBLY_HELD, Action, Row, Rules, State, decide
from etl_feed.engine.sync.frames import Frame, positions
from etl_feed.engine.sync.record import ENTRY

FATE = np.dtype([("row", "<u4"), ("fate", "u1")])

# Each by state.
IS_COUNTED = np.isin(list(State), [State.HELD, State.MAYBE_HELD])  # in the receiver's total
_IS_POSSIBLY_HELD = np.isin(list(State), POSSIBLY_HELD)
_IS_UNSURE = np.isin(list(State), [State.MAYBE_HELD, State.MAYBE_DELETED])


class Fate(IntFlag):
    """What references need to know of a key."""

    MAY_BE_HELD = auto()  # before this file
    KEPT = auto()  # the receiver surely has a version of it afterwards, whether or not it is sent
    SAME = auto()  # that version is the snapshot's
    SENT = auto()
    REJECTED = auto()
    DELETED = auto()


def fates_of(states: Array, rules: Rules, same: Array | bool = True) -> Array:
    """As far as their entries tell."""
    if rules.replaces:
        return np.zeros(len(states), int)
    is_held = states == State.HELD
    fates: Array = Fate.MAY_BE_HELD * _IS_POSSIBLY_HELD[states] | Fate.KEPT * is_held | Fate.SAME * (is_held & same)
    return fates


@cache
def _actions(rules: Rules) -> Array:
    """By state, row, and whether it is due."""
    return np.array([[[decide(rules, s, row, due) for due in (False, True)] for row in Row] for s in State], np.uint8)


def _count(*masks: Array) -> int:
    return sum(int(np.count_nonzero(mask)) for mask in masks)


@dataclass(frozen=True)
class Present:
    """The keys that the snapshot has."""

    rows: Frame
    places: Array  # of their entries, or -1
    was: Array  # their states before this file ...
    state: Array  # ... and after
    is_same: Array
    is_faulty: Array
    is_sent: Array
    is_rejected: Array
    is_written: Array  # into the journal
    journal: Frame

    @classmethod
    def judge(
        cls, rules: Rules, sequence: int, rows: Frame, entries: Frame, is_due: Array, is_faulty: Array
    ) -> "Present":
        places = positions(rows.keys, entries.keys)
        old = entries.at(places)
        was, is_same = old["state"], old["digest"] == rows["digest"]
        action = _actions(rules)[was, Row.DIFFERENT - is_same, is_due.view(np.uint8)]
        is_sent, is_rejected = (action == Action.SEND) & ~is_faulty, (action == Action.SEND) & is_faulty
        state = was.copy()
        state[is_sent], state[action == Action.SKIP] = State.HELD, State.SKIPPED
        state[is_rejected & rules.replaces] = State.NONE
        has_new_stamp = (action == Action.NOTHING) & is_same & (rows["stamp"] != 0) & (rows["stamp"] != old["stamp"])
        is_written = is_sent | has_new_stamp | (state != was)
        some = rows.where(is_written)
        sequences = np.where(is_sent, sequence, old["sequence"])[is_written]
        journal = Frame.of(
            ENTRY, some.keys, digest=some["digest"], stamp=some["stamp"], sequence=sequences, state=state[is_written]
        )
        return cls(rows, places, was, state, is_same, is_faulty, is_sent, is_rejected, is_written, journal)

    def returning(self, rules: Rules) -> Frame:
        was_deleted = (self.was == State.DELETED) | (self.was == State.MAYBE_DELETED)
        if rules.replaces and rules.has_key:
            was_deleted |= _IS_POSSIBLY_HELD[self.was]
        return Frame.of(KEY_ONLY, self.rows.where(self.is_sent & was_deleted).keys)

    def fates(self, rules: Rules) -> Frame:
        fates = fates_of(self.was, rules, self.is_same) | Fate.SENT * self.is_sent | Fate.REJECTED * self.is_rejected
        return Frame.of(FATE, self.rows.keys, row=self.rows["row"], fate=fates)


@dataclass(frozen=True)
class Gone:
    """The entries whose keys it lacks."""

    entries: Frame
    state: Array  # after this file
    is_deleted: Array
    is_waiting: Array
    journal: Frame

    @classmethod
    def judge(cls, rules: Rules, sequence: int, entries: Frame, is_spared: Array) -> "Gone":
        action = _actions(rules)[entries["state"], Row.GONE, 0]
        is_deleted, is_waiting = (action == Action.DELETE) & ~is_spared, (action == Action.DELETE) & is_spared
        state = entries["state"].copy()
        state[is_deleted], state[action == Action.FORGET] = State.DELETED, State.NONE
        if rules.replaces and rules.deletes:  # emptying the table deletes them too
            state[_IS_POSSIBLY_HELD[entries["state"]]] = State.DELETED
        journal = Frame.of(ENTRY, entries.keys, sequence=sequence, state=state).where(state != entries["state"])
        return cls(entries, state, is_deleted, is_waiting, journal)

    @property
    def deletes(self) -> Frame:
        return Frame.of(KEY_ONLY, self.entries.where(self.is_deleted).keys)

    def fates(self, rules: Rules) -> Frame:
        fates = np.where(self.is_deleted, Fate.DELETED, fates_of(self.entries["state"], rules))
        return Frame.of(FATE, self.entries.keys, fate=fates)


def tally(present: Present, gone: Gone) -> dict[str, int]:
    may_be_held, was_counted = _IS_POSSIBLY_HELD[present.was], IS_COUNTED[gone.entries["state"]]
    return {
        "rows": _count(present.is_sent),
        "new": _count(present.is_sent & ~may_be_held),
        "rejected": _count(present.is_rejected),
        "held_but_rejected": _count(present.is_faulty & may_be_held),
        "doubted": _count(_IS_UNSURE[present.was]),
        "gone": _count(was_counted),
        "elsewhere": _count(present.was == State.ELSEWHERE),
        "gone_elsewhere": _count(gone.entries["state"] == State.ELSEWHERE),
        "deleted": _count(gone.is_deleted),
        "newly_deleted": _count(gone.is_deleted & was_counted),  # not those that a rewind repeats
        "waiting": _count(gone.is_waiting),
        "held_before": _count(IS_COUNTED[present.was], was_counted),
        "held": _count(IS_COUNTED[present.state], IS_COUNTED[gone.state]),
        "unsure": _count(_IS_UNSURE[present.state], _IS_UNSURE[gone.state]),
    }
