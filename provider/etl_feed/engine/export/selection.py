"""Which of a table's rows a run sends.

`updated_at >= watermark` would lose every row whose transaction was open during the last run. So a row counts as
changed if its `xmin` is at or above the oldest transaction id that was open then, and was not seen to have ended.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from etl_feed.engine.database import Database
from etl_feed.engine.export.plan import TablePlan
from etl_feed.engine.feed import TenantFeed
from etl_feed.engine.ledger.watermarks import BEGINNING, Watermark
from etl_feed.engine.model.columns import Kind
from etl_feed.engine.model.errors import PermanentError
from etl_feed.engine.model.records import SourceState, Span, TableState
from etl_feed.engine.model.sqltext import all_of, any_of, array, identifier, literal
from etl_feed.engine.run.window import Window
from etl_feed.engine.source.snapshot import Snapshot

_EPOCH = 1 << 32
_WIDEST_COMPARABLE_SPAN = (1 << 31) - (1 << 27)  # of 32-bit ids, with room for those that a long export will see
_MOST_SEEN = 50_000  # ids past this only make their rows go twice


@dataclass
class Selection:
    rows: str  # the condition, within the tenant's scope, for the rows to send
    earlier: str = "false"  # the condition for rows that earlier files brought
    state: TableState | None = None  # for the next watermark
    whole_because: str | None = None


def check_same_source(feed: TenantFeed, state: SourceState, identity: str, next_xid: int) -> None:
    if state.identity is None or state.rewound:
        return
    if identity != state.identity:
        sign = f"it was {state.identity}, and is {identity}"
    elif next_xid < state.next_xid:
        sign = f"its transaction ids went back from {state.next_xid} to {next_xid}"
    else:
        return
    raise PermanentError(
        f"The source was restored, promoted or replaced, or is a standby that lags: {sign}. Changes cannot be traced "
        f"across that. Run `airflow etl-feed rewind FEED_FILE --tenant {feed.tenant} --all`, "
        "or `--to DATE` with a date before it happened."
    )


def changed_since(snapshot: Snapshot, horizon: int, seen: Collection[int] = ()) -> str:
    if snapshot.next_xid - horizon > _WIDEST_COMPARABLE_SPAN:
        return "true"
    # age() counts back from the present across a wraparound, and costs far less than casting xmin through text.
    recent = f"age(xmin) <= (SELECT age('{horizon % _EPOCH}'::xid)) AND age(xmin) >= 0"
    return all_of(recent, f"NOT xmin = ANY({array((xid % _EPOCH for xid in seen), 'xid')})" if seen else "true")


def transactions_seen(
    source: Database, snapshot: Snapshot, plan: TablePlan, rows: str, earlier: Collection[int] = ()
) -> list[int]:
    """The ids from the snapshot's horizon up whose rows need not go again. There are none unless a writer is open."""
    seen = {xid for xid in earlier if xid >= snapshot.horizon}
    # After a wraparound, an old row's id may equal that of an open transaction. Sending twice is the safe side.
    wrapped = snapshot.next_xid >= _EPOCH
    if snapshot.horizon < snapshot.next_xid and plan.relation.has_transaction_ids and not (wrapped and plan.target.key):
        query = plan.query(["DISTINCT xmin::text::bigint"], changed_since(snapshot, snapshot.horizon), rows)
        for (xid,) in source.rows(f"{query} LIMIT {_MOST_SEEN}"):
            seen.add(snapshot.next_xid - (snapshot.next_xid - xid) % _EPOCH)
    recent = sorted(xid for xid in seen if snapshot.horizon <= xid < snapshot.next_xid)[:_MOST_SEEN]
    if wrapped and recent:  # plain inserts cannot go twice, so ask about each id
        ended = f"""SELECT x::text::bigint FROM unnest({array(recent, "xid8")}) x
                    WHERE pg_visible_in_snapshot(x, pg_current_snapshot()) AND pg_xact_status(x) = 'committed'"""
        return [xid for (xid,) in source.rows(ended)]
    return recent


@dataclass(frozen=True)
class Selector:
    feed: TenantFeed
    window: Window
    watermark: Watermark | None
    snapshot: Snapshot
    spans: Sequence[Span]

    def select(self, plan: TablePlan) -> Selection:
        window = self.window
        if window.kind != "incremental":
            return Selection(self._between(plan, window.start, window.end), self._held_beside_dated_run(plan))
        if self.watermark is None:
            dated = self._between(plan, window.start, window.end)
            rows = any_of(dated, self._undated(plan), self._owed_from_spans(plan))
            state = self._state(plan, floor=window.start, pending_from=window.end)
            return Selection(rows, self._in_spans(plan, lost=False), state)
        return self._select_changes(plan, self.watermark)

    def _held_beside_dated_run(self, plan: TablePlan) -> str:
        known = self.watermark.state if self.watermark else SourceState()
        old = known.tables.get(plan.target.name)
        if old and self.feed.usually_incremental and self._can_trace(known):
            return self._held(plan, old)
        # With no live run to go by, all rows from the feed's own start count.
        start = None if self.feed.dates_overridden else self.feed.start_date
        return self._held_by_date(plan, start)

    def _held(self, plan: TablePlan, old: TableState) -> str:
        changed = changed_since(self.snapshot, old.first_horizon) if plan.relation.has_transaction_ids else "false"
        return any_of(self._held_by_date(plan, old.floor), changed)

    def _held_by_date(self, plan: TablePlan, floor: datetime | None) -> str:
        return any_of(self.since(plan, floor), self._in_spans(plan, lost=False))

    def _in_spans(self, plan: TablePlan, *, lost: bool) -> str:
        return any_of(*(self._between(plan, span.start, span.end) for span in self.spans if span.lost == lost))

    def _owed_from_spans(self, plan: TablePlan) -> str:
        """For a first run: nothing has followed the changes to what dated runs sent. Plain inserts cannot go twice."""
        tests = [self._in_spans(plan, lost=True)]
        for span in self.spans if plan.target.key else ():
            changed = changed_since(self.snapshot, span.horizon) if plan.relation.has_transaction_ids else "true"
            tests.append(all_of(self._between(plan, span.start, span.end), changed))
        return any_of(*tests)

    def _select_changes(self, plan: TablePlan, watermark: Watermark) -> Selection:
        known, start = watermark.state, watermark.window_start
        old = known.tables.get(plan.target.name)
        if not known.tables:  # a watermark taken over from another tool: the cursor is all there is to go by
            floor = self.feed.start_date
            rows = any_of(self.since(plan, start), self._owed_from_spans(plan))
            return Selection(rows, self._held_by_date(plan, floor), self._state(plan, floor=floor))
        if old is None or old.fingerprint != plan.fingerprint or _renamed_label(old, plan):
            reason = "it is new to this tenant" if old is None else "its columns, filter or format changed"
            return Selection("true", state=self._state(plan), whole_because=reason)

        floor = old.floor
        if plan.table.deletes == "mirror" and floor:  # the mirror fills in all from the present start_date
            floor = self.feed.start_date and min(floor, self.feed.start_date)
        if known.rewound and floor:
            floor = start and min(floor, start)
        to_beginning = known.rewound and watermark.start_at <= (self.feed.start_date or BEGINNING)
        state = self._state(plan, floor=floor)
        again = any_of(self.since(plan, start), plan.has_key_in(old.orphans or ())) if known.rewound else "false"
        resent = any_of(again, self._in_spans(plan, lost=True))
        if not self._can_trace(known):
            if to_beginning:  # nothing tells any more which rows from before start_date went, or have changed
                return Selection("true", state=self._state(plan), whole_because="its changes cannot be traced")
            return Selection(any_of(self.since(plan, start), resent), self._held_by_date(plan, old.floor), state)

        state.first_horizon, state.seen = old.first_horizon, old.seen
        changes = self._within_lateness(plan, watermark.start_at)
        attached = "false"
        if plan.relation.has_transaction_ids:
            changes = all_of(changes, changed_since(self.snapshot, old.horizon, old.seen))
            if new_relations := [oid for oid in plan.relation.family if oid not in old.relations]:
                attached = f"tableoid = ANY({array(new_relations, 'oid')})"
        pending = self._between(plan, old.pending_from, None) if old.pending_from and plan.cursor else "false"
        earlier = self._held(plan, old)
        if to_beginning or (known.rewound and old.orphans is None):
            resent = any_of(resent, earlier)
        return Selection(any_of(changes, attached, pending, resent), earlier, state)

    def changed(self, plan: TablePlan) -> str:
        """Rows that may differ from what the last watermark's snapshot saw. A dated run leaves that to the next."""
        if not self.window.moves_watermark:
            return "false"
        known = self.watermark.state if self.watermark else SourceState()
        old = known.tables.get(plan.target.name)
        if old and plan.relation.has_transaction_ids and self._can_trace(known):
            return changed_since(self.snapshot, old.horizon, old.seen)
        return "true"

    def _can_trace(self, known: SourceState) -> bool:
        """Not after a rewind past a restore."""
        return known.identity == self.snapshot.identity and known.next_xid <= self.snapshot.next_xid

    def _state(self, plan: TablePlan, **dates: datetime | None) -> TableState:
        return TableState(
            fingerprint=plan.fingerprint,
            horizon=self.snapshot.horizon,
            first_horizon=self.snapshot.next_xid,
            relations=plan.relation.family,
            enum_labels=plan.enum_labels,
            floor=dates.get("floor"),
            pending_from=dates.get("pending_from"),
        )

    def since(self, plan: TablePlan, start: datetime | None) -> str:
        """Rows with a cursor from `start` on, or with none."""
        return any_of(self._between(plan, start, None), self._undated(plan))

    def _undated(self, plan: TablePlan) -> str:
        return f"{identifier(plan.cursor.name)} IS NULL" if plan.cursor and not plan.cursor.not_null else "false"

    def _within_lateness(self, plan: TablePlan, start: datetime) -> str:
        if plan.cursor is None or plan.table.max_lateness is None:
            return "true"
        bound = (start - plan.table.max_lateness).astimezone(ZoneInfo(self.feed.timezone))
        if plan.cursor.type.kind == Kind.DATE:
            bound = bound.replace(hour=0, minute=0, second=0, microsecond=0)
        elif plan.cursor.type.kind == Kind.TIMESTAMP:
            # When the clocks go back, a later row can show an earlier time.
            offset_later = (start + timedelta(hours=3)).astimezone(bound.tzinfo).utcoffset() or timedelta()
            bound -= max(timedelta(), (bound.utcoffset() or timedelta()) - offset_later)
        return self.since(plan, bound)

    def _between(self, plan: TablePlan, start: datetime | None, end: datetime | None) -> str:
        if plan.cursor is None:
            return "true"
        column, zoned = identifier(plan.cursor.name), plan.cursor.type.kind == Kind.TIMESTAMPTZ
        tests = []
        for operator, moment in ((">=", start), ("<", end)):
            if moment and zoned:
                tests.append(f"{column} {operator} {literal(moment.isoformat())}::timestamptz")
            elif moment:
                local = moment.astimezone(ZoneInfo(self.feed.timezone)).replace(tzinfo=None)
                tests.append(f"{column} {operator} {literal(local.isoformat())}::timestamp")
        return all_of(*tests)


def _renamed_label(old: TableState, plan: TablePlan) -> bool:
    return bool(plan.target.key) and any(
        plan.enum_labels.get(oid, label) != label for oid, label in old.enum_labels.items()
    )
