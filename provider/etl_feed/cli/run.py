"""`run`, and its dry run."""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from etl_feed.cli.airflow_database import dag_run_has_ended
from etl_feed.cli.console import Console, columns
from etl_feed.cli.progress import AT_SERVER
from etl_feed.cli.selection import select
from etl_feed.cli.tenants import conclude, for_each
from etl_feed.cli.worker import Result, explain, log_lines_to, paused
from etl_feed.engine.commands import preview
from etl_feed.engine.commands.listing import list_tenants
from etl_feed.engine.feed import Feed, TenantFeed, load_feed
from etl_feed.engine.ledger import open_ledger
from etl_feed.engine.ledger.runs import Holder
from etl_feed.engine.model.cancellation import Cancellation
from etl_feed.engine.model.errors import EtlFeedError
from etl_feed.engine.model.records import TableCount
from etl_feed.engine.parcel.files import host_name
from etl_feed.engine.run.pipeline import Pipeline
from etl_feed.engine.run.report import Outcome, send_alert, send_feed_alert
from etl_feed.engine.run.window import iso
from etl_feed.engine.run.work import Access, Progress
from etl_feed.hooks import AirflowConnections


def run(args: Namespace, console: Console) -> bool:
    feed, tenants = select(args, None if args.dry_run else _listed(args))
    if args.dry_run:
        results = for_each(tenants, partial(_dry_run, args), args, console, _preview_lines)
    else:
        results = for_each(tenants, partial(_run, args), args, console)
        _alert(tenants, results, console)
    return conclude(feed.name, results, console)


def _listed(args: Namespace) -> Feed:
    """A run also tells the ledger, from which the monitoring page takes the tenants."""
    feed, connections = load_feed(args.feed_file), AirflowConnections()
    if not feed.tenants_from:
        return feed
    try:
        with open_ledger(connections, feed.ledger_conn_id) as ledger:
            return list_tenants(ledger, feed, connections, Cancellation())
    except EtlFeedError as error:
        send_feed_alert(feed, str(error), connections, f"the command line on {host_name()}")
        raise


def pipeline_for(args: Namespace, access: Access, progress: Progress) -> Pipeline:
    holder = Holder(force_restart=args.force_restart, dag_run_has_ended=dag_run_has_ended)
    return Pipeline(access.feed, access.connections, holder, access.cancellation, progress, partial(_visit, progress))


@contextmanager
def _visit(progress: Progress) -> Iterator[None]:
    progress(AT_SERVER, 0, 0, "bytes")
    try:
        yield
    finally:
        progress("working", 0, 0, "rows")


def _run(args: Namespace, access: Access, progress: Progress) -> Result:
    if access.feed.paused:
        return paused(access.feed.tenant, named=bool(args.tenant))
    outcome = pipeline_for(args, access, progress).run()
    details = {
        "step": outcome.step,
        "run_id": outcome.run_id,
        "seconds": outcome.seconds,
        "tables": [table.model_dump() for table in outcome.tables],
        "manifest": outcome.manifest,
    }
    return Result(outcome.tenant, outcome.ok, explain(outcome.error) if outcome.error else outcome.message, details)


def _alert(tenants: Sequence[TenantFeed], results: Sequence[Result], console: Console) -> None:
    outcomes = [
        Outcome(tenant=result.tenant, ok=result.ok, step=result.details.get("step", "run"), message=result.message)
        for result in results
    ]
    with log_lines_to(lambda line: console.remark(line.text)):
        send_alert(tenants, outcomes, AirflowConnections(), f"the command line on {host_name()}")


def _dry_run(args: Namespace, access: Access, _: Progress) -> Result:
    if access.feed.paused:
        return paused(access.feed.tenant, named=bool(args.tenant))
    access.refuse_bad_row()
    found = preview.dry_run(access)
    window = found.window
    what = "Would start its job" if access.feed.job else f"Would send {TableCount.total(found.tables)}"
    details = {
        "window": {"start": iso(window.start), "end": iso(window.end), "kind": window.kind},
        "moves_watermark": window.moves_watermark,
        "tables": [table.model_dump() for table in found.tables],
    }
    return Result(access.feed.tenant, True, f"{what}. Window: {window}.", details)


def _preview_lines(result: Result) -> str:
    tables = [(table["name"], str(TableCount(**table))) for table in result.details.get("tables", ())]
    return f"{result}\n{columns(tables, indent='  ')}".rstrip()
