"""`forget`: removing a tenant's files, record and runs, of one feed."""

import shutil
from contextlib import suppress
from pathlib import Path

from etl_feed.engine.database import Database
from etl_feed.engine.feed import Feed
from etl_feed.engine.feed.problems import quoted, suggestion
from etl_feed.engine.ledger import forgetting
from etl_feed.engine.ledger.listings import ever_delivered
from etl_feed.engine.ledger.runs import Run, find_stream
from etl_feed.engine.model.errors import ClaimBusy, EtlFeedError, FeedError, PermanentError
from etl_feed.engine.parcel.files import host_name
from etl_feed.engine.run.retention import Pruned, files_of


def forget(ledger: Database, feed: Feed, tenant: str, *, dry_run: bool = False) -> Pruned:
    """It goes by the ledger alone, since the feed may no longer say where the tenant's files were."""
    stream_id = find_stream(ledger, feed.name, tenant)
    if stream_id is None:
        hint = suggestion(tenant, ever_delivered(ledger, feed.name), otherwise="there is nothing to forget")
        raise FeedError(f"The ledger has no tenant {quoted(tenant)} of the feed {feed.name}; {hint}")
    runs = forgetting.runs_of(ledger, stream_id)
    _refuse_if_at_work(runs)
    roots = {run.log_path.parents[1] for run in runs if run.log_path and run.log_path.parents[1].name == tenant}
    for location in {root.parent for root in roots}:
        if not location.is_dir():  # without its mount, the ledger would forget files that then stay for ever
            raise PermanentError(f"{location} is not a folder on {host_name()}. Mount it or, if it is gone, create it.")
    files = list(
        dict.fromkeys(path for run in runs for path in files_of(ledger, run, run.log_path, with_its_stream=True))
    )
    found = Pruned(len(runs), files, sum(path.stat().st_size for path in files))
    if not dry_run:
        _remove(files, roots, feed.name)  # first, so that a failure here can be mended by a second try
        with ledger.transaction():
            forgetting.lock_stream(ledger, stream_id)
            _refuse_if_at_work(forgetting.runs_of(ledger, stream_id))
            forgetting.forget_stream(ledger, stream_id)
            forgetting.strike_from_lists(ledger, feed.name, tenant)
    return found


def _refuse_if_at_work(runs: list[Run]) -> None:
    for run in runs:
        if run.status_now == "RUNNING":
            raise ClaimBusy(f"Tenant {run.tenant} has {run.description} at work. Wait for it to end.")


def _remove(files: list[Path], roots: set[Path], feed: str) -> None:
    try:
        for path in files:
            path.unlink(missing_ok=True)
        for root in roots:
            with suppress(FileNotFoundError):
                shutil.rmtree(root / "work" / feed)
    except OSError as error:
        raise EtlFeedError(f"Cannot remove {error.filename}: {error.strerror}. Check its folder's rights.") from None
    for folder in (root / name for root in roots for name in ("work", "etl", "log", "")):
        with suppress(OSError):  # another feed of the tenant has files there
            folder.rmdir()
