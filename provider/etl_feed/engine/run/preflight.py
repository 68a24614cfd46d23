"""Finding every problem that can be found before an export starts."""

import shutil
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

from etl_feed.engine.destinations.base import Destination
from etl_feed.engine.formats import format_for
from etl_feed.engine.jobs import job_for
from etl_feed.engine.ledger.watermarks import Watermark
from etl_feed.engine.model.errors import Cancelled, ClaimLost, EtlFeedError, PermanentError
from etl_feed.engine.model.records import Shape
from etl_feed.engine.parcel.files import host_name
from etl_feed.engine.run import advice
from etl_feed.engine.run.window import check_nothing_stayed_local
from etl_feed.engine.run.work import Access
from etl_feed.engine.source.plan import TablePlan
from etl_feed.engine.sync.planner import plan_tables

_LEAST_FREE_BYTES = 1 << 20


@dataclass
class Findings:
    problems: list[EtlFeedError] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    guarantees: dict[str, str] = field(default_factory=dict)  # by target, parents first
    source_url: str | None = None
    is_first_run: bool = False  # of an incremental feed
    tables: list[TablePlan] = field(default_factory=list)


def examine(
    access: Access, shapes: Mapping[str, Shape], ruled_on: Mapping[str, set[str]], watermark: Watermark | None
) -> Findings:
    findings = Findings(is_first_run=access.feed.incremental and watermark is None)
    checks: list[Callable[[], None]] = [
        partial(_check_folder, access),
        partial(_check_source, access, shapes, ruled_on, watermark, findings),
        partial(check_nothing_stayed_local, access.feed, watermark),
        *(partial(_check_destination, destination, findings) for destination in access.destinations()),
        partial(_check_keys, access),
        partial(_check_job, access),
    ]
    for check in checks:
        try:
            check()
        except (Cancelled, ClaimLost):
            raise
        except EtlFeedError as problem:
            findings.problems.append(problem)
    return findings


def _check_folder(access: Access) -> None:
    folder = access.folders.nearest_existing()
    try:
        free = shutil.disk_usage(folder).free
        if free < _LEAST_FREE_BYTES:
            raise EtlFeedError(f"No space left in {folder} on {host_name()}: {free:,} bytes are free. Free some.")
        with tempfile.TemporaryFile(dir=folder):
            pass
    except OSError as error:
        raise PermanentError(
            f"Cannot write in {folder} on {host_name()}: {error.strerror}. Give the worker's user write access."
        ) from None


def _check_source(
    access: Access,
    shapes: Mapping[str, Shape],
    ruled_on: Mapping[str, set[str]],
    watermark: Watermark | None,
    found: Findings,
) -> None:
    feed = access.feed
    with access.source() as (source, _):
        found.source_url = source.url
        if feed.job:
            return
        planned = plan_tables(source, feed, format_for(feed), shapes, ruled_on)
    found.tables = planned.tables
    found.guarantees = {plan.name: advice.guarantee(plan, feed) for plan in planned.tables}
    found.warnings += advice.warnings(planned, feed)
    if watermark:
        found.warnings += advice.changed_settings(feed, planned.tables, watermark.state)


def _check_destination(destination: Destination, findings: Findings) -> None:
    findings.warnings += destination.check()


def _check_keys(access: Access) -> None:
    if access.feed.pgp_public_key:
        from etl_feed.engine.parcel.encryption import check_keys

        check_keys(access.feed.pgp_public_key, access.signing_key())


def _check_job(access: Access) -> None:
    if job := access.feed.job:
        job_for(job)
        if job.ssh_conn_id:
            with access.connections.server(job.ssh_conn_id).shell(access.feed.sftp_timeout, access.cancellation):
                pass
