"""What all commands share: their start, their errors and their exit status."""

import gc
import pkgutil
import sys
from argparse import Namespace

from etl_feed.cli.airflow_database import stored_connections
from etl_feed.cli.console import Console, open_console
from etl_feed.engine.model.errors import EtlFeedError, FeedError

FAILED, BAD_USAGE = 1, 2


def main(command: str, args: Namespace) -> None:
    """`command` names a function of the arguments and a `Console`, which returns whether all went well."""
    # Airflow's modules stay to the end. Frozen, they are walked by no collection, neither at exit nor after a fork.
    gc.freeze()
    with open_console(as_json=args.output == "json") as console, stored_connections():
        status = _status(command, args, console)
    gc.freeze()
    if status:
        sys.exit(status)


def _status(command: str, args: Namespace, console: Console) -> int:
    try:
        return 0 if pkgutil.resolve_name(command)(args, console) else FAILED
    except EtlFeedError as error:
        console.fail(str(error))
        return BAD_USAGE if isinstance(error, FeedError) else FAILED
    except KeyboardInterrupt:
        console.fail("Interrupted.")
        return FAILED
