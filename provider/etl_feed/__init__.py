"""Per-tenant feeds from Postgres to SFTP, run by Airflow."""

# Airflow imports providers before its own configuration is ready, so public names load on first use.
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from etl_feed.assets import delivery_asset
    from etl_feed.builders import feed_dag, feed_dags, feed_task_group
    from etl_feed.engine.feed import Feed, Table, Tenant, TenantsFrom, load_feed
    from etl_feed.engine.jobs import CommandJob, DetachedJob, EtlJob, JobContext, JobResult, JobStatus
    from etl_feed.engine.model.errors import EtlFeedError
    from etl_feed.form import override_params

__all__ = [
    "CommandJob",
    "DetachedJob",
    "EtlFeedError",
    "EtlJob",
    "Feed",
    "JobContext",
    "JobResult",
    "JobStatus",
    "Table",
    "Tenant",
    "TenantsFrom",
    "delivery_asset",
    "feed_dag",
    "feed_dags",
    "feed_task_group",
    "load_feed",
    "override_params",
]

_NAMES_BY_MODULE = {
    "assets": ["delivery_asset"],
    "builders": ["feed_dag", "feed_dags", "feed_task_group"],
    "engine.model.errors": ["EtlFeedError"],
    "engine.feed": ["Feed", "Table", "Tenant", "TenantsFrom", "load_feed"],
    "engine.jobs": ["CommandJob", "DetachedJob", "EtlJob", "JobContext", "JobResult", "JobStatus"],
    "form": ["override_params"],
}


def __getattr__(name: str) -> object:
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
