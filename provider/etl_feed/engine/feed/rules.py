"""What must hold between one tenant's settings, once the feed's and its own are put together."""

from collections.abc import Iterator
from datetime import datetime

from etl_feed.engine.feed.buckets import url_problems
from etl_feed.engine.feed.names import MAX_FILE_NAME_BYTES, longest_file_name
from etl_feed.engine.feed.problems import Problem
from etl_feed.engine.feed.settings import Settings
from etl_feed.engine.feed.times import instant
from etl_feed.engine.formats.delimiters import delimiter_problem

SMALLEST_PART = 20_000

_CSV_SETTINGS = ("csv_delimiter", "csv_header", "csv_null", "for_spreadsheet")
_EXPORT_SETTINGS = (
    *_CSV_SETTINGS,
    "format",
    "max_file_size",
    "db_type",
    "sql_end_delimiter",
    "create_tables",
    "track_position",
    "check_totals",
    "target_schema",
    "max_rejects",
    "deletes",
    "max_deletes",
    "full_check_every",
    "on_schema_change",
    "on_orphan",
    "batch_size",
    "parallelism",
    "row_security",
    "lock_timeout",
    "source_schema",
    "only_tables",
    "skip_tables",
)


def conflicts(settings: Settings, feed: str, tenant: str) -> Iterator[Problem]:
    for required in ("source_conn_id", "export_location"):
        if getattr(settings, required) is None:
            yield Problem((required,), "is required, at the top or on every tenant")
    yield from _date_problems(settings)
    yield from _destination_problems(settings)
    yield from url_problems(settings.destination, feed, tenant) if settings.destination else ()
    if settings.sql_end_delimiter and (why := delimiter_problem(settings.db_type, settings.sql_end_delimiter)):
        yield Problem(("sql_end_delimiter",), f"does not suit `db_type`: {why}")
    if settings.csv_delimiter in settings.csv_null:
        yield Problem(("csv_null",), "must not hold the `csv_delimiter`")
    if settings.pgp_signing_conn_id and not settings.pgp_public_key:
        yield Problem(("pgp_signing_conn_id",), "needs `pgp_public_key`, since only encrypted files are signed")
    is_zipped = settings.zip or settings.format in ("csv", "jsonl")
    if settings.to_file.lower().endswith(".zip") and not (is_zipped or settings.job):
        what = "script" if settings.format == "sql" else "files"
        yield Problem(("to_file",), f"ends in .zip, but the {what} would not be zipped; set `zip: true`")
    yield from _part_problems(settings)
    if longest_file_name(settings.to_file, feed, tenant) > MAX_FILE_NAME_BYTES:
        yield Problem(("to_file",), f"can come to more than {MAX_FILE_NAME_BYTES} bytes; shorten it")


def without_effect(settings: Settings) -> dict[str, str]:
    """The settings that nothing would read for this tenant, and why."""
    unread: dict[str, str] = {}
    if not settings.sftp_conn_id and not settings.local_only:
        unread["remote_dir"] = "without `sftp_conn_id`; add that, or remove this"
    if settings.destination:
        unread["upload"] = "with a `destination`, where a file shows only once it is whole; remove it"
    elif not settings.local_only:
        unread["destination_conn_id"] = "without `destination`; add that, or remove this"
    if settings.job:
        unread |= dict.fromkeys(_EXPORT_SETTINGS, "on a `job`, which writes the file itself; remove it")
    elif settings.format != "csv":
        unread |= dict.fromkeys(_CSV_SETTINGS, "unless `format` is csv; set that, or remove this")
    return unread


def _part_problems(settings: Settings) -> Iterator[Problem]:
    if settings.max_file_size and settings.max_file_size < SMALLEST_PART:
        yield Problem(("max_file_size",), f"must be at least {SMALLEST_PART // 1000} kB; a bare number counts bytes")
    if (settings.max_file_size or settings.format == "parquet") and not (settings.manifest or settings.job):
        yield Problem(("manifest",), "must be true for a delivery of several files: it tells that all have arrived")


def _date_problems(settings: Settings) -> Iterator[Problem]:
    instants: list[datetime] = []
    for setting in ("start_date", "end_date"):
        if moment := getattr(settings, setting):
            try:
                instants.append(instant(moment, settings.timezone))
            except ValueError as error:
                yield Problem((setting,), str(error))
    if len(instants) == 2 and instants[0] >= instants[1]:
        start, end = (moment.isoformat() for moment in instants)
        yield Problem(("end_date",), f"{end} must be after `start_date`, {start}; the end is not part of the range")


def _destination_problems(settings: Settings) -> Iterator[Problem]:
    sent = [name for name in ("sftp_conn_id", "destination", "email_file") if getattr(settings, name)]
    if settings.local_only and sent:
        other = sent[0]
        yield Problem(("local_only",), f"contradicts `{other}`; set `local_only: false`, or remove `{other}`")
    elif not settings.local_only and not sent:
        yield Problem(
            (),
            "needs a destination: `sftp_conn_id` with `remote_dir`, `destination` with `destination_conn_id`, "
            "`email_file` with `email`, or `local_only: true`",
        )
    elif settings.sftp_conn_id and settings.destination:
        yield Problem(("destination",), "contradicts `sftp_conn_id`; keep one, or add a tenant with `same_customer_as`")
    elif settings.destination and not settings.destination_conn_id:
        yield Problem(("destination",), "needs `destination_conn_id`, the Airflow connection to its store")
    elif settings.sftp_conn_id and not settings.remote_dir:
        yield Problem(("sftp_conn_id",), "needs `remote_dir`; use '.' for the login's own folder")
    if settings.email_file and not settings.email:
        yield Problem(("email_file",), "needs `email`, the addresses that get the file")
    if settings.upload == "direct" and not settings.manifest:
        yield Problem(("upload",), "direct needs `manifest: true`, which is how the tenant knows that a file is whole")
