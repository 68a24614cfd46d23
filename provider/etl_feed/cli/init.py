"""`init`."""

import os
import re
import shlex
from argparse import Namespace
from datetime import timedelta
from pathlib import Path

from etl_feed.cli.console import Console, counted
from etl_feed.cli.selection import parsed
from etl_feed.engine.commands.init import feed_file_text, propose
from etl_feed.engine.feed.names import ConnectionId, FeedName
from etl_feed.engine.feed.values import DbType
from etl_feed.engine.model.cancellation import Cancellation
from etl_feed.engine.model.errors import FeedError, PermanentError
from etl_feed.engine.source.snapshot import open_source
from etl_feed.hooks import AirflowConnections

_LOCK_TIMEOUT = timedelta(seconds=30)


def init(args: Namespace, console: Console) -> bool:
    from airflow.configuration import AIRFLOW_HOME

    path = Path(args.feed_file)
    if os.path.lexists(path):
        raise FeedError(f"{path} exists, and is left as it is. Give another name.")
    if args.single_tenant and args.tenant_column is not None:
        raise FeedError("Give --tenant-column or --single-tenant, not both.")
    name = parsed("FEED_FILE", FeedName, re.sub(r"\s+", "_", path.stem))
    source_id = parsed("--source-conn-id", ConnectionId, args.source_conn_id)
    ledger_id = parsed("--ledger-conn-id", ConnectionId, args.ledger_conn_id or source_id)
    db_type = parsed("--db-type", DbType, args.db_type or "mssql")
    exports = Path(args.export_location or Path(AIRFLOW_HOME, "etl-feed")).absolute()

    keywords = AirflowConnections().postgres(source_id)
    with open_source(f"the source (connection {source_id})", keywords, _LOCK_TIMEOUT, Cancellation()) as source:
        proposal = propose(
            source, schemas=args.schema or (), tenant_column=args.tenant_column, single_tenant=args.single_tenant
        )
    if not args.ledger_conn_id:
        proposal.notes.append("The ledger goes into the source database. To keep it apart, change ledger_conn_id.")
    text = feed_file_text(
        proposal,
        name=name,
        source_conn_id=source_id,
        ledger_conn_id=ledger_id,
        export_location=exports,
        db_type=db_type,
    )
    try:
        if not args.export_location:  # one that was named may be a mount, which we must not stand in for
            exports.mkdir(0o770, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise PermanentError(f"Cannot write {error.filename or path}: {error.strerror}.") from None

    tenants = proposal.query.ids if proposal.query else list(proposal.tenants) or ["main"]
    console.say(f"Wrote {path}, with {counted(len(proposal.tables), 'table')} and {counted(len(tenants), 'tenant')}.")
    for note in proposal.notes:
        console.say(f"- {note}")
    console.say(f"Read it through, then run: airflow etl-feed check {shlex.quote(str(path))}")
    return console.result(
        ok=True,
        feed=name,
        file=path,
        tenant_column=proposal.tenant_column,
        tenants=tenants,
        tables=[table.settings["name"] for table in proposal.tables],
        withheld=proposal.withheld,
        notes=proposal.notes,
    )
