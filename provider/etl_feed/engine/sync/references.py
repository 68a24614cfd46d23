"""Orphans, and the deletes that have to wait for them.

An orphan is a row to send whose parent is neither held nor in this file, or a held row whose parent is about to go.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from etl_feed.engine.model.texts import Array, unpack
from etl_feed.engine.source.links import pointers_query
from etl_feed.engine.source.plan import Link, TablePlan
from etl_feed.engine.sync import limits, lines
from etl_feed.engine.sync.buckets import Buckets
from etl_feed.engine.sync.compare import MOST_REJECTS, Amendments, Fault
from etl_feed.engine.sync.frames import Frame, positions
from etl_feed.engine.sync.reading import key_conditions
from etl_feed.engine.sync.table import Difference
from etl_feed.engine.sync.verdict import FATE, Fate, fates_of

_NUMBERED = np.dtype([("pointer", "<u4")])


def checked_links(plan: TablePlan) -> list[Link]:
    return [link for link in plan.links if plan.on_orphan != "send" and not link.is_temporal]


def _has(fates: Array, fate: Fate) -> Array:
    found: Array = fates["fate"] & int(fate) != 0
    return found


@dataclass(eq=False)
class Pointers:
    """For each row that points to a parent by one link, the fates of both."""

    link: Link
    child: Difference
    parent: Difference
    child_keys: Buckets
    parent_keys: Buckets

    @classmethod
    def read(cls, link: Link, child: Difference, parent: Difference, *, of_all_rows: bool) -> "Pointers":
        """Otherwise only of the rows whose values were read."""
        scratch, looked_at = child.comparer.task.scratch, "true" if of_all_rows else child.look.condition
        found = cls(link, child, parent, Buckets(scratch, _NUMBERED), Buckets(scratch, _NUMBERED))

        def take(block: bytes) -> None:
            children, parents = lines.split_lines(block, 2, has_row=False)
            numbers = found.child_keys.count + np.arange(len(children))
            found.child_keys.add(Frame.of(_NUMBERED, children, pointer=numbers))
            found.parent_keys.add(Frame.of(_NUMBERED, parents, pointer=numbers))

        for condition in [looked_at] if isinstance(looked_at, str) else key_conditions(child.plan, looked_at):
            child.comparer.reader.source.copy_out(
                f"COPY ({pointers_query(child.plan, link, condition)}) TO STDOUT", take
            )
        return found

    @cached_property
    def children(self) -> Array:
        return _fates(self.child, self.child_keys)

    @cached_property
    def parents(self) -> Array:
        return _fates(self.parent, self.parent_keys)

    @cached_property
    def loses_parent(self) -> Array:
        """Whether the receiver may have the child, and is to delete what it points to."""
        is_deleted = _has(self.parents, Fate.DELETED)
        if self.parent.changes.count["deleted"]:
            for frame in self.parent_keys:  # a parent that is gone has no known key, unless the link is to that key
                is_deleted[frame["pointer"][np.diff(unpack(frame.keys)[1]) == 0]] = True
        found: Array = is_deleted & _has(self.children, Fate.MAY_BE_HELD) & ~_has(self.children, Fate.REJECTED)
        return found

    @cached_property
    def sent_together(self) -> tuple[Array, Array]:
        """The pointers between two rows of this file, in the order of their parents' rows; and those rows."""
        both = np.flatnonzero(_has(self.children, Fate.SENT) & _has(self.parents, Fate.SENT))
        both = both[np.argsort(self.parents["row"][both], kind="stable")]
        return both, self.parents["row"][both]

    @property
    def fault(self) -> Fault:
        message = f"it points to a row of {self.link.parent.name} that this tenant will not have"
        return Fault(", ".join(self.link.columns), limits.ORPHAN, message)

    def keys(self, chosen: Array) -> Iterable[tuple[int, bytes, bytes]]:
        """The number, the child's key and the parent's key of the chosen pointers."""
        children, parents = (
            {
                pointer: key
                for frame in (each.where(chosen[each["pointer"]]) for each in side)
                for pointer, key in zip(frame["pointer"].tolist(), frame.key_list(), strict=True)
            }
            for side in (self.child_keys, self.parent_keys)
        )
        return ((pointer, key, parents[pointer]) for pointer, key in children.items())


def _fates(table: Difference, keys: Buckets) -> Array:
    fates, bits, look = np.zeros(keys.count, FATE), table.look.bits, table.look
    assert table.changes.fates is not None
    for number in range(1 << bits):
        if not len(wanted := keys.bucket(number, bits)):
            continue
        known = table.changes.fates.bucket(number, bits)
        found = known.at(places := positions(wanted.keys, known.keys))
        if (look.unsettled or not look.is_complete) and (places < 0).any():
            entries = table.comparer.record.bucket(number, bits)
            stored = fates_of(entries.at(positions(wanted.keys, entries.keys))["state"], table.changes.rules)
            found["fate"] = np.where(places < 0, stored, found["fate"])
        fates[wanted["pointer"]] = found
    return fates


def follow_references(tables: Sequence[Difference]) -> dict[TablePlan, Amendments]:
    by_plan = {table.plan: table for table in tables}
    links = [
        Pointers.read(link, child, parent, of_all_rows=bool(parent.changes.count["deleted"]))
        for child in tables
        for link in checked_links(child.plan)
        if (parent := by_plan[link.parent]).changes.count["deleted"] or child.changes.count["rows"]
    ]
    orphans = _orphans(links)
    keys = {link: list(link.keys(chosen)) for link, chosen in orphans.items() if chosen.any()}
    refused: defaultdict[TablePlan, dict[bytes, Fault]] = defaultdict(dict)
    nulled: defaultdict[TablePlan, dict[bytes, dict[str, Fault]]] = defaultdict(dict)
    for link, found in keys.items():
        plan, fault = link.child.plan, link.fault
        columns = {name: fault._replace(column=name) for name in plan.columns_to_null(link.link)}
        for _, key, _ in found:
            if columns:
                nulled[plan].setdefault(key, {}).update(columns)
            else:
                refused[plan].setdefault(key, fault)
    spared, wholly = _waiting_deletes(by_plan, keys, refused)
    return {
        plan: Amendments(
            refused=refused[plan],
            nulled={key: columns for key, columns in nulled[plan].items() if key not in refused[plan]},
            spared=frozenset(spared[plan]),
            spares_all=plan in wholly,
        )
        for plan in by_plan
        if refused[plan] or nulled[plan] or spared[plan] or plan in wholly
    }


def _orphans(links: Sequence[Pointers]) -> dict[Pointers, Array]:
    """For each pointer, whether it is loose. A new row that is refused takes its descendants with it."""
    orphans = {
        link: ~_has(link.parents, Fate.KEPT | Fate.SENT) & _has(link.children, Fate.SENT) | link.loses_parent
        for link in links
    }
    lost: set[tuple[TablePlan, int]] = set()
    queue: deque[tuple[TablePlan, int]] = deque()

    def refuse(link: Pointers, pointers: Array) -> None:
        if not link.child.plan.columns_to_null(link.link):
            fates = link.children[pointers]
            for row in fates["row"][_has(fates, Fate.SENT) & ~_has(fates, Fate.KEPT)].tolist():
                if (each := (link.child.plan, row)) not in lost:
                    lost.add(each)
                    queue.append(each)

    _check_room(orphans)
    for link, chosen in orphans.items():
        refuse(link, np.flatnonzero(chosen))
    while queue and len(lost) <= MOST_REJECTS * len(links):
        plan, row = queue.popleft()
        for link in (link for link in links if link.parent.plan is plan):
            pointers, parent_rows = link.sent_together
            start, stop = parent_rows.searchsorted(np.array([row, row + 1], parent_rows.dtype))
            orphans[link][pointers[start:stop]] = True
            refuse(link, pointers[start:stop])
    _check_room(orphans)
    return orphans


def _check_room(orphans: Mapping[Pointers, Array]) -> None:
    for link, chosen in orphans.items():
        if np.count_nonzero(chosen) > MOST_REJECTS:
            [(_, key, _)] = link.keys(np.arange(len(chosen)) == chosen.argmax())
            raise limits.too_many(link.child.plan, key, link.fault)


def _waiting_deletes(
    tables: Mapping[TablePlan, Difference],
    orphans: Mapping[Pointers, Sequence[tuple[int, bytes, bytes]]],
    refused: Mapping[TablePlan, Mapping[bytes, Fault]],
) -> tuple[defaultdict[TablePlan, set[bytes]], set[TablePlan]]:
    """The keys that a child at the receiver points to, and the tables in which it may point to any."""
    spared: defaultdict[TablePlan, set[bytes]] = defaultdict(set)
    wholly: set[TablePlan] = set()
    # What an older version of a row points to is no longer known.
    outdated = {
        plan for plan, table in tables.items() if checked_links(plan) and table.changes.count["held_but_rejected"]
    }
    for link, found in orphans.items():
        for pointer, key, parent_key in found:
            fate = Fate(int(link.children["fate"][pointer]))
            if key not in refused[link.child.plan] or Fate.MAY_BE_HELD not in fate:
                continue
            if Fate.SAME not in fate:
                outdated.add(link.child.plan)
            elif link.loses_parent[pointer] and parent_key:
                spared[link.parent.plan].add(parent_key)
            elif link.loses_parent[pointer]:
                wholly.add(link.parent.plan)
    wholly |= {link.parent for plan in outdated for link in plan.links}
    keeping = [plan for plan in {*wholly, *spared} if tables[plan].changes.count["deleted"]]
    ancestors: set[TablePlan] = set()
    while keeping:  # nor is it known of a row that is gone from the source
        parents = {link.parent for link in keeping.pop().links} - ancestors
        ancestors |= parents
        keeping += parents
    return spared, wholly | ancestors


def parents_first(table: Difference) -> Array | None:
    """The order for rows that point to their own table, unless the one in which they came will do. Loops come last."""
    if table.changes.count["rows"] < 2 or not table.plan.own_links:
        return None
    pairs = []
    for link in table.plan.own_links:
        pointers = Pointers.read(link, table, table, of_all_rows=bool(table.amendments.nulled and table.look.unsettled))
        chosen, parent_rows = pointers.sent_together
        pairs.append(np.stack([parent_rows, pointers.children["row"][chosen]]))
    parents, children = np.concatenate(pairs, axis=1)
    if (parents <= children).all():
        return None
    others = np.flatnonzero(parents != children)
    return _sorted_topologically(table.changes.sent, parents[others], children[others])


def _sorted_topologically(is_sent: Array, parents: Array, children: Array) -> Array:
    waits_for = np.bincount(children, minlength=len(is_sent)).astype(np.int32)
    firsts = np.concatenate([[0], np.bincount(parents, minlength=len(is_sent)).cumsum()])
    order = np.zeros(np.count_nonzero(is_sent), np.int64)
    count = len(roots := np.flatnonzero(is_sent & (waits_for == 0)))
    order[:count] = roots
    # Views of memory are as quick to index as lists, and far smaller.
    waiting, first, placed, by_parent = waits_for.data, firsts.data, order.data, children[np.argsort(parents)].data
    done = 0
    while done < count:
        row, done = placed[done], done + 1
        for child in by_parent[first[row] : first[row + 1]]:
            waiting[child] -= 1
            if not waiting[child]:
                placed[count], count = child, count + 1
    order[count:] = np.flatnonzero(waits_for)
    return order
