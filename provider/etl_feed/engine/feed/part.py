"""One tenant's part of a feed: all that a run knows of the feed file."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from pydantic import Field, PrivateAttr

from etl_feed.engine.feed.directory import Directory
from etl_feed.engine.feed.names import ConnectionId, FeedName, Folder, TenantId
from etl_feed.engine.feed.neighbours import Neighbours
from etl_feed.engine.feed.problems import Problem
from etl_feed.engine.feed.settings import Settings
from etl_feed.engine.feed.sql import ColumnName
from etl_feed.engine.feed.tables import Table
from etl_feed.engine.feed.values import Line, Text
from etl_feed.engine.model.errors import Remedy


@dataclass
class Aside:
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

    _aside: Aside = PrivateAttr(default_factory=Aside)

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
