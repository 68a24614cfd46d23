"""`forget`."""

from argparse import Namespace

from etl_feed.cli.console import Console, counted, size
from etl_feed.cli.selection import read_flags
from etl_feed.cli.tenants import conclude
from etl_feed.cli.worker import Result
from etl_feed.engine.commands import forget as forgetting
from etl_feed.engine.feed import load_feed
from etl_feed.engine.ledger import open_ledger
from etl_feed.engine.model.errors import FeedError
from etl_feed.engine.run.retention import Pruned
from etl_feed.hooks import AirflowConnections


def forget(args: Namespace, console: Console) -> bool:
    feed, results = load_feed(args.feed_file), []
    with open_ledger(AirflowConnections(), feed.ledger_conn_id) as ledger:
        # All are looked at first, so that a misspelt one stops the command before it has removed anything.
        found = {tenant: forgetting.forget(ledger, feed, tenant, dry_run=True) for tenant in read_flags(args).tenants}
        if not args.yes:
            lines = [f"{tenant}: this would remove {_amount(gone)}, for good." for tenant, gone in found.items()]
            raise FeedError("\n".join([*lines, "To do it, add --yes."]))
        for tenant in found:
            gone = forgetting.forget(ledger, feed, tenant)
            details = {"runs": gone.runs, "files": gone.files, "bytes": gone.size}
            results.append(Result(tenant, True, f"Removed {_amount(gone)}.", details))
            console.say(str(results[-1]))
    return conclude(feed.name, results, console)


def _amount(gone: Pruned) -> str:
    return f"its record, {counted(gone.runs, 'run')} and {counted(len(gone.files), 'file')} ({size(gone.size)})"
