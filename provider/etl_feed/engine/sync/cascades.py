"""A receiver's ON DELETE CASCADE takes rows that the feed did not delete. When their parent returns, they go again."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count

import numpy as np

from etl_feed.engine.model.texts import Array
from etl_feed.engine.source.links import spells_the_parents_key
from etl_feed.engine.source.plan import Link, TablePlan
from etl_feed.engine.sync.buckets import KEY_ONLY, Buckets, Scratch, bits_for
from etl_feed.engine.sync.decide import Scope
from etl_feed.engine.sync.frames import Frame
from etl_feed.engine.sync.references import Pointers, checked_links
from etl_feed.engine.sync.table import Difference

_MOST_GENERATIONS = 30  # each is a pass over a table's pointers; past this, all rows that point anywhere go again


def maybe_lost(tables: Sequence[Difference], scratch: Scratch) -> Mapping[TablePlan, Buckets]:
    """The keys of all descendants of the rows that return, and of the heirs of a table that is emptied."""
    by_plan = {table.plan: table for table in tables}
    links = [(table, link) for table in tables if _can_go_again(table) for link in table.plan.links]
    parents = {link.parent for _, link in links if not link.is_temporal}
    generation = {plan: keys for plan in parents if (keys := _returning(by_plan[plan], scratch)).count}
    read: dict[Link, tuple[Pointers, Array]] = {}  # with the pointers that have been followed
    lost: defaultdict[TablePlan, Buckets] = defaultdict(lambda: Buckets(scratch, KEY_ONLY))
    emptied = {heir for table in tables if table.changes.rules.replaces for heir in table.plan.heirs}
    lost |= {heir: _all_keys(by_plan[heir], scratch) for heir in emptied if _can_go_again(by_plan[heir])}
    generation |= lost
    for depth in count():
        if not generation:
            break
        following: defaultdict[TablePlan, Buckets] = defaultdict(lambda: Buckets(scratch, KEY_ONLY))
        for child, link in links:
            if link.parent not in generation or link.is_temporal:
                continue
            # Where the feed looks after orphans, no row pointed to the parent when its delete went.
            if depth == 0 and link in checked_links(child.plan) and not by_plan[link.parent].changes.rules.replaces:
                continue
            if link not in read:
                pointers = Pointers.read(link, child, by_plan[link.parent], of_all_rows=True)
                read[link] = pointers, np.zeros(pointers.child_keys.count, bool)
            pointers, followed = read[link]
            chosen = ~followed & (depth >= _MOST_GENERATIONS or _pointing_to(generation[link.parent], pointers))
            followed |= chosen
            for frame in pointers.child_keys if chosen.any() else ():
                children = Frame.of(KEY_ONLY, frame.where(chosen[frame["pointer"]]).keys)
                following[child.plan].add(children)
                lost[child.plan].add(children)
        generation = following
    return lost


def sending_again(table: Difference, lost: Buckets) -> Difference:
    """A receiver with no cascade would have rows without a key twice, so they go only by replacing their table."""
    doubted = table.comparer.doubting(lost).survey()
    return doubted if not table.plan.only_gains_rows or doubted.changes.rules.replaces else table


def remembering_deletes(table: Difference, tables: Sequence[Difference]) -> Difference:
    """An old delete is forgotten only if no row points to its key. That takes a pass over them, once a month."""
    comparer, record = table.comparer, table.comparer.record
    links = [(child, link) for child in tables for link in child.plan.links if link.parent is table.plan]
    if record.limits.expired is None or not links or not table.plan.target.key:
        return table
    last, now = record.head.checked_at, comparer.reader.snapshot.taken_at
    is_time = comparer.task.is_live and last and (last.year, last.month) != (now.year, now.month)
    if is_time and record.size > record.head.held and all(spells_the_parents_key(c.plan, link) for c, link in links):
        awaited = Buckets(comparer.task.scratch, KEY_ONLY)
        for child, link in links:
            for frame in Pointers.read(link, child, table, of_all_rows=True).parent_keys:
                awaited.add(Frame.of(KEY_ONLY, frame.keys))
        record = replace(record, awaited=awaited, is_outdated=True)
    else:
        record = replace(record, limits=replace(record.limits, expired=None))
    return replace(table, comparer=replace(comparer, record=record))


def _can_go_again(table: Difference) -> bool:
    """Not if all its rows go anyway, or if it has no key and is never replaced."""
    plan, rules = table.plan, table.changes.rules
    if not table.comparer.record.size or rules.replaces or rules.scope is Scope.FULL:
        return False
    return bool(plan.target.key) or plan.deletes


def _all_keys(table: Difference, scratch: Scratch) -> Buckets:
    keys, record = Buckets(scratch, KEY_ONLY), table.comparer.record
    for number in range(1 << record.head.bits):
        keys.add(Frame.of(KEY_ONLY, record.bucket(number, record.head.bits).keys))
    return keys


def _returning(table: Difference, scratch: Scratch) -> Buckets:
    record = table.comparer.record
    if not table.plan.target.key:
        return _sent_without_a_key(table, scratch)
    may_have_some = record.size > record.head.held or table.changes.rules.replaces
    return (table.counted() if may_have_some else table).changes.returning


def _sent_without_a_key(table: Difference, scratch: Scratch) -> Buckets:
    """No entry tells of a row that a replacement took, so any row that is sent may be one."""
    keys, changes = Buckets(scratch, KEY_ONLY), table.changes
    if changes.rules.replaces or (not table.plan.only_gains_rows and changes.count["rows"]):
        for frame in table.counted().look.rows:
            sent = frame.where(changes.sent[frame["row"]]) if table.progress == "read" else frame
            keys.add(Frame.of(KEY_ONLY, sent.keys))
    return keys


def _pointing_to(parents: Buckets, pointers: Pointers) -> Array:
    found, bits = np.zeros(pointers.parent_keys.count, bool), bits_for(max(parents.count, pointers.parent_keys.count))
    for number in range(1 << bits):
        frame = pointers.parent_keys.bucket(number, bits)
        found[frame["pointer"][parents.has(frame.keys, number, bits)]] = True
    return found
