"""Each tenant's condition, for `status` and the monitoring page.

A *live* run is one with the feed's usual window. Backfills, runs with dates or a dialect of their own, `resend` and
`rewind` are not live: they never make up for a live run that failed or is overdue.
"""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import lru_cache, partial
from itertools import takewhile
from typing import Any, Literal, Self
from zoneinfo import ZoneInfo

from etl_feed.engine.commands.repairs import Repair
from etl_feed.engine.database import Database
from etl_feed.engine.feed import Feed
from etl_feed.engine.ledger.failures import INVALID_OVERRIDES
from etl_feed.engine.ledger.runs import WindowKind, now
from etl_feed.engine.ledger.summaries import RunSummary, StreamSummary, summarise_streams
from etl_feed.engine.model.errors import RUN_AGAIN

State = Literal["OK", "ERROR", "RUNNING", "HANGS", "LATE", "NEW", "PAUSED", "LEFT"]

STAND_INS = {"listed": "(all tenants)", "served": "(its tenants)"}  # no tenant's id has brackets
GRACE = timedelta(hours=1)  # how long a scheduled run may take to end well, where `late_after` is not set
_RECENT = 20  # the runs among which a failed one-off run is looked for
_SPANS = ("late_after", "send_every")
_SCHEDULE_ALIASES = {"@quarterly": "0 0 1 */3 *"}  # Airflow knows it, croniter does not


@dataclass(frozen=True, kw_only=True)
class Expected:
    """A tenant that should be getting files, whether or not the ledger knows it yet."""

    feed: str
    tenant: str
    late_after: timedelta | None = None
    schedule: str | None = None
    timezone: str = "UTC"  # of the schedule
    window: WindowKind | None = None  # of its live runs; if not known, a watermark means incremental
    feed_file: str = "FEED_FILE"  # for the command in `Health.mend`
    send_every: timedelta | None = None
    paused: bool = False
    left: bool = False  # the feed no longer lists it
    arrived_at: datetime | None = None  # when a run first listed it, and not as paused
    problem: str | None = None  # why the list that it stands for could not be read
    alert_email: tuple[str, ...] = ()
    smtp_conn_id: str | None = None

    @classmethod
    def of(cls, feed: Feed, tenant: str, feed_file: str = "FEED_FILE") -> Self:
        setting = partial(feed.directory.setting, feed.directory.by_id[tenant])  # far quicker than `for_tenant`
        is_dated = setting("start_date") or setting("end_date")
        return cls(
            feed=feed.name,
            tenant=tenant,
            schedule=feed.schedule,
            timezone=feed.timezone,
            window="incremental" if setting("incremental") else "dated" if is_dated else "full",
            feed_file=feed_file,
            alert_email=tuple(setting("alert_email")),
            **{name: setting(name) for name in ("paused", "smtp_conn_id", *_SPANS)},
        )

    def as_json(self) -> dict[str, Any]:
        """For the serialised DAG, or the ledger."""
        spans = {name: getattr(self, name) and getattr(self, name).total_seconds() for name in _SPANS}
        plain = {name: getattr(self, name) for name in ("schedule", "timezone", "window", "paused")}
        alerts = {"alert_email": list(self.alert_email), "smtp_conn_id": self.smtp_conn_id} if self.alert_email else {}
        return {**plain, **spans, **alerts}

    @classmethod
    def from_json(cls, feed: str, values: Mapping[str, Any]) -> Self:
        known = {name: value for name, value in values.items() if value and name in cls.__dataclass_fields__}
        known.update({name: timedelta(seconds=known[name]) for name in _SPANS if name in known})
        known["alert_email"] = tuple(known.get("alert_email", ()))
        known["arrived_at"] = datetime.fromisoformat(known["arrived_at"]) if "arrived_at" in known else None
        return cls(feed=feed, **known)

    @property
    def is_list(self) -> bool:
        """Whether it stands for tenants that are not known yet."""
        return self.tenant in STAND_INS.values()


@dataclass(frozen=True, kw_only=True)
class Health:
    feed: str
    tenant: str
    state: State
    message: str
    mend: str | None = None  # the one command that mends it
    repair: Repair | None = None  # what that command does, unless it only checks
    run: RunSummary | None = None  # the run that decides the state: its step, rows and duration are the tenant's
    late: bool = False  # also under a state that outranks LATE
    last_good_at: datetime | None = None  # the end of the newest good live run
    watermark: datetime | None = None
    watermark_age: timedelta | None = None
    last_sequence: int = 0
    open_rejects: int = 0
    recent: Sequence[RunSummary] = ()  # of every kind, newest first


_NO_GOOD_RUN = "It has had no good run yet."


def assess(ledger: Database, expected: Sequence[Expected], *, recent: int = _RECENT) -> list[Health]:
    """One for each of `expected`, in order. It only reads, and takes a ledger without its schema for an empty one."""
    moment = now(ledger)
    streams = summarise_streams(ledger, [(one.feed, one.tenant, one.window) for one in expected], recent or 1)
    return [_health(one, streams.get((one.feed, one.tenant), StreamSummary()), moment) for one in expected]


def _health(expected: Expected, stream: StreamSummary, moment: datetime) -> Health:
    recent = stream.recent
    lateness = _lateness(expected, stream.last_good_at, moment)
    if not (recent or expected.arrived_at) and expected.window == "incremental":
        lateness = _NO_GOOD_RUN  # it is owed a first file, whatever the schedule
    state, run = _decide(stream, bool(lateness))
    if state == "OK" and stream.resending:  # it was cut short, and the next run finishes it
        state, run = "ERROR", next((each for each in recent if each.purpose == "resend"), run)
    if expected.is_list or ((expected.left or expected.paused) and state != "RUNNING"):
        return _not_due(expected, stream, moment)
    is_well = state in ("OK", "RUNNING", "NEW")
    repair = None if is_well else _repair(expected, state, run, recent)
    return Health(
        feed=expected.feed,
        tenant=expected.tenant,
        state=state,
        message=lateness if lateness and state == "LATE" else run.message if run else "It has not run yet.",
        mend=None if is_well else command_for(expected, repair),
        repair=repair,
        run=run,
        late=bool(lateness),
        last_good_at=stream.last_good_at,
        watermark=stream.watermark,
        watermark_age=moment - stream.watermark if stream.watermark else None,
        last_sequence=stream.last_sequence,
        open_rejects=stream.open_rejects,
        recent=recent,
    )


def _not_due(expected: Expected, stream: StreamSummary, moment: datetime) -> Health:
    """Of a tenant that is owed no file, or of a list of tenants that is not known."""
    state: State = "ERROR" if expected.problem else "LEFT" if expected.left else "NEW" if expected.is_list else "PAUSED"
    messages = {
        "ERROR": expected.problem or "",
        "LEFT": "The feed no longer lists it. `airflow etl-feed forget` removes its files, record and runs.",
        "NEW": "The feed has not listed its tenants yet.",
        "PAUSED": "It is paused.",
    }
    return Health(
        feed=expected.feed,
        tenant=expected.tenant,
        state=state,
        message=messages[state],
        mend=shlex.join(["airflow", "etl-feed", "check", expected.feed_file]) if expected.problem else None,
        run=next(iter(stream.recent), None),
        last_good_at=stream.last_good_at,
        watermark=stream.watermark,
        watermark_age=moment - stream.watermark if stream.watermark else None,
        last_sequence=stream.last_sequence,
        open_rejects=0 if expected.left else stream.open_rejects,  # no run will ever close a leaver's
        recent=stream.recent,
    )


def _decide(stream: StreamSummary, late: bool) -> tuple[State, RunSummary | None]:
    """The first of these that holds."""
    live, unclosed = stream.live, stream.unclosed
    for run in unclosed:
        if run.status == "HANGS":
            return "HANGS", run
    if live and live.status != "OK":
        return live.status, live
    if late:
        return "LATE", live
    for run in unclosed:
        if run.status == "RUNNING":
            return "RUNNING", run
    if failed := stream.failed_backfill or _failed_one_off(stream):
        return "ERROR", failed
    good = (run for run in stream.recent if run.purpose in ("feed", "job") and (run.status == "OK" or not live))
    if newest := next(good, live):
        return newest.status, newest
    return ("OK" if stream.last_sequence else "NEW"), None


def _failed_one_off(stream: StreamSummary) -> RunSummary | None:
    """A resend or a rewind that failed counts only as a DAG run's: at the command line, it was seen to fail."""
    for newest in stream.recent[:1]:
        if newest.purpose in ("resend", "rewind") and newest.status == "ERROR" and newest.dag_id:
            return newest
    exports = [run for run in stream.recent[:_RECENT] if run.purpose in ("feed", "job")]
    for position, run in enumerate(takewhile(lambda run: run is not stream.live, exports)):
        is_extra = run.one_off or run.kind in ("dated", "backfill")
        if run.status == "ERROR" and is_extra and not _is_covered(run, exports[:position]):
            return run
    return None


def _is_covered(failed: RunSummary, later: list[RunSummary]) -> bool:
    """Whether one of the later runs has sent all its dates, in the same dialect."""
    if failed.error_code == INVALID_OVERRIDES:  # what was meant is not known
        return any(run.status == "OK" for run in later)
    start, end = failed.window_start, failed.window_end or failed.started_at
    return any(
        run.status == "OK"
        and _dialect(run) == _dialect(failed)
        and ((failed.one_off and run.options == failed.options) or _spans(run, start, end))
        for run in later
    )


def _dialect(run: RunSummary) -> list[object]:
    return [run.options.get(name) for name in ("db_type", "sql_end_delimiter")]


def _spans(run: RunSummary, start: datetime | None, end: datetime) -> bool:
    begins_in_time = run.window_start is None or (start is not None and run.window_start <= start)
    return begins_in_time and (run.window_end is None or run.window_end >= end)


def _lateness(expected: Expected, last_good_at: datetime | None, moment: datetime) -> str | None:
    if expected.late_after:
        deadline = moment - expected.late_after
    elif expected.schedule:
        deadline = last_due(expected.schedule, expected.timezone, moment - GRACE)
    else:
        return None
    if last_good_at is None:  # a newcomer is late only once it has missed a run
        return None if expected.arrived_at and expected.arrived_at >= deadline else _NO_GOOD_RUN
    # The run that `send_every` lets through is the first that is due after it has passed.
    if last_good_at + (expected.send_every or timedelta()) >= deadline:
        return None
    why = "longer than late_after" if expected.late_after else f"and one was due at {deadline:%Y-%m-%d %H:%M %Z}"
    return f"No good run for {span(moment - last_good_at)}, {why}."


@lru_cache(maxsize=64)  # a feed's tenants all ask the same
def last_due(schedule: str, timezone: str, before: datetime) -> datetime:
    from croniter import croniter

    ticks = croniter(_SCHEDULE_ALIASES.get(schedule, schedule), before.astimezone(ZoneInfo(timezone)))
    return ticks.get_prev(datetime)


def repair_of(expected: Expected, run: RunSummary) -> Repair | None:
    """For a run that failed or hangs. A backfill that failed before its dates were recorded cannot be repeated."""
    if run.error_code == INVALID_OVERRIDES:
        return None
    repair = Repair(run.remedy, run.options)  # a claim that hangs has lapsed, so this needs no force
    # Release 0.1.0 stored no options, so the window must tell the dates of its runs.
    has_old_dates = run.kind == "dated" and expected.window != "dated" and not run.options
    if not repair.is_run or not (run.kind == "backfill" or has_old_dates):
        return repair
    dates = {"start_date": run.window_start, "end_date": run.window_end}
    known = {name: date.isoformat() for name, date in dates.items() if date}
    return Repair(run.remedy, {**run.options, **known}) if known else None


def command_for(expected: Expected, repair: Repair | None) -> str:
    if repair:
        return repair.command(expected.feed_file, expected.tenant)
    return shlex.join(["airflow", "etl-feed", "check", expected.feed_file, "--tenant", expected.tenant])


def _repair(expected: Expected, state: State, run: RunSummary | None, recent: list[RunSummary]) -> Repair | None:
    if run is None or state == "LATE":
        return Repair()
    if any(each.purpose in ("resend", "rewind") and each.status == "OK" and each.id > run.id for each in recent):
        run = replace(run, remedy=RUN_AGAIN)  # a person has acted; if that was not enough, the run says so
    return repair_of(expected, run)


def span(length: timedelta) -> str:
    """Roughly, such as `3 min` or `2 days`."""
    seconds = max(length.total_seconds(), 0)
    for unit, size in (("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size:.0f} {unit}"
    return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
