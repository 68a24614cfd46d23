"""A feed, its tenants, and each tenant's part of it."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Annotated, Any

from pydantic import Field, PrivateAttr

from etl_feed.engine.feed import plans
from etl_feed.engine.feed.buckets import destination_for
from etl_feed.engine.feed.directory import Directory
from etl_feed.engine.feed.names import ConnectionId, FeedName, Folder, TenantId
from etl_feed.engine.feed.neighbours import Neighbours
from etl_feed.engine.feed.overrides import NOT_SETTINGS, Overrides
from etl_feed.engine.feed.problems import InvalidSettings, Problem, describe, quoted, suggestion
from etl_feed.engine.feed.queried import Row, read_rows
from etl_feed.engine.feed.rules import conflicts, without_effect
from etl_feed.engine.feed.settings import Settings
from etl_feed.engine.feed.sql import ColumnName
from etl_feed.engine.feed.tables import Table, problems_between
from etl_feed.engine.feed.tenant import Tenant, TenantsFrom
from etl_feed.engine.feed.times import Pause, Schedule, instant
from etl_feed.engine.feed.values import DB_TYPES, Layout, Line, Positive, Retries, Several, Text, matching
from etl_feed.engine.formats.delimiters import default_delimiter
from etl_feed.engine.model.errors import FeedError, Remedy

DEFAULT_SMTP_CONN_ID = "smtp_default"

_DEFAULTS = {name: field.default for name, field in Settings.model_fields.items()}
_DIALECT = ("db_type", "sql_end_delimiter")

Tag = Annotated[Line, matching(".{1,100}", "a tag that Airflow takes: use up to 100 characters")]


@dataclass
class _Aside:
    """What a model keeps beside its settings. It is neither compared nor serialised."""

    directory: Directory | None = field(default=None, compare=False, repr=False)
    listed: int | None = field(default=None, compare=False)  # how many tenants are the file's, once a query added more
    refused: Mapping[str, list[Problem]] = field(default_factory=dict, compare=False, repr=False)


class TenantFeed(Settings):
    """One tenant's part of a feed, with every setting worked out. Dates are in UTC."""

    feed: FeedName
    tenant: TenantId
    value: Text
    layer: Line | None
    ledger_conn_id: ConnectionId
    source_conn_id: ConnectionId
    export_location: Folder
    sql_end_delimiter: Line
    tenant_column: ColumnName | None
    tables: list[Table]
    max_source_connections: int
    max_sftp_connections: int
    dates_overridden: bool = False  # this run alone was given a date
    incremental_overridden: bool = False  # this run's `incremental` differs from the feed's
    dialect_overridden: bool = False  # this run's db_type or delimiter differs from the feed's
    format_overridden: bool = False  # its db_type does
    accept: bool = False  # a person lets this run go on where it would stop and ask
    repair: Remedy | None = None  # a resend or a rewind that this run's overrides ask for
    schema_is_its_own: bool = False  # no other customer has its source_schema, which so counts as the tenant test
    problem: str | None = None  # of its row in `tenants_from`. Such a part has no table and no destination
    options: dict[str, str | bool] = Field(default={})  # see `Overrides.options`

    @property
    def is_one_off(self) -> bool:
        """Whether this run's options keep it from standing in for the feed's usual run."""
        return self.dates_overridden or self.incremental_overridden or self.dialect_overridden

    _aside: _Aside = PrivateAttr(default_factory=_Aside)

    def neighbours(self) -> Neighbours:
        assert self._aside.directory, "only Feed.for_tenant makes a part that can deliver"
        return self._aside.directory.neighbourhood.neighbours(self.tenant)

    def source_name(self, table: Table) -> tuple[str, ...]:
        parts = table.name_parts
        return (self.source_schema, *parts) if self.source_schema and len(parts) == 1 else parts

    @property
    def source_names(self) -> dict[str, list[str]]:
        """Of its tables, by target."""
        return {table.target: list(table.name_parts) for table in self.tables}

    @property
    def usually_incremental(self) -> bool:
        return self.incremental != self.incremental_overridden

    def checks_total_of(self, table: Table) -> bool:
        return self.check_totals if table.check_totals is None else table.check_totals

    def on_schema_change_of(self, table: Table) -> str:
        return table.on_schema_change or self.on_schema_change

    @property
    def tracks_position(self) -> bool:
        wanted = self.create_tables if self.track_position is None else self.track_position
        return wanted and self.format == "sql" and self.job is None

    @property
    def receiver_schema(self) -> str | None:
        if self.target_schema is None or self.format != "sql" or self.db_type == "sqlite":  # which have no schemas
            return None
        return self.target_schema.format(feed=self.feed, tenant=self.tenant)

    @property
    def script_creates_tables(self) -> bool:
        return self.create_tables and self.format == "sql"

    def deletes_from(self, table: Table) -> bool:
        return (table.deletes or self.deletes) == "mirror"


class Feed(Settings):
    """Sends each tenant its own rows of a Postgres database."""

    name: FeedName = Field(description="The feed's name in the ledger, and its DAG id.")
    schedule: Schedule | None = Field(
        default=None, description="Five cron fields, or a preset such as `@daily`. With none, the feed is run by hand."
    )
    layer: Line | None = Field(default=None, description="A free label, shown in `etl_job_status`.")
    layout: Layout = Field(
        default="steps",
        description="A task for each step, a task for each tenant, or tasks that are made as the DAG runs. "
        "Only `steps` needs a shared disk. With `tenants_from`, it is `mapped`.",
    )
    shards: Positive = Field(
        default=8, description="In the layout `mapped`, the tasks among which many small tenants are shared out."
    )
    ledger_conn_id: ConnectionId = Field(description="A writable Postgres for the ledger. It may be the source.")
    tenant_column: ColumnName | None = Field(default=None, description="The column that says whose a row is.")
    tables: Several[Table] = Field(default=[], description="What to send. Required unless every tenant has a `job`.")
    tenants: Several[Tenant] = Field(default=[], description="Who gets a file. Required without `tenants_from`.")
    tenants_from: TenantsFrom | None = Field(default=None, description="A query that gives tenants at each run.")
    max_source_connections: Positive = Field(
        default=8, description="The most connections to the source, across all workers."
    )
    max_sftp_connections: Positive = Field(
        default=4, description="The most connections to one SFTP host, across all workers."
    )
    retries: Retries = Field(default=2, description="How often Airflow retries a failed task.")
    retry_delay: Pause = Field(default=timedelta(minutes=5), description="The wait before a retry.")
    pool: Line | None = Field(default=None, description="The Airflow pool of the feed's tasks.")
    queue: Line | None = Field(default=None, description="The Airflow queue of the feed's tasks.")
    tags: Several[Tag] = Field(default=[], description="The DAG's tags.")
    owner: Line | None = Field(default=None, description="The owner that Airflow shows.")

    _aside: _Aside = PrivateAttr(default_factory=_Aside)

    @property
    def directory(self) -> Directory:
        if self._aside.directory is None or self._aside.directory.feed is not self:  # a copy needs its own
            self._aside = replace(self._aside, directory=Directory(self))
        assert self._aside.directory
        return self._aside.directory

    @property
    def lacks_rows(self) -> bool:
        """Whether there are more tenants, which only its query can tell."""
        return self.tenants_from is not None and self._aside.listed is None

    def with_rows(self, rows: Iterable[Row]) -> "Feed":
        """The feed that also lists the tenants in these rows of its query. A bad row's part has a `problem`."""
        listed = self.tenants[: self._aside.listed]
        queried, refused = read_rows(rows, listed)
        feed = self.model_copy(update={"tenants": [*listed, *queried]})
        feed._aside = _Aside(listed=len(listed), refused=refused)
        return feed

    def selected_tenants(self, overrides: Overrides | None = None) -> list[str]:
        """The ids that a run covers, in the feed's order. An unknown id is a FeedError."""
        ids = [tenant.id for tenant in self.tenants]
        wanted = set(overrides.tenants if overrides else ())
        if unknown := wanted.difference(ids):
            raise self._no_such_tenant(min(unknown))
        return [tenant for tenant in ids if tenant in wanted] if wanted else ids

    def for_tenant(self, tenant: str, overrides: Overrides | None = None) -> TenantFeed:
        """Put together the feed's settings, the tenant's, and those of one run. Raises FeedError."""
        entry = self.directory.by_id.get(tenant)
        if entry is None:
            raise self._no_such_tenant(tenant)
        overrides = overrides or Overrides()
        changes = overrides.model_dump(exclude_none=True, exclude=NOT_SETTINGS)
        usual = self._settings_for(entry)
        if self.tenants_from and (problems := self._row_problems(entry, usual)):
            return self._refused_part(usual, tenant, problems)
        settings = _overlay(usual, changes)
        problems = list(conflicts(settings, self.name, tenant))
        dialect_overridden = _dialect(settings) != _dialect(usual)
        if dialect_overridden and (settings.job or settings.format != "sql"):
            why = "has no effect, since this tenant gets no built-in SQL script; leave it out with `tenants`"
            problems += [Problem((name,), why) for name in _DIALECT if name in changes]
        if problems:
            raise InvalidSettings(describe(problems, f"This run of {self.name} for {tenant}"), problems)

        values = {name: value for name, value in vars(settings).items() if name in TenantFeed.model_fields}
        for name in ("start_date", "end_date"):
            values[name] = values[name] and instant(values[name], settings.timezone)
        if settings.email or settings.alert_email:
            values["smtp_conn_id"] = settings.smtp_conn_id or DEFAULT_SMTP_CONN_ID
        directory = self.directory
        values.update(
            _dialect(settings),
            feed=self.name,
            tenant=tenant,
            value=entry.value or tenant,
            tables=directory.tables(entry),
            source_schema=directory.schema(entry),
            destination=destination_for(settings.destination, self.name, tenant),
            schema_is_its_own=directory.has_own_schema(entry) and directory.neighbourhood.is_alone_in_schema(tenant),
            dates_overridden="start_date" in changes or "end_date" in changes,
            incremental_overridden=settings.incremental != usual.incremental,
            dialect_overridden=dialect_overridden,
            format_overridden=settings.db_type != usual.db_type,
            accept=overrides.accept,
            repair=overrides.repair_in(settings.timezone),
            options=overrides.options,
        )
        part = TenantFeed.model_validate(values)
        part._aside = _Aside(directory)
        return part

    def _row_problems(self, tenant: Tenant, settings: "Feed") -> list[Problem]:
        """What the feed file's rules would say of this tenant, if it stood there."""
        if problems := self._aside.refused.get(tenant.id):
            return problems
        unguarded = [Problem((), _unguarded(table)) for table in self.directory.unguarded_tables(tenant)[:1]]
        return [*conflicts(settings, self.name, tenant.id), *self.directory.problems(tenant), *unguarded]

    def _refused_part(self, settings: "Feed", tenant: str, problems: list[Problem]) -> TenantFeed:
        kept = ("layer", "ledger_conn_id", "export_location", "hang_after", "paused", "alert_email", "smtp_conn_id")
        return TenantFeed.model_construct(
            **{name: getattr(settings, name) for name in kept},
            value="",
            source_conn_id="",
            sql_end_delimiter="",
            feed=self.name,
            tenant=tenant,
            tables=[],
            problem=describe(problems, "Its row in `tenants_from`"),
        )

    def _no_such_tenant(self, tenant: str) -> FeedError:
        ids = [entry.id for entry in self.tenants]
        hint = suggestion(str(tenant), ids, otherwise=f"it has {', '.join(ids[:10])}{', ...' * (len(ids) > 10)}")
        return FeedError(f"The feed {self.name} has no tenant {quoted(tenant)}; {hint}")

    def _settings_for(self, tenant: Tenant) -> "Feed":
        return _overlay(self, tenant.own_settings)

    @classmethod
    def _complete(cls, values: dict[str, Any]) -> dict[str, Any]:
        return {"layout": "mapped", **values} if values.get("tenants_from") else values

    def _problems(self) -> Iterator[Problem]:
        if not (self.tenants or self.tenants_from):
            yield Problem(("tenants",), "must list at least one tenant, unless `tenants_from` gives them")
            return
        merged = [self._settings_for(tenant) for tenant in self.tenants]
        yield from self._repeated_tenants()
        yield from self._query_problems()
        yield from self._conflicts(merged)
        yield from self._unread_settings(merged)
        yield from problems_between(self.tables)
        if any(settings.job is None for settings in [*merged, *[self] * bool(self.tenants_from)]):
            yield from self._export_problems()

    def _repeated_tenants(self) -> Iterator[Problem]:
        seen: set[str] = set()
        for index, tenant in enumerate(self.tenants):
            if tenant.id.lower() in seen:
                yield Problem(("tenants", index, "id"), f"{quoted(tenant.id)} is used twice, letter case aside")
            seen.add(tenant.id.lower())

    def _query_problems(self) -> Iterator[Problem]:
        if self.layout != "mapped" and self.shards != Feed.model_fields["shards"].default:
            yield Problem(("shards",), "has no effect unless `layout` is mapped; set that, or remove this")
        if not self.tenants_from:
            return
        if self.layout != "mapped":
            yield Problem(("layout",), "must be mapped, since `tenants_from` gives tenants only as the DAG runs")
        if not self.export_location:
            yield Problem(("export_location",), "is required at the top, since a query can name no folder")
        if not (self.tenants_from.conn_id or self.source_conn_id):
            yield Problem(("tenants_from", "conn_id"), "is required, since the feed has no `source_conn_id` at the top")
        yield from () if self.job else plans.plan_problems(self.tables, self.only_tables, self.skip_tables)

    def _conflicts(self, merged: list["Feed"]) -> Iterator[Problem]:
        """A problem that all tenants inherit is told once, at the top; any other, at each tenant that has it."""
        affected: dict[Problem, list[int]] = {}
        for index, (tenant, settings) in enumerate(zip(self.tenants, merged, strict=True)):
            for problem in (*conflicts(settings, self.name, tenant.id), *self.directory.problems(tenant)):
                affected.setdefault(problem, []).append(index)
        for problem, indexes in affected.items():
            everyone = len(indexes) == len(self.tenants)
            if everyone and problem.path and all(problem.path[0] not in t.model_fields_set for t in self.tenants):
                yield problem
            else:
                yield from (problem.under("tenants", index) for index in indexes)

    def _unread_settings(self, merged: list["Feed"]) -> Iterator[Problem]:
        """A setting at the top is fine as long as one tenant can use it."""
        unread = [without_effect(settings) for settings in merged]
        for name, why in () if self.tenants_from else unread[0].items():
            if getattr(self, name) != _DEFAULTS[name] and all(name in names for names in unread):
                yield Problem((name,), f"has no effect {why}")
        for index, (tenant, names) in enumerate(zip(self.tenants, unread, strict=True)):
            for name, why in names.items():
                if getattr(tenant, name) != _DEFAULTS[name]:
                    yield Problem(("tenants", index, name), f"has no effect {why}")

    def _unknown_receivers(self) -> Iterator[Problem]:
        receivers = {*(tenant.id for tenant in self.tenants), *DB_TYPES}
        for index, table in enumerate(self.tables):
            for column, types in table.target_types.items():
                for name in () if isinstance(types, str) else types.keys() - receivers:
                    hint = suggestion(name, receivers, otherwise="remove it")
                    path = ("tables", index, "target_types", column)
                    yield Problem(path, f"{quoted(name)} is neither a tenant's id nor a db_type; {hint}")

    def _export_problems(self) -> Iterator[Problem]:
        if not self.tables:
            yield Problem(("tables",), "must list at least one table, unless a `job` writes the file")
        yield from () if self.tenants_from else self._unknown_receivers()
        if len(self.tenants) > 1 or self.tenants_from:
            unguarded = {table.target for tenant in self.tenants for table in self.directory.unguarded_tables(tenant)}
            for index, table in enumerate(self.tables):
                if table.target in unguarded:
                    yield Problem(("tables", index), _unguarded(table))


def _unguarded(table: Table) -> str:
    return (
        f"every tenant would get all of {quoted(table.name)}; set the feed's `tenant_column`, "
        "use :tenant in the table's `where`, or mark it `shared: true`. "
        "Or give each tenant its own `source_schema` or `source_conn_id`"
    )


def _overlay(settings: Feed, changes: dict[str, Any]) -> Feed:
    """`settings` with `changes`, less the inherited values that these make meaningless."""
    dropped: dict[str, Any] = {}
    if changes.get("db_type", settings.db_type) != settings.db_type:
        dropped["sql_end_delimiter"] = None
    if changes.get("local_only") and not settings.local_only:
        dropped |= {"sftp_conn_id": None, "remote_dir": None, "destination": None, "email_file": False}
    if changes.get("destination"):
        dropped |= {"sftp_conn_id": None, "remote_dir": None}
    if changes.get("sftp_conn_id"):
        dropped["destination"] = None
    return settings.model_copy(update=dropped | changes)


def _dialect(settings: Settings) -> dict[str, str]:
    delimiter = settings.sql_end_delimiter or default_delimiter(settings.db_type)
    return {"db_type": settings.db_type, "sql_end_delimiter": delimiter}
