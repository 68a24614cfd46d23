"""`download`."""

from argparse import Namespace
from dataclasses import asdict
from pathlib import Path

from etl_feed.cli.console import Console
from etl_feed.cli.selection import choices, select
from etl_feed.cli.tenants import conclude, for_each
from etl_feed.cli.worker import Result
from etl_feed.engine.commands import download as downloading
from etl_feed.engine.ledger import open_ledger
from etl_feed.engine.model.errors import FeedError
from etl_feed.engine.run.work import Access, Progress


def download(args: Namespace, console: Console) -> bool:
    feed, tenants = select(args)
    if len(tenants) > 1:  # in one folder, one tenant's file could be handed to another
        raise FeedError(f"Name one tenant with --tenant ID. {choices(feed)}")

    def task(access: Access, _: Progress) -> Result:
        access.refuse_bad_row()
        with open_ledger(access.connections, feed.ledger_conn_id) as ledger:
            copy = downloading.download(ledger, access, args.sequence, Path(args.to))
        files = "\n".join(map(str, copy.files))
        if copy.manifest:
            message = f"Copied sequence {copy.sequence}:\n{files}\n{copy.manifest}"
        else:
            message = f"Copied an export that was not delivered. It has no sequence or manifest:\n{files}"
        return Result(access.feed.tenant, True, message, asdict(copy))

    return conclude(feed.name, for_each(tenants, task, args, console), console)
