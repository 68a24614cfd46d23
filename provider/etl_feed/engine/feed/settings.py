"""The settings that stand at the top of a feed, and that a tenant may override."""

from collections.abc import Iterator, Mapping
from datetime import timedelta
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, TypeAdapter, ValidationError

from etl_feed.engine.feed.base import Model
from etl_feed.engine.feed.buckets import BucketPattern
from etl_feed.engine.feed.names import Address, ConnectionId, FileName, Folder, PublicKey, SchemaName
from etl_feed.engine.feed.plans import SchemaPattern
from etl_feed.engine.feed.problems import Problem, quoted
from etl_feed.engine.feed.times import Duration, Moment, Timezone
from etl_feed.engine.feed.values import (
    CONTROL_CHARACTER,
    AnyText,
    CommaSeparated,
    CountOrPercentage,
    DbType,
    Deletes,
    FileFormat,
    Line,
    OnOrphan,
    OnSchemaChange,
    Parallelism,
    Percentage,
    Positive,
    RowSecurity,
    Several,
    Size,
    Text,
    Upload,
    matching,
)

# As XMDBToolBkg.ETL spelt them.
OLD_SPELLINGS = {
    "startDate": "start_date",
    "endDate": "end_date",
    "exportFileLocation": "export_location",
    "toFile": "to_file",
    "checkReqd": "scan_log",
    "xmdbtool.etKeyWord": "keywords",
    "e-mail": "email",
}


def _csv_delimiter(text: str) -> str:
    if text.lower() in ("\t", "\\t", "tab"):
        return "\t"
    if len(text) != 1 or not text.isascii() or text.isalnum() or text in '"\\.\r\n':
        raise ValueError(
            f"{quoted(text)} cannot separate cells; use one ASCII character such as ',', ';' or '|', or tab"
        )
    return text


def _csv_null(text: str) -> str:
    if '"' in text or CONTROL_CHARACTER.search(text):
        raise ValueError("must not hold a double quote or a control character; to write \\N in YAML, use '\\N'")
    return text


def _command(value: Any) -> Any:
    words = value if isinstance(value, list | tuple) else [value]
    if not words or not all(isinstance(word, str) and "\0" not in word for word in words) or not words[0].strip():
        raise ValueError("must be a command line, or a list of a program and its arguments, each as text")
    return value


def _json(arguments: dict[str, Any]) -> dict[str, Any]:
    try:
        return TypeAdapter(dict[str, JsonValue]).validate_python(arguments)
    except ValidationError:
        raise ValueError("must hold only what JSON can, since they are sent to Airflow's triggerer") from None


Command = Annotated[str | list[str], BeforeValidator(_command)]
ClassPath = Annotated[Text, matching(r"(?:[^\W\d]\w*\.)+[^\W\d]\w*", "an import path, such as my_package.jobs.MyJob")]
VariableName = Annotated[str, matching("[A-Za-z_][A-Za-z0-9_]*", "the name of an environment variable")]
CsvDelimiter = Annotated[AnyText, AfterValidator(_csv_delimiter)]
CsvNull = Annotated[AnyText, BeforeValidator(lambda text: "" if text is None else text), AfterValidator(_csv_null)]
Trimmed = Annotated[Line, AfterValidator(str.strip)]


class Job(Model):
    """An external tool that writes the file and its log, in place of the built-in export."""

    spellings: ClassVar[Mapping[str, str]] = {"class": "class_path"}

    command: Command | None = Field(
        default=None, description="A shell command line, or a list of a program and its arguments."
    )
    ssh_conn_id: ConnectionId | None = Field(default=None, description="Run `command` over this SSH connection.")
    env: dict[VariableName, AnyText] = Field(default={}, description="More environment variables for `command`.")
    class_path: ClassPath | None = Field(
        default=None, description="The import path of an `EtlJob`, in place of `command`."
    )
    arguments: Annotated[dict[str, Any], AfterValidator(_json)] = Field(
        default={}, description="Keyword arguments for the class."
    )

    def _problems(self) -> Iterator[Problem]:
        if (self.command is None) == (self.class_path is None):
            yield Problem((), "needs exactly one of `command` and `class`")
        elif self.command is None:
            for setting in ("ssh_conn_id", "env"):
                if getattr(self, setting):
                    yield Problem((setting,), "works only with `command`; give a `class` its `arguments`")
        elif self.arguments:
            yield Problem(("arguments",), "works only with `class`; give a `command` its arguments in a list, or `env`")


class Settings(Model):
    """What stands at the top of a feed, and what a tenant may override."""

    spellings: ClassVar[Mapping[str, str]] = OLD_SPELLINGS

    source_conn_id: ConnectionId | None = Field(
        default=None, description="The Postgres connection to read. It needs only SELECT, and may be a standby."
    )
    source_schema: SchemaPattern | None = Field(
        default=None,
        description="The one schema in which unqualified names are found, also in `where` and `expressions`. "
        "It may hold `{tenant}` and `{value}`.",
    )
    only_tables: CommaSeparated[Line] | None = Field(
        default=None, description="Send only these of the feed's `tables`, by `name` or `target`."
    )
    skip_tables: CommaSeparated[Line] = Field(default=[], description="Send all of the feed's `tables` but these.")
    paused: bool = Field(default=False, description="Make no run, and never show as late. The next file catches up.")
    send_every: Duration | None = Field(
        default=None, description="Make at most one scheduled delivery in this time. The next file catches up."
    )
    export_location: Folder | None = Field(
        default=None, description="The absolute path of an existing folder for files and logs. Subfolders are made."
    )
    timezone: Timezone = Field(
        default="UTC", description="The IANA time zone of the schedule, and of dates and cursors that have no offset."
    )
    incremental: bool = Field(default=False, description="Send only what has changed since the last delivery.")
    start_date: Moment | None = Field(default=None, description="Send rows whose `cursor` is at or after this.")
    end_date: Moment | None = Field(default=None, description="Send rows whose `cursor` is before this.")
    format: FileFormat = Field(
        default="sql",
        description="An SQL script; a zip with a CSV or JSON lines file for each table; or Parquet files.",
    )
    db_type: DbType = Field(
        default="mssql", description="The receiver's database, for an SQL script. Blank means `mssql`."
    )
    sql_end_delimiter: Trimmed | None = Field(
        default=None, description="What ends a statement. By default `GO` for mssql and sybase, else `;`."
    )
    create_tables: bool = Field(default=True, description="Create the receiver's tables where they are absent.")
    track_position: bool | None = Field(
        default=None,
        description="Scripts refuse to load out of order, by the receiver's table `etl_feed_position`. "
        "By default, as `create_tables`.",
    )
    check_totals: bool = Field(
        default=True, description="Scripts end by counting the receiver's rows. A table may set its own."
    )
    target_schema: SchemaName | None = Field(
        default=None, description="The receiver's schema for all tables. It may hold `{feed}` and `{tenant}`."
    )
    csv_delimiter: CsvDelimiter = Field(default=",", description="The character between CSV cells, or `tab`.")
    csv_header: bool = Field(default=True, description="Start each CSV file with its column names.")
    csv_null: CsvNull = Field(default="", description="What stands for NULL in CSV. Text that equals it is quoted.")
    for_spreadsheet: bool = Field(
        default=False, description="Add a BOM to CSV files, and keep cells that start like a formula as text."
    )
    to_file: FileName = Field(
        default="etl___{timestamp}.txt",
        description="A bare file name. It may hold `{feed}`, `{tenant}`, `{timestamp}` and `{sequence}`.",
    )
    zip: bool = Field(default=False, description="Deliver the file as `<stem>.zip`.")
    max_file_size: Size | None = Field(
        default=None, description="Cut a delivery into numbered parts of at most this size, as delivered."
    )
    scan_log: bool = Field(
        default=True, description="Check the run's log before delivery. The checksum is always checked."
    )
    keywords: Several[Trimmed] = Field(
        default=[], description="Phrases in the log that block delivery, besides `No space left on device`."
    )
    sftp_conn_id: ConnectionId | None = Field(default=None, description="The connection to the tenant's SFTP server.")
    remote_dir: Line | None = Field(default=None, description="The folder on that server.")
    upload: Upload = Field(
        default="rename",
        description="`rename` uploads under a temporary name. `direct` uses the final name, "
        "and the manifest tells the tenant that the file is whole.",
    )
    sftp_timeout: Duration = Field(
        default=timedelta(minutes=2), description="How long the SFTP server, or the bucket, may stay silent."
    )
    destination: BucketPattern | None = Field(
        default=None,
        description="In place of SFTP: `s3://`, `gs://` or `abfs://`, a bucket and a prefix. "
        "It may hold `{feed}` and `{tenant}`.",
    )
    destination_conn_id: ConnectionId | None = Field(default=None, description="The connection to that bucket's store.")
    local_only: bool = Field(default=False, description="Leave the file in `export_location`, and send it nowhere.")
    shared_destination: bool = Field(
        default=False,
        description="Allow the same folder, prefix or mailbox as other tenants that say so, such as your own.",
    )
    email: CommaSeparated[Address] = Field(default=[], description="The tenant's addresses, which get each run's log.")
    email_file: bool = Field(default=False, description="Mail the file to `email` too.")
    max_mail_size: Size = Field(default=10_000_000, description="The largest file that is mailed.")
    smtp_conn_id: ConnectionId | None = Field(
        default=None, description="The connection for all mail. By default, Airflow's `smtp_default`."
    )
    alert_email: CommaSeparated[Address] = Field(
        default=[], description="The operators' addresses, which get one mail for a run with failures."
    )
    pgp_public_key: PublicKey | None = Field(
        default=None,
        description="Encrypt what leaves to this key: an armoured block, or a path relative to the feed file.",
    )
    pgp_signing_conn_id: ConnectionId | None = Field(
        default=None, description="Also sign, with the private key that this connection holds."
    )
    manifest: bool = Field(default=True, description="Deliver `<file>.manifest.json` after the file.")
    send_empty: bool = Field(default=True, description="Deliver a file even when it has no rows.")
    max_rejects: CountOrPercentage = Field(
        default=0, description="New rejects allowed in a run: a count, or a percentage of the run's rows."
    )
    deletes: Deletes = Field(
        default="mirror",
        description="`mirror` deletes the rows that the tenant has lost; `ignore` keeps them. A table may set its own.",
    )
    max_deletes: Percentage = Field(
        default="50%",
        description="The share that one run may delete of a table with 1,000 rows or more, "
        "and of all the tenant's own rows from 100 up. `100%` allows all.",
    )
    full_check_every: Duration = Field(
        default=timedelta(days=7),
        description="How often all rows of a table with `max_lateness` are compared. A table may set its own.",
    )
    on_schema_change: OnSchemaChange = Field(
        default="fail",
        description="When the source gains a column: stop the feed, leave the column out, or add it at the receiver.",
    )
    on_orphan: OnOrphan = Field(
        default="send",
        description="What to do with a row whose parent the tenant will not have. A table may set its own.",
    )
    batch_size: Positive | None = Field(
        default=None,
        description="Export in key ranges of this many rows, so a crashed export resumes. A table may set its own.",
    )
    parallelism: Parallelism = Field(default=1, description="Source connections for one export, from 1 to 32.")
    row_security: RowSecurity = Field(
        default="refuse",
        description="A row-level policy on the source's login stops the run, or with `apply` decides which rows go.",
    )
    lock_timeout: Duration = Field(
        default=timedelta(minutes=5), description="How long an export waits for its table locks."
    )
    query_timeout: Duration = Field(
        default=timedelta(hours=1),
        description="How long a query to the source or the ledger may bring nothing. Keep it above `lock_timeout`.",
    )
    hang_after: Duration = Field(
        default=timedelta(minutes=30), description="The silence after which a run shows as HANGS and its claim lapses."
    )
    late_after: Duration | None = Field(
        default=None,
        description="The age of the last good run after which a tenant shows as late. "
        "By default, it follows from `schedule`.",
    )
    keep_for: Duration | None = Field(
        default=None,
        description="After each good run, prune files and ledger rows older than this. By default, keep all.",
    )
    job: Job | None = Field(default=None, description="An external tool that replaces the built-in export.")
