"""Datasets for OpenLineage. Only its provider calls this, so it is imported no earlier.

Files are named by their folder: a dataset for every timestamped file would leave no graph to read.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from etl_feed.engine.feed import TenantFeed

if TYPE_CHECKING:
    from airflow.providers.openlineage.extractors import OperatorLineage

Datasets = list[tuple[str, str]]  # the namespace and the name of each


def between(
    feed: TenantFeed, inputs: Callable[[TenantFeed], Datasets], outputs: Callable[[TenantFeed], Datasets]
) -> "OperatorLineage[Any, Any]":
    from airflow.providers.openlineage.extractors import OperatorLineage
    from openlineage.client.event_v2 import Dataset

    return OperatorLineage(
        inputs=[Dataset(*each) for each in inputs(feed)], outputs=[Dataset(*each) for each in outputs(feed)]
    )


def source_tables(feed: TenantFeed) -> Datasets:
    """Named as the Postgres provider names them. What an external job reads is not known."""
    from etl_feed.hooks.lookup import look_up

    source = look_up(feed.source_conn_id)
    names = dict.fromkeys(".".join(("public", *feed.source_name(table))[-2:]) for table in feed.tables)
    namespace = f"postgres://{source.host}:{source.port or 5432}"
    return [] if feed.job else [(namespace, f"{source.schema or source.login}.{name}") for name in names]


def export_folder(feed: TenantFeed) -> Datasets:
    return [("file", f"{feed.export_location}/{feed.tenant}/etl")]


def destination(feed: TenantFeed) -> Datasets:
    from etl_feed.engine.model.cancellation import Cancellation
    from etl_feed.engine.run.work import Access
    from etl_feed.hooks import AirflowConnections

    destinations = Access(feed, AirflowConnections(), Cancellation()).destinations()
    return [dataset for each in destinations if (dataset := each.dataset())] or export_folder(feed)
