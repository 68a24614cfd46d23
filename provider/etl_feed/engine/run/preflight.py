"""Finding every problem that can be found before an export starts."""

import re
import shutil
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

from etl_feed.engine.export.layout import Layout, plan_tables
from etl_feed.engine.export.plan import TablePlan
from etl_feed.engine.export.selection import check_same_source
from etl_feed.engine.formats import format_for
from etl_feed.engine.jobs import job_for
from etl_feed.engine.ledger.watermarks import Watermark
from etl_feed.engine.model.errors import Cancelled, ClaimLost, EtlFeedError, PermanentError
from etl_feed.engine.model.records import Shape
from etl_feed.engine.parcel.files import host_name
from etl_feed.engine.run.changed_settings import changed_settings
from etl_feed.engine.run.window import check_nothing_stayed_local
from etl_feed.engine.run.work import Access
from etl_feed.engine.source.snapshot import source_identity

_LEAST_FREE_BYTES = 1 << 20
_READS_MORE_THAN_THE_ROW = re.compile(
    r"\b(select|now|current_(date|time|timestamp)|local(time|timestamp)|\w+_timestamp|age)\b", re.IGNORECASE
)


@dataclass
class Findings:
    problems: list[EtlFeedError] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    guarantees: dict[str, str] = field(default_factory=dict)  # by target, parents first
    source_url: str | None = None
    is_first_run: bool = False  # of an incremental feed
    tables: list[TablePlan] = field(default_factory=list)


def examine(access: Access, shapes: Mapping[str, Shape], watermark: Watermark | None) -> Findings:
    findings = Findings(is_first_run=access.feed.incremental and watermark is None)
    checks: list[Callable[[], None]] = [
        partial(_check_folder, access),
        partial(_check_source, access, shapes, watermark, findings),
        partial(check_nothing_stayed_local, access.feed, watermark),
        partial(_check_sftp, access, findings),
        partial(_check_mail, access),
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


def _check_source(access: Access, shapes: Mapping[str, Shape], watermark: Watermark | None, found: Findings) -> None:
    feed = access.feed
    with access.source() as (source, _):
        found.source_url = source.url
        if feed.job:
            return
        try:
            if watermark:
                check_same_source(feed, watermark.state, *source_identity(source))
        except PermanentError as problem:
            found.problems.append(problem)
        layout = plan_tables(source, feed, format_for(feed), shapes)
    found.tables = layout.tables
    found.guarantees = {plan.target.name: _guarantee(plan, feed.incremental) for plan in layout.tables}
    found.warnings += _warnings(layout, access)
    if watermark:
        found.warnings += changed_settings(feed, layout.tables, watermark.state)


def _check_sftp(access: Access, findings: Findings) -> None:
    if access.feed.sftp_conn_id:
        with access.remote_folder() as folder:
            folder.check()
        findings.warnings += folder.notes


def _check_mail(access: Access) -> None:
    if access.feed.email_file:  # a log that cannot be mailed stops nothing
        access.mailer().check()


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


def _guarantee(plan: TablePlan, incremental: bool) -> str:
    table = plan.table
    if not incremental:
        return f"rows by {plan.cursor.name} when dates are given, else all" if plan.cursor else "sent whole each time"
    late = f"{table.cursor} is at most {table.max_lateness} behind"
    if plan.relation.has_transaction_ids:
        rows = f"every change whose {late}" if table.max_lateness is not None else "every committed change"
    else:
        rows = f"a view: rows whose {late}" if table.max_lateness is not None else "a view: sent whole each time"
    if table.append_only:
        return f"{rows}; plain inserts, so each file must be loaded exactly once"
    return f"{rows}; deletes {'mirrored' if table.deletes == 'mirror' else 'ignored'}"


def _warnings(layout: Layout, access: Access) -> list[str]:
    feed = access.feed
    warnings = [
        f"Foreign keys form a cycle: {' -> '.join([*cycle, cycle[0]])}. No order puts every parent first, "
        "so the receiver must defer or drop one of these constraints."
        for cycle in layout.cycles
    ]
    for plan in layout.tables:
        table = plan.table
        mirror = (
            "a `key`, a new `target` and `deletes: mirror` in place of `append_only`"
            if table.append_only
            else "`deletes: mirror`"
        )
        if feed.incremental and table.deletes != "mirror" and _READS_MORE_THAN_THE_ROW.search(table.where or ""):
            warnings.append(
                f"The `where` of {table.name} reads other tables or the clock, so rows can enter or leave it without "
                f"changing. To follow them, give it {mirror}."
            )
        if table.deletes == "mirror" and not feed.incremental:
            warnings.append(f"{table.name} has `deletes: mirror`, but only incremental runs send deletes.")
        warnings += [
            f"{table.name} points to {parent.name}, whose deletes are mirrored while its own are not. "
            f"If the receiver has that foreign key, such a delete can fail its load: give {table.name} {mirror}, "
            "or have the tenant drop that foreign key."
            for parent in {link.parent.table.name: link.parent.table for link in plan.links}.values()
            if parent.deletes == "mirror" and table.deletes != "mirror"
        ]
        nulled = dict.fromkeys(name for link in plan.links for name in plan.columns_to_null(link))
        warnings += [
            f"{table.name}.{name} is NOT NULL at the source, but `on_orphan: set_null` may send NULL there. "
            "Have the tenant allow NULL in that column, or set `on_orphan: reject`."
            for name in nulled
            if plan.relation.columns[name].not_null and not feed.script_creates_tables
        ]
        if table.shared and feed.tenant_column in plan.relation.columns:
            warnings.append(f"{table.name} has {feed.tenant_column} but is `shared`: every tenant gets all its rows.")
        if feed.incremental and table.append_only and not plan.relation.has_transaction_ids:
            warnings.append(f"{table.name} is a view without a key, so the receiver gets its rows more than once.")
    return warnings
