"""`prune` and `migrate`."""

from argparse import Namespace

from etl_feed.cli.console import Console, counted, size
from etl_feed.cli.selection import parsed, select
from etl_feed.cli.tenants import conclude, for_each
from etl_feed.cli.worker import Result
from etl_feed.engine.commands import prune as pruning
from etl_feed.engine.feed import load_feed
from etl_feed.engine.feed.times import Pause
from etl_feed.engine.ledger import open_ledger, schema
from etl_feed.engine.ledger.rosters import prune_rosters
from etl_feed.engine.model.errors import FeedError
from etl_feed.engine.run.retention import Pruned
from etl_feed.engine.run.work import Access, Progress
from etl_feed.hooks import AirflowConnections


def prune(args: Namespace, console: Console) -> bool:
    feed, tenants = select(args)
    older_than = None if args.older_than is None else parsed("--older-than", Pause, args.older_than)
    if older_than is None and not any(tenant.keep_for for tenant in tenants):
        raise FeedError("Say what is old: give --older-than, such as 90d, or set `keep_for` in the feed file.")

    def task(access: Access, _: Progress) -> Result:
        age = access.feed.keep_for if older_than is None else older_than
        pruned = Pruned() if age is None else pruning.prune(access, age, dry_run=args.dry_run)
        what = f"{counted(pruned.runs, 'run')} and {counted(len(pruned.files), 'file')} ({size(pruned.size)})"
        message = f"{'Would remove' if args.dry_run else 'Removed'} {what}."
        details = {"runs": pruned.runs, "files": pruned.files, "bytes": pruned.size}
        return Result(access.feed.tenant, True, "Kept all: it has no keep_for." if age is None else message, details)

    def with_files(result: Result) -> str:
        return "\n  ".join(map(str, [result, *result.details.get("files", ())]))

    results = for_each(tenants, task, args, console, with_files if args.dry_run else str)
    if older_than is not None and not (args.dry_run or args.tenant):  # each run does it for `keep_for`
        with open_ledger(AirflowConnections(), feed.ledger_conn_id) as ledger:
            prune_rosters(ledger, feed.name, older_than)
    return conclude(feed.name, results, console)


def migrate(args: Namespace, console: Console) -> bool:
    feed = load_feed(args.feed_file)
    with open_ledger(AirflowConnections(), feed.ledger_conn_id, migrated=False) as ledger:
        names = schema.pending_migrations(ledger) if args.dry_run else schema.migrate(ledger)
    for name in names:
        console.say(f"{'Would apply' if args.dry_run else 'Applied'} {name}")
    if not (names and args.dry_run):
        console.say(f"The ledger (connection {feed.ledger_conn_id}) is up to date.")
    return console.result(ok=True, feed=feed.name, migrations=names)
