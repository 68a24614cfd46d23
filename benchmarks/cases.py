"""What is measured. Each case prepares itself, times whole processes, and checks what they left."""

import shlex
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks.completeness import count_rows, require
from benchmarks.feeds import Feed, with_output
from benchmarks.history import History
from benchmarks.measuring import Sample, measure
from benchmarks.stage import HERE, Stage
from sandbox import tools
from sandbox.postgres import Database
from sandbox.processes import run
from sandbox.proxy import Proxy
from sandbox.releases import released_code
from sandbox.s3 import S3Server

REJECTS = 100_000
SMALL_TABLES, SMALL_ROWS, SMALL_ROUNDS = 20, 50, 3
LINES_A_MB = 20_000
WIDE_ROWS = 200
ROUND_TRIP = 0.040
OTHER_DIALECTS = ("oracle", "db2", "sybase", "mysql", "sqlite")

Samples = Iterator[tuple[str, Sample]]


def _psql(database: Database, *arguments: object) -> list[object]:
    return [tools.program("postgres", "psql"), "-X", "-q", "-v", "ON_ERROR_STOP=1", "-d", database.uri, *arguments]


def _pg_dump(database: Database, *arguments: object) -> list[object]:
    options = ["--table=public.expense", "--rows-per-insert=1000"]  # a history keeps copies in other schemas
    return [tools.program("postgres", "pg_dump"), "-d", database.uri, *options, *arguments]


def _checked(sample: Sample, stage: Stage, *files: Path) -> Sample:
    require("Rows", sum(map(count_rows, files)), stage.rows)
    return with_output(sample, *files)


def floor(stage: Stage) -> Sample:
    sample = measure(_psql(stage.source(stage.rows), "-c", r"\copy expense TO expense.csv CSV"), stage.work)
    return _checked(sample, stage, stage.work / "expense.csv")


def ours(stage: Stage, kind: str, divisor: int = 1, script: str = "bench") -> Sample:
    rows = stage.rows // divisor
    return Feed(stage, stage.source(rows, script), kind).run(rows)


def pg_dump(stage: Stage) -> Sample:
    commands = _pg_dump(stage.source(stage.rows)), stage.sftp_put(stage.work / "dump.sql.gz")
    dump, put = (shlex.join(map(str, command)) for command in commands)
    sample = measure(["sh", "-c", f"{dump} | gzip -1 > dump.sql.gz && {put}"], stage.work)
    return _checked(sample, stage, stage.inbox / "dump.sql.gz")


def dlt(stage: Stage, file_format: str) -> Sample:
    sshd = stage.sshd
    login = {"SFTP_PORT": sshd.port, "SFTP_USERNAME": sshd.user, "SFTP_KEY_FILENAME": sshd.key_file}
    sample = _run_dlt(stage, file_format, f"sftp://{sshd.host}{stage.inbox}", login)
    return _checked(sample, stage, *(stage.inbox / "feed" / "expense").iterdir())


def dlt_to_s3(stage: Stage) -> Sample:
    with S3Server() as s3:
        bucket = s3.new_bucket()
        login = {"AWS_ACCESS_KEY_ID": "owner", "AWS_SECRET_ACCESS_KEY": s3.secret, "ENDPOINT_URL": s3.endpoint}
        sample = _run_dlt(stage, "parquet", f"s3://{bucket}", login | {"REGION_NAME": "us-east-1"})
        s3.download(bucket, "feed/expense/", stage.inbox)
    return _checked(sample, stage, *stage.inbox.iterdir())


def _run_dlt(stage: Stage, file_format: str, url: str, login: Mapping[str, object]) -> Sample:
    environment = {
        "RUNTIME__DLTHUB_TELEMETRY": "false",
        "DLT_DATA_DIR": str(stage.work),
        "DESTINATION__FILESYSTEM__BUCKET_URL": url,
        **{f"DESTINATION__FILESYSTEM__CREDENTIALS__{name}": str(value) for name, value in login.items()},
    }
    command = [stage.peers_python(), HERE / "peers" / "with_dlt.py", stage.source(stage.rows).uri, file_format]
    return measure(command, stage.work, environment)


def parquet_to_s3(stage: Stage) -> Sample:
    with S3Server() as s3:
        bucket = s3.new_bucket()
        tenant = {"id": "acme", "value": 1, "destination": f"s3://{bucket}/acme", "destination_conn_id": "s3"}
        feed = Feed(stage, stage.source(stage.rows), "parquet", tenants=[tenant])
        feed.environment = {"AIRFLOW_CONN_S3": s3.airflow_connection()}
        return feed.run(stage.rows, collect=partial(s3.download, bucket, "acme/"))


def airflow_hooks(stage: Stage) -> Sample:
    command = [sys.executable, HERE / "peers" / "with_hooks.py", stage.inbox]
    sample = measure(command, stage.work, stage.airflow_environment(stage.source(stage.rows)))
    return _checked(sample, stage, stage.inbox / "expense.zip")


def wide(stage: Stage, kind: str, rows: int = WIDE_ROWS) -> Sample:
    return Feed(stage, stage.source(rows, "wide"), kind).run(rows)


def text(stage: Stage, kind: str, megabytes: int) -> Sample:
    return Feed(stage, stage.source(megabytes * LINES_A_MB, "text"), kind).run(1)


def rejects(stage: Stage) -> Samples:
    """The second run tries them all again."""
    too_large = {"report_id": "report_id + 3000000000"}
    table = {"name": "expense", "target_types": {"report_id": "int"}, "expressions": too_large}
    feed = Feed(stage, stage.source(min(REJECTS, stage.rows)), "mssql", [table], max_rejects="100%")
    yield "rejects-first", feed.run(0)
    yield "rejects-again", feed.run(0)


def small(stage: Stage) -> Samples:
    """A first run and one with a change, in turn with the last release, which has a ledger of its own."""
    source = stage.source(SMALL_ROWS, "small")
    tables = [{"name": f"table_{number + 1}"} for number in range(SMALL_TABLES)]
    old_ledger = stage.postgres.fresh_database("released_ledger")
    released = {"PYTHONPATH": str(released_code()), "AIRFLOW_CONN_LEDGER": old_ledger.airflow_connection()}

    def first_run(environment: dict[str, str]) -> tuple[Feed, Sample]:
        feed = Feed(stage, source, "mssql", tables)
        feed.environment = environment
        return feed, feed.run(SMALL_TABLES * SMALL_ROWS)

    first_run(released)  # compiles its bytecode, and makes its ledger
    for _ in range(SMALL_ROUNDS):
        for suffix, environment in ("", {}), ("-released", released):
            feed, sample = first_run(environment)
            yield f"small-first{suffix}", sample
            source.execute("UPDATE table_1 SET amount = amount + 1 WHERE id = 1")
            yield f"small-day{suffix}", feed.run(1)


def upload(stage: Stage) -> Samples:
    """Of the same unzipped script. Our time is that of the step `deliver`: login, upload, sync, rename and manifest."""
    rows = stage.rows // 5
    feed = Feed(stage, stage.source(rows), "postgres", zip=False)
    with Proxy(stage.sshd.port, delay=ROUND_TRIP / 2) as proxy:
        whole_run = feed.run(rows, sftp_port=proxy.port)
        script = feed.delivered.rename(stage.work / feed.delivered.name)
        sftp = measure(stage.sftp_put(script, proxy.port), stage.work)
    require("Rows", count_rows(feed.delivered), rows)
    step = "SELECT duration FROM etl_feed.etl_audit WHERE feed = %s AND process_name = 'deliver'"
    [(seconds,)] = stage.ledger.query(step, [feed.name])
    yield "upload", replace(whole_run, seconds=float(seconds))
    yield "upload-sftp", with_output(sftp, script)


def load(stage: Stage) -> Samples:
    """Into an empty database. Both end with the table and its primary key, and no other index."""
    rows = stage.rows // 10
    source, dump = stage.source(rows), stage.work / "dump.sql"
    feed = Feed(stage, source, "postgres", zip=False)
    feed.run(rows)
    run(_pg_dump(source, "--section=pre-data", "--section=data", "--file", dump))
    yield "load", _load(stage, source, feed.delivered)
    yield "load-pg_dump", _load(stage, source, dump, "-c", "ALTER TABLE public.expense ADD PRIMARY KEY (id)")


def _load(stage: Stage, source: Database, script: Path, *then: str) -> Sample:
    receiver = stage.postgres.fresh_database("receiver")
    sample = measure(_psql(receiver, "-f", script, *then), stage.work)
    digest = "SELECT count(*), sum(hashtextextended(expense::text, 0)) FROM expense"
    require("The receiver's rows and their hash", receiver.query(digest), source.query(digest))
    stage.postgres.drop_database(receiver)
    return with_output(sample, script)


Case = Callable[[Stage], Sample | Samples]

_SHORT = ("postgres", "day", "view")
GROUPS: dict[str, dict[str, Case]] = {
    "main": {
        "floor": floor,
        **History(("postgres", "day", "rebuilt", "view")).cases(),
        **{kind: partial(ours, kind=kind) for kind in ("csv", "mssql")},
        "pg_dump": pg_dump,
    },
    "dialects": {kind: partial(ours, kind=kind) for kind in OTHER_DIALECTS},
    "memory": {
        **History(("postgres", "day", "rebuilt", "view", "later-days"), "tenth-", divisor=10).cases(),
        "tenth-mssql": partial(ours, kind="mssql", divisor=10),
    },
    "uuid": {**History(_SHORT, "uuid-", "uuid").cases(), **History(_SHORT, "tenth-uuid-", "uuid", 10).cases()},
    "shapes": {
        "small": small,
        "text-mssql": partial(text, kind="mssql", megabytes=20),
        "text-csv": partial(text, kind="csv", megabytes=100),
        "chain": partial(ours, kind="postgres", divisor=10, script="chain"),
    },
    "peers": {
        "dlt-parquet": partial(dlt, file_format="parquet"),
        "dlt-csv": partial(dlt, file_format="csv"),
        "airflow-hooks": airflow_hooks,
    },
    "warehouse": {
        "parquet": partial(ours, kind="parquet"),
        "dlt-parquet": partial(dlt, file_format="parquet"),
        "parquet-s3": parquet_to_s3,
        "dlt-parquet-s3": dlt_to_s3,
    },
    "wide": {
        **{f"wide-{kind}": partial(wide, kind=kind) for kind in ("postgres", "csv", "mssql", *OTHER_DIALECTS)},
        "tenth-wide-mssql": partial(wide, kind="mssql", rows=WIDE_ROWS // 10),
        "rejects": rejects,
    },
    "receiver": {"upload": upload, "load": load},
}
DEFAULT_GROUPS = ("main", "memory", "shapes", "uuid", "dialects", "warehouse")
CASES = {name: case for group in GROUPS.values() for name, case in group.items()}


def chosen(choices: list[str]) -> list[str]:
    """The cases of these names and groups, without those that a longer history runs on its way."""
    meanings = {"all": CASES, **GROUPS, **{name: [name] for name in CASES}}
    names = dict.fromkeys(name for choice in choices for name in meanings[choice])
    histories = [case for case in map(CASES.get, names) if isinstance(case, History)]
    on_the_way = {name for history in histories for name in list(history.cases())[:-1]}
    return [name for name in names if name not in on_the_way]
