"""A feed's tenants by id, and what sets each one's rows apart. No question here costs more with more tenants."""

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

from etl_feed.engine.feed import plans
from etl_feed.engine.feed.buckets import destination_for
from etl_feed.engine.feed.neighbours import Divider, Entry, Neighbourhood
from etl_feed.engine.feed.problems import Problem, quoted, suggestion
from etl_feed.engine.feed.tables import Table
from etl_feed.engine.feed.tenant import Tenant

if TYPE_CHECKING:
    from etl_feed.engine.feed.models import Feed


class Directory:
    def __init__(self, feed: "Feed") -> None:
        self.feed = feed
        self.by_id = {tenant.id: tenant for tenant in feed.tenants}
        self._without_test = {
            table.target for table in feed.tables if not (feed.tenant_column or table.shared or table.names_tenant)
        }
        self._unqualified = {table.target for table in feed.tables if len(table.name_parts) == 1}

    def setting(self, tenant: Tenant, name: str) -> Any:
        return getattr(tenant if name in tenant.model_fields_set else self.feed, name)

    def tables(self, tenant: Tenant) -> list[Table]:
        only, skip = self.setting(tenant, "only_tables"), self.setting(tenant, "skip_tables")
        return plans.tables_for(self.feed.tables, only, skip)

    def schema(self, tenant: Tenant) -> str | None:
        return plans.schema_for(self.setting(tenant, "source_schema"), tenant.id, tenant.value or tenant.id)

    def has_own_schema(self, tenant: Tenant) -> bool:
        """One that all tenants inherit is a mere search path."""
        pattern = self.setting(tenant, "source_schema")
        return plans.varies(pattern) or pattern not in (None, self.feed.source_schema)

    def unguarded_tables(self, tenant: Tenant) -> list[Table]:
        """Those of which it would get every tenant's rows. With a tenant column, only the source can tell."""
        if self.setting(tenant, "job") or self.setting(tenant, "source_conn_id") != self.feed.source_conn_id:
            return []
        guarded = self._unqualified if self.has_own_schema(tenant) else set()
        return [table for table in self.tables(tenant) if table.target in self._without_test - guarded]

    def problems(self, tenant: Tenant) -> Iterator[Problem]:
        """Of the settings that name other tenants, tables or schemas."""
        name, path = tenant.same_customer_as, ("same_customer_as",)
        if name and name not in self.by_id:
            yield Problem(path, f"{quoted(name)} is no tenant's id; {suggestion(name, self.by_id, 'remove it')}")
        elif name and self.by_id[name].same_customer_as:
            yield Problem(path, "must name the customer's one tenant that has no `same_customer_as` itself")
        yield from plans.schema_problems(self.setting(tenant, "source_schema"), tenant.id, tenant.value or tenant.id)
        if not self.setting(tenant, "job"):
            only, skip = self.setting(tenant, "only_tables"), self.setting(tenant, "skip_tables")
            yield from plans.plan_problems(self.feed.tables, only, skip)

    @cached_property
    def neighbourhood(self) -> Neighbourhood:
        return Neighbourhood(map(self._entry, self.feed.tenants))

    def _entry(self, tenant: Tenant) -> Entry:
        def setting(name: str) -> Any:
            return self.setting(tenant, name)

        is_sent = not setting("local_only")
        # A tenant's own server or bucket replaces whichever of the two the feed has.
        by_sftp, to_bucket = is_sent and not tenant.destination, is_sent and not tenant.sftp_conn_id
        return Entry(
            tenant=tenant.id,
            customer=tenant.same_customer_as or tenant.id,
            value=tenant.value or tenant.id,
            source_conn_id=setting("source_conn_id") or "",
            source_schema=self.schema(tenant),
            dividers=self._dividers(tenant),
            sftp_conn_id=setting("sftp_conn_id") if by_sftp else None,
            remote_dir=setting("remote_dir"),
            destination=destination_for(setting("destination"), self.feed.name, tenant.id) if to_bucket else None,
            destination_conn_id=setting("destination_conn_id"),
            mailboxes=setting("email") if is_sent and setting("email_file") else [],
            shared_destination=setting("shared_destination"),
        )

    def _dividers(self, tenant: Tenant) -> frozenset[Divider]:
        has_schema, own_schema = bool(self.schema(tenant)), self.has_own_schema(tenant)

        def divider(table: Table) -> Divider:
            if table.target in self._without_test:
                return "schema" if own_schema and table.target in self._unqualified else "source"
            return "value in schema" if has_schema and table.target in self._unqualified else "value"

        own = [] if self.setting(tenant, "job") else [table for table in self.tables(tenant) if not table.shared]
        return frozenset(map(divider, own) if own else ["value in schema"])
