"""The Airflow assets on which deliveries are announced."""

from typing import Any

from airflow.sdk import Asset, AssetAlias


def delivery_asset(feed: str, tenant: str | None = None) -> Asset | AssetAlias:
    """A DAG's `schedule` for running after each delivery to `tenant`, or to any tenant of the feed.

    An event's `extra` is the delivery's manifest, with `destination` added if it went to a bucket.

    :param feed: the feed's name.
    """
    return feed_alias(feed) if tenant is None else tenant_asset(feed, tenant)


def event_extra(manifest: dict[str, Any], bucket: str | None) -> dict[str, Any]:
    return {**manifest, "destination": bucket} if bucket else manifest


def feed_alias(feed: str) -> AssetAlias:
    """The tasks' outlet. An asset there would get an event on every success, also when nothing was delivered."""
    return AssetAlias(f"etl-feed://{feed}")


def tenant_asset(feed: str, tenant: str) -> Asset:
    uri = f"etl-feed://{feed}/{tenant}"
    return Asset(name=uri, uri=uri)
