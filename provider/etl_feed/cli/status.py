"""`status`."""

from argparse import Namespace
from datetime import timedelta
from typing import Any

from etl_feed.cli.console import Console, columns, counted, some_of
from etl_feed.cli.repeats import likewise, without_id
from etl_feed.cli.selection import read_flags
from etl_feed.engine.commands.listing import last_listed, leavers, query_tenants, with_arrivals
from etl_feed.engine.commands.repairs import Repair
from etl_feed.engine.commands.status import STAND_INS, Expected, Health, assess, command_for, span
from etl_feed.engine.database import Database
from etl_feed.engine.feed import Feed, Overrides, load_feed
from etl_feed.engine.ledger import open_ledger
from etl_feed.engine.ledger.schema import has_tables, migrate
from etl_feed.engine.model.cancellation import Cancellation
from etl_feed.engine.model.connections import Connections
from etl_feed.engine.model.errors import EtlFeedError, FeedError
from etl_feed.hooks import AirflowConnections

_HEADINGS = ("TENANT", "STATUS", "STEP", "STARTED (UTC)", "TOOK", "ROWS", "SEQUENCE", "WATERMARK", "REJECTS")


def status(args: Namespace, console: Console) -> bool:
    feed, connections = load_feed(args.feed_file), AirflowConnections()
    with open_ledger(connections, feed.ledger_conn_id, migrated=False) as ledger:
        if has_tables(ledger):
            migrate(ledger)
        found = _assess(ledger, _expected(ledger, feed, connections, args))
    troubled = [health for health in found if health.mend]
    console.say(columns([_HEADINGS, *map(_row, sorted(found, key=lambda health: health.mend is None))]))
    for alike in _by_cause(troubled):
        console.say(f"\n{_advice(alike, args.feed_file)}")
    if troubled and len(found) > 1:
        names = some_of([health.tenant for health in troubled])
        console.say(f"\nNeeding attention, {len(troubled):,} of {counted(len(found), 'tenant')}: {names}")
    return console.result(ok=not troubled, feed=feed.name, tenants=[_as_json(health) for health in found])


def _expected(ledger: Database, feed: Feed, connections: Connections, args: Namespace) -> list[Expected]:
    """The feed's tenants and its leavers. If its query fails, they are the ones that the ledger last heard of."""
    named, unread = read_flags(args).tenants, []
    try:
        feed = query_tenants(feed, connections, Cancellation())
    except FeedError:
        raise
    except EtlFeedError as error:
        feed = last_listed(ledger, feed) if has_tables(ledger) else feed
        unread = [Expected(feed=feed.name, tenant=STAND_INS["listed"], feed_file=args.feed_file, problem=str(error))]
    expected = [Expected.of(feed, tenant, args.feed_file) for tenant in feed.selected_tenants()]
    if feed.layout == "mapped" and has_tables(ledger):
        expected = with_arrivals(ledger, feed.name, expected)
    left = leavers(ledger, feed.name, expected, args.feed_file) if has_tables(ledger) else []
    if not unread:  # raises, and suggests the nearest id
        feed.selected_tenants(Overrides(tenants=sorted({*named} - {one.tenant for one in left})))
    return [one for one in (*expected, *left) if not named or one.tenant in named] + unread


def _assess(ledger: Database, expected: list[Expected]) -> list[Health]:
    """Earlier runs are read only where they can matter: not if the newest is a good live run."""
    found = dict(zip(expected, assess(ledger, expected, recent=1), strict=True))
    unsure = [
        one
        for one, health in found.items()
        if health.recent and (health.state != "OK" or health.recent[0].finished_at != health.last_good_at)
    ]
    return list((found | dict(zip(unsure, assess(ledger, unsure), strict=True))).values())


def _by_cause(troubled: list[Health]) -> list[list[Health]]:
    groups: dict[tuple[str, ...], list[Health]] = {}
    for health in troubled:
        cause = (health.state, without_id(health.message, health.tenant), repr(health.repair))
        groups.setdefault(cause, []).append(health)
    return list(groups.values())


def _advice(alike: list[Health], feed_file: str) -> str:
    first, names = alike[0], [health.tenant for health in alike]
    lines = [f"{first.tenant}: {first.state}. {first.message}", *([likewise(names[1:])] if names[1:] else [])]
    together = Expected(feed=first.feed, tenant=",".join(names), feed_file=feed_file)
    command = command_for(together, first.repair) if names[1:] else first.mend
    return "\n".join([*lines, f"{(first.repair or Repair()).lead_in} {command}"]).replace("\n", "\n  ")


def _row(health: Health) -> tuple[str, ...]:
    run = health.run
    return (
        health.tenant,
        health.state,
        run.step if run and health.state not in ("OK", "LATE", "PAUSED", "LEFT") else "-",
        f"{run.started_at:%Y-%m-%d %H:%M}" if run else "never",
        span(timedelta(seconds=run.seconds)) if run else "-",
        f"{run.rows:,}" if run and run.rows is not None else "-",
        str(health.last_sequence or "-"),
        f"{span(health.watermark_age)} old" if health.watermark_age is not None else "-",
        f"{health.open_rejects:,}",
    )


def _as_json(health: Health) -> dict[str, Any]:
    run, age = health.run, health.watermark_age
    return {
        "tenant": health.tenant,
        "ok": health.mend is None,
        "status": health.state,
        "message": health.message,
        "mend": health.mend,
        "error_code": run and run.error_code,
        "run_id": run and run.id,
        **{
            name: getattr(run, name, None) for name in ("step", "started_at", "seconds", "rows", "dag_id", "dag_run_id")
        },
        "last_good_at": health.last_good_at,
        "watermark": health.watermark,
        "watermark_age_seconds": None if age is None else age.total_seconds(),
        "last_sequence": health.last_sequence,
        "open_rejects": health.open_rejects,
    }
