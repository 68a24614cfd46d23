"""A customer, and the query that may give the customers."""

from typing import Any

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer

from etl_feed.engine.feed.base import Model
from etl_feed.engine.feed.names import ConnectionId, TenantId
from etl_feed.engine.feed.settings import Settings
from etl_feed.engine.feed.sql import Query
from etl_feed.engine.feed.values import Text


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
        return {name: getattr(self, name) for name in self.model_fields_set & Settings.model_fields.keys()}

    @model_serializer(mode="wrap")
    def _only_what_was_set(self, handler: SerializerFunctionWrapHandler) -> dict[str, Any]:
        # Read back, a default that had been written out would override the feed's setting.
        return {name: value for name, value in handler(self).items() if name in self.model_fields_set}

    @classmethod
    def _unknown_key(cls, key: str) -> str:
        from etl_feed.engine.feed.models import Feed

        if key != "name" and key in Feed.model_fields:
            return "is the same for all tenants; move it to the top of the feed"
        return "unknown key; did you mean `id`?" if key == "name" else super()._unknown_key(key)


class TenantsFrom(Model):
    """A query with a row for each tenant."""

    conn_id: ConnectionId | None = Field(default=None, description="A Postgres connection. By default, the source.")
    query: Query = Field(description="One SELECT. Each column is a tenant's key, and NULL inherits the feed's setting.")
