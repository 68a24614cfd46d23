"""The commands, their flags and their help. This must stay quick to import."""

from argparse import BooleanOptionalAction

from airflow.cli.cli_config import ActionCommand, Arg, CLICommand, GroupCommand, lazy_load_command, positive_int


def _flag(names: str, help: str, **options: object) -> Arg:
    return Arg(tuple(names.split()), help=help, **options)  # type: ignore[no-untyped-call]


def _switch(names: str, help: str) -> Arg:
    return _flag(names, help, action="store_true")


_COUNT = positive_int(allow_zero=False)  # type: ignore[no-untyped-call]

_FEED_FILE = _flag("feed_file", "The feed's YAML file", metavar="FEED_FILE")
_OUTPUT = _flag(
    "--output -o", "With json, standard output holds one JSON object", choices=("text", "json"), default="text"
)
_TENANTS = _flag("--tenant", "Only this tenant; may be repeated", action="append", metavar="ID")
_NAMED_TENANTS = (
    _flag("--tenant", "The tenant; may be repeated. Needed if the feed has several", action="append", metavar="ID"),
    _switch("--every-tenant", "All tenants of the feed"),
)
_JOBS = _flag("--jobs", "Work on N tenants at a time, each in a process (default: 1)", type=_COUNT, metavar="N")
_FORCE_RESTART = _switch("--force-restart", "Take the claim from a run that still seems to be alive")
_VERBOSE = _switch("--verbose -v", "Show the run's log on standard error")


def _command(name: str, module: str, summary: str, details: str, examples: list[str], *arguments: Arg) -> ActionCommand:
    main = lazy_load_command("etl_feed.cli.main.main")
    return ActionCommand(
        name=name,
        help=summary,
        description=f"{summary}.\n{details}",
        epilog="\n".join(["examples:", *(f"  airflow etl-feed {name} {example}" for example in examples)]),
        func=lambda args: main(f"etl_feed.cli.{module}:{name}", args),
        args=(*arguments, _OUTPUT),
    )


COMMANDS = (
    _command(
        "init",
        "init",
        "Write a commented feed file from a live database",
        "It proposes keys, cursors, the tenant column and the tenants, and never overwrites a file.",
        ["expenses.yaml --source-conn-id expenses_db --tenant-column tenant_id"],
        _flag("feed_file", "The file to write; its name becomes the feed's", metavar="FEED_FILE"),
        _flag("--source-conn-id", "The Postgres connection to read", required=True, metavar="ID"),
        _flag("--ledger-conn-id", "A writable Postgres for the ledger (default: the source)", metavar="ID"),
        _flag("--schema", "Only tables of this schema; may be repeated", action="append", metavar="NAME"),
        _flag("--tenant-column", "The column that says whose a row is (default: a guess)", metavar="NAME"),
        _switch("--single-tenant", "One tenant gets all rows"),
        _flag("--db-type", "The receivers' database (default: mssql)", metavar="NAME"),
        _flag("--export-location", "The folder for files and logs (default: $AIRFLOW_HOME/etl-feed)", metavar="DIR"),
    ),
    _command(
        "check",
        "check",
        "Find every problem that a run would meet, and print each table's guarantee",
        "It tries the connections, tables, keys, rights, export folder and destination. It exports nothing.",
        ["expenses.yaml", "expenses.yaml --tenant acme --output json"],
        *(_FEED_FILE, _TENANTS, _JOBS),
    ),
    _command(
        "run",
        "run",
        "Export and deliver, here and now",
        "Dates are ISO 8601, in the tenant's time zone unless they have an offset.\n"
        "A run with its own dates, database or delimiter leaves the watermark alone.",
        [
            "expenses.yaml --jobs 4",
            "expenses.yaml --dry-run",
            "expenses.yaml --tenant acme --start-date 2026-01-01 --end-date 2026-02-01",
        ],
        *(_FEED_FILE, _TENANTS, _JOBS, _FORCE_RESTART, _VERBOSE),
        _switch("--dry-run", "Show the window and the row counts, and change nothing"),
        _switch("--accept", "Go on although an earlier run stopped and asked for this"),
        _flag("--start-date", "Send rows whose cursor is at or after this", metavar="DATE"),
        _flag("--end-date", "Send rows whose cursor is before this", metavar="DATE"),
        _flag("--incremental", "Send only what has changed, or all rows", action=BooleanOptionalAction),
        _flag("--to-file", "The file's bare name", metavar="NAME"),
        _flag("--zip", "Deliver a zip, or the plain file", action=BooleanOptionalAction),
        _flag("--db-type", "Write for this database", metavar="NAME"),
        _flag("--sql-end-delimiter", "End statements with this", metavar="TEXT"),
    ),
    _command(
        "status",
        "status",
        "Show how each tenant stands, and the command that mends it",
        "It exits with 1 if a tenant is in error, hangs or is late.",
        ["expenses.yaml", "expenses.yaml --output json"],
        *(_FEED_FILE, _TENANTS),
    ),
    _command(
        "download",
        "download",
        "Copy a tenant's file and its manifest out of the export folder",
        "It refuses a file that has not passed its scan or differs from its checksum, and never overwrites.",
        ["expenses.yaml --tenant acme", "expenses.yaml --tenant acme --sequence 1 --to outbox"],
        _FEED_FILE,
        _flag("--tenant", "The tenant. Needed if the feed has several", action="append", metavar="ID"),
        _flag("--sequence", "The delivery (default: the newest export)", type=_COUNT, metavar="N"),
        _flag("--to", "The folder to copy into, made if absent (default: the current one)", default=".", metavar="DIR"),
    ),
    _command(
        "resend",
        "repair",
        "Send delivered files again, from one sequence through the latest",
        "The later ones must follow, since an old file alone would put old rows back.",
        ["expenses.yaml --tenant acme --from-sequence 1"],
        *(_FEED_FILE, *_NAMED_TENANTS, _FORCE_RESTART, _VERBOSE),
        _flag("--from-sequence", "The first delivery to send", type=_COUNT, required=True, metavar="N"),
    ),
    _command(
        "rewind",
        "repair",
        "Have the next run send rows and deletes again",
        "Give --to or --all. The sequence goes on.",
        ["expenses.yaml --tenant acme --to 2026-01-01", "expenses.yaml --every-tenant --all"],
        *(_FEED_FILE, *_NAMED_TENANTS, _FORCE_RESTART, _VERBOSE),
        _flag("--to", "Send again what was delivered after this date", metavar="DATE"),
        _switch("--all", "Send everything again"),
        _flag("--table", "Only this table; may be repeated", action="append", metavar="NAME"),
        _switch("--replace", "With --all: empty the tenant's tables first, as after restoring an old ledger"),
        _switch("--take-over", "With --to, for a tenant with no watermark: it has the earlier rows from another tool"),
    ),
    _command(
        "prune",
        "upkeep",
        "Remove old files and ledger rows",
        "It keeps the newest run, the newest delivery, and all that a watermark or an unfinished delivery needs.",
        ["expenses.yaml --older-than 90d --dry-run"],
        *(_FEED_FILE, _TENANTS),
        _flag("--older-than", "Such as 90d or '12 weeks' (default: the feed's keep_for)", metavar="AGE"),
        _switch("--dry-run", "List what would go, and remove nothing"),
    ),
    _command(
        "forget",
        "forget",
        "Remove a leaver's files, record and runs",
        "The feed need not list the tenant any more. Nothing is removed at its destination.",
        ["expenses.yaml --tenant acme --yes"],
        _FEED_FILE,
        _flag("--tenant", "The tenant; may be repeated", action="append", required=True, metavar="ID"),
        _switch("--yes", "Do it. Without this, it says what would go"),
    ),
    _command(
        "migrate",
        "upkeep",
        "Make the ledger's schema, or bring it up to date",
        "A run does this by itself. Use the command to do it ahead of time.",
        ["expenses.yaml"],
        _FEED_FILE,
        _switch("--dry-run", "List the missing migrations, and apply none"),
    ),
    _command(
        "verify",
        "verify",
        "Check a folder of received files, and print the order to load them in",
        "It checks sizes, checksums, gaps and order against the manifests. A folder needs no connection.",
        ["inbox", "inbox --after 41", "s3://acme-data/inbox --conn-id acme_s3"],
        _flag("folder", "The folder, or the bucket and prefix, that holds the files and manifests", metavar="DIR"),
        _flag("--after", "The time or sequence of the last file loaded, or 0 for none", metavar="POSITION"),
        _flag("--conn-id", "For a bucket: a connection that may list and read it", metavar="ID"),
    ),
)


def get_commands() -> list[CLICommand]:
    return [
        GroupCommand(
            name="etl-feed",
            help="Run and look after per-tenant feeds from Postgres",
            subcommands=COMMANDS,
            epilog="Exit status: 0 done, 1 a tenant failed, 2 bad usage or feed file.",
        )
    ]
