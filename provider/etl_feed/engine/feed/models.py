"""A feed, its tenants, and each tenant's part of it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Annotated, Any

from pydantic import Field, PrivateAttr, SerializerFunctionWrapHandler, model_serializer

from etl_feed.engine.feed.names import ConnectionId, FeedName, Folder, TenantId
from etl_feed.engine.feed.neighbours import Entry, Neighbours, neighbours_of
from etl_feed.engine.feed.overrides import NOT_SETTINGS, Overrides
from etl_feed.engine.feed.problems import InvalidSettings, Problem, describe, quoted, suggestion
from etl_feed.engine.feed.rules import conflicts, without_effect
from etl_feed.engine.feed.settings import Settings
from etl_feed.engine.feed.sql import ColumnName
from etl_feed.engine.feed.tables import Table, problems_between
from etl_feed.engine.feed.times import Pause, Schedule, instant
from etl_feed.engine.feed.values import DB_TYPES, Layout, Line, Positive, Retries, Several, Text, matching
from etl_feed.engine.formats.delimiters import default_delimiter
from etl_feed.engine.model.errors import FeedError, Remedy

DEFAULT_SMTP_CONN_ID = "smtp_default"

_DEFAULTS = {name: field.default for name, field in Settings.model_fields.items()}
_DIALECT = ("db_type", "sql_end_delimiter")

Tag = Annotated[Line, matching(".{1,100}", "a tag that Airflow takes: use up to 100 characters")]


class Tenant(Settings):
    """A customer. Each setting that it gives replaces the feed's."""

    id: TenantId = Field(description="Names the tenant's task group and its folder.")
    value: Text | None = Field(
        default=None, description="What `tenant_column` holds for this tenant, as written. By default, its `id`."
    )
    same_customer_as: TenantId | None = Field(
        default=None, description="The `id` of a tenant that may have the same rows, folder or mailbox as this one."
    )

    @property
    def own_settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.model_fields_set if name in _DEFAULTS}

    @model_serializer(mode="wrap")
    def _only_what_was_set(self, handler: SerializerFunctionWrapHandler) -> dict[str, Any]:
        # Read back, a default that had been written out would override the feed's setting.
        return {name: value for name, value in handler(self).items() if name in self.model_fields_set}

    @classmethod
    def _unknown_key(cls, key: str) -> str:
        if key != "name" and key in Feed.model_fields:
            return "is the same for all tenants; move it to the top of the feed"
        return "unknown key; did you mean `id`?" if key == "name" else super()._unknown_key(key)


@dataclass(frozen=True)
class _Origin:
    """The feed that a part was taken from. It is neither compared nor serialised."""

    feed: "Feed | None" = field(default=None, compare=False, repr=False)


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
    options: dict[str, str | bool] = Field(default={})  # see `Overrides.options`

    @property
    def is_one_off(self) -> bool:
        """Whether this run's options keep it from standing in for the feed's usual run."""
        return self.dates_overridden or self.incremental_overridden or self.dialect_overridden

    _origin: _Origin = PrivateAttr(default_factory=_Origin)

    def neighbours(self) -> Neighbours:
        assert self._origin.feed, "only Feed.for_tenant makes a part that can deliver"
        entries = self._origin.feed.entries()
        return neighbours_of(next(entry for entry in entries if entry.tenant == self.tenant), entries)

    @property
    def source_names(self) -> dict[str, list[str]]:
        """Of its tables, by target."""
        return {table.target: list(table.name_parts) for table in self.tables}

    @property
    def usually_incremental(self) -> bool:
        return self.incremental != self.incremental_overridden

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
        default="steps", description="One task for each step, or one for each tenant, which needs no shared disk."
    )
    ledger_conn_id: ConnectionId = Field(description="A writable Postgres for the ledger. It may be the source.")
    tenant_column: ColumnName | None = Field(default=None, description="The column that says whose a row is.")
    tables: Several[Table] = Field(default=[], description="What to send. Required unless every tenant has a `job`.")
    tenants: Several[Tenant] = Field(description="Who gets a file.")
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

    def selected_tenants(self, overrides: Overrides | None = None) -> list[str]:
        """The ids that a run covers, in the feed's order. An unknown id is a FeedError."""
        ids = [tenant.id for tenant in self.tenants]
        wanted = set(overrides.tenants if overrides else ())
        if unknown := wanted.difference(ids):
            raise self._no_such_tenant(min(unknown))
        return [tenant for tenant in ids if tenant in wanted] if wanted else ids

    def for_tenant(self, tenant: str, overrides: Overrides | None = None) -> TenantFeed:
        """Put together the feed's settings, the tenant's, and those of one run. Raises FeedError."""
        entry = next((entry for entry in self.tenants if entry.id == tenant), None)
        if entry is None:
            raise self._no_such_tenant(tenant)
        overrides = overrides or Overrides()
        changes = overrides.model_dump(exclude_none=True, exclude=NOT_SETTINGS)
        usual = self._settings_for(entry)
        settings = _overlay(usual, changes)
        problems = list(conflicts(settings, self.name, tenant))
        dialect_overridden = _dialect(settings) != _dialect(usual)
        if dialect_overridden and (settings.job or settings.format == "csv"):
            why = "has no effect, since this tenant gets no built-in SQL script; leave it out with `tenants`"
            problems += [Problem((name,), why) for name in _DIALECT if name in changes]
        if problems:
            raise InvalidSettings(describe(problems, f"This run of {self.name} for {tenant}"), problems)

        values = {name: value for name, value in vars(settings).items() if name in TenantFeed.model_fields}
        for name in ("start_date", "end_date"):
            values[name] = values[name] and instant(values[name], settings.timezone)
        if settings.email or settings.alert_email:
            values["smtp_conn_id"] = settings.smtp_conn_id or DEFAULT_SMTP_CONN_ID
        values.update(
            _dialect(settings),
            feed=self.name,
            tenant=tenant,
            value=entry.value or tenant,
            dates_overridden="start_date" in changes or "end_date" in changes,
            incremental_overridden=settings.incremental != usual.incremental,
            dialect_overridden=dialect_overridden,
            format_overridden=settings.db_type != usual.db_type,
            accept=overrides.accept,
            repair=overrides.repair_in(settings.timezone),
            options=overrides.options,
        )
        part = TenantFeed.model_validate(values)
        part._origin = _Origin(self)
        return part

    def entries(self) -> list[Entry]:
        """Of every tenant. It is asked for in each tenant's run, so it avoids `_settings_for`, which is slow."""

        def entry(tenant: Tenant) -> Entry:
            own = tenant.model_fields_set

            def setting(name: str) -> Any:
                return getattr(tenant if name in own else self, name)

            is_sent = not setting("local_only")
            return Entry(
                tenant=tenant.id,
                customer=tenant.same_customer_as or tenant.id,
                value=tenant.value or tenant.id,
                source_conn_id=setting("source_conn_id"),
                sftp_conn_id=setting("sftp_conn_id") if is_sent else None,
                remote_dir=setting("remote_dir"),
                mailboxes=setting("email") if is_sent and setting("email_file") else [],
                shared_destination=setting("shared_destination"),
            )

        return [entry(tenant) for tenant in self.tenants]

    def _no_such_tenant(self, tenant: str) -> FeedError:
        ids = [entry.id for entry in self.tenants]
        hint = suggestion(str(tenant), ids, otherwise=f"it has {', '.join(ids[:10])}{', ...' * (len(ids) > 10)}")
        return FeedError(f"The feed {self.name} has no tenant {quoted(tenant)}; {hint}")

    def _settings_for(self, tenant: Tenant) -> "Feed":
        return _overlay(self, tenant.own_settings)

    def _problems(self) -> Iterator[Problem]:
        if not self.tenants:
            yield Problem(("tenants",), "must list at least one tenant")
            return
        merged = [self._settings_for(tenant) for tenant in self.tenants]
        yield from self._repeated_tenants()
        yield from self._unknown_customers()
        yield from self._conflicts(merged)
        yield from self._unread_settings(merged)
        yield from problems_between(self.tables)
        if any(settings.job is None for settings in merged):
            yield from self._export_problems()

    def _repeated_tenants(self) -> Iterator[Problem]:
        seen: set[str] = set()
        for index, tenant in enumerate(self.tenants):
            if tenant.id.lower() in seen:
                yield Problem(("tenants", index, "id"), f"{quoted(tenant.id)} is used twice, letter case aside")
            seen.add(tenant.id.lower())

    def _unknown_customers(self) -> Iterator[Problem]:
        by_id = {tenant.id: tenant for tenant in self.tenants}
        for index, tenant in enumerate(self.tenants):
            name, path = tenant.same_customer_as, ("tenants", index, "same_customer_as")
            if name and name not in by_id:
                yield Problem(
                    path, f"{quoted(name)} is no tenant's id; {suggestion(name, by_id, otherwise='remove it')}"
                )
            elif name and by_id[name].same_customer_as:
                yield Problem(path, "must name the customer's one tenant that has no `same_customer_as` itself")

    def _conflicts(self, merged: list["Feed"]) -> Iterator[Problem]:
        """A problem that all tenants inherit is told once, at the top; any other, at each tenant that has it."""
        affected: dict[Problem, list[int]] = {}
        for index, (tenant, settings) in enumerate(zip(self.tenants, merged, strict=True)):
            for problem in conflicts(settings, self.name, tenant.id):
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
        for name, why in unread[0].items():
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
        yield from self._unknown_receivers()
        # With a tenant column, only the source can tell which tables have it, so preflight applies the rule.
        if len(self.tenants) > 1 and self.tenant_column is None:
            for index, table in enumerate(self.tables):
                if not (table.shared or table.names_tenant):
                    yield Problem(
                        ("tables", index),
                        f"every tenant would get all of {quoted(table.name)}; set the feed's `tenant_column`, "
                        "use :tenant in the table's `where`, or mark it `shared: true`",
                    )


def _overlay(settings: Feed, changes: dict[str, Any]) -> Feed:
    """`settings` with `changes`, less the inherited values that these make meaningless."""
    dropped: dict[str, Any] = {}
    if changes.get("db_type", settings.db_type) != settings.db_type:
        dropped["sql_end_delimiter"] = None
    if changes.get("local_only") and not settings.local_only:
        dropped |= {"sftp_conn_id": None, "remote_dir": None, "email_file": False}
    return settings.model_copy(update=dropped | changes)


def _dialect(settings: Settings) -> dict[str, str]:
    delimiter = settings.sql_end_delimiter or default_delimiter(settings.db_type)
    return {"db_type": settings.db_type, "sql_end_delimiter": delimiter}
