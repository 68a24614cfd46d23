"""A feed, and how it works out each tenant's part."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import timedelta
from typing import Annotated, Any

from pydantic import Field, PrivateAttr

from etl_feed.engine.feed.buckets import destination_for
from etl_feed.engine.feed.coherence import feed_problems, unguarded_text
from etl_feed.engine.feed.directory import Directory
from etl_feed.engine.feed.names import ConnectionId, FeedName
from etl_feed.engine.feed.overrides import NOT_SETTINGS, Overrides
from etl_feed.engine.feed.part import Aside, TenantFeed
from etl_feed.engine.feed.problems import InvalidSettings, Problem, describe, quoted, suggestion
from etl_feed.engine.feed.queried import Row, read_rows
from etl_feed.engine.feed.rules import conflicts
from etl_feed.engine.feed.settings import Settings
from etl_feed.engine.feed.sql import ColumnName
from etl_feed.engine.feed.tables import Table
from etl_feed.engine.feed.tenant import Tenant, TenantsFrom
from etl_feed.engine.feed.times import Pause, Schedule, instant
from etl_feed.engine.feed.values import Layout, Line, Positive, Retries, Several, matching
from etl_feed.engine.formats.delimiters import default_delimiter
from etl_feed.engine.model.errors import FeedError

DEFAULT_SMTP_CONN_ID = "smtp_default"

_DIALECT = ("db_type", "sql_end_delimiter")

Tag = Annotated[Line, matching(".{1,100}", "a tag that Airflow takes: use up to 100 characters")]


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

    _aside: Aside = PrivateAttr(default_factory=Aside)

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
        feed._aside = Aside(listed=len(listed), refused=refused)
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
            why = "has no effect, since this tenant gets no built-in SQL script; leave the tenant out of this run"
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
        part._aside = Aside(directory)
        return part

    def _row_problems(self, tenant: Tenant, settings: "Feed") -> list[Problem]:
        """What the feed file's rules would say of this tenant, if it stood there."""
        if problems := self._aside.refused.get(tenant.id):
            return problems
        unguarded = [Problem((), unguarded_text(table)) for table in self.directory.unguarded_tables(tenant)[:1]]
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
        return feed_problems(self, [self._settings_for(tenant) for tenant in self.tenants])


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
