"""`resend` and `rewind`."""

from argparse import Namespace

from etl_feed.cli.console import Console
from etl_feed.cli.run import pipeline_for
from etl_feed.cli.selection import parsed, select_named
from etl_feed.cli.tenants import conclude, for_each
from etl_feed.cli.worker import Result, paused
from etl_feed.engine.feed.times import Moment, instant
from etl_feed.engine.model.errors import FeedError
from etl_feed.engine.run.work import Access, Progress


def resend(args: Namespace, console: Console) -> bool:
    feed, tenants = select_named(args)

    def task(access: Access, progress: Progress) -> Result:
        if access.feed.paused:
            return paused(access.feed.tenant, named=not args.every_tenant)
        return Result(access.feed.tenant, True, pipeline_for(args, access, progress).resend(args.from_sequence))

    return conclude(feed.name, for_each(tenants, task, args, console), console)


def rewind(args: Namespace, console: Console) -> bool:
    if args.all == (args.to is not None):
        raise FeedError("Say how far to rewind, with either --to DATE or --all.")
    feed, tenants = select_named(args)
    moment = None if args.all else parsed("--to", Moment, args.to)
    try:
        targets = {tenant.tenant: moment and instant(moment, tenant.timezone) for tenant in tenants}
    except ValueError as error:
        raise FeedError(f"--to: {error}") from None

    def task(access: Access, progress: Progress) -> Result:
        tenant = access.feed.tenant
        pipeline = pipeline_for(args, access, progress)
        said = pipeline.rewind(targets[tenant], tables=args.table or (), replace=args.replace, take_over=args.take_over)
        return Result(tenant, True, said)

    return conclude(feed.name, for_each(tenants, task, args, console), console)
