"""Feed files and their models."""

from etl_feed.engine.feed.loader import load_feed
from etl_feed.engine.feed.models import Feed
from etl_feed.engine.feed.overrides import Overrides, parse_overrides
from etl_feed.engine.feed.part import TenantFeed
from etl_feed.engine.feed.settings import Job
from etl_feed.engine.feed.tables import Reference, Table
from etl_feed.engine.feed.tenant import Tenant, TenantsFrom

__all__ = [
    "Feed",
    "Job",
    "Overrides",
    "Reference",
    "Table",
    "Tenant",
    "TenantFeed",
    "TenantsFrom",
    "load_feed",
    "parse_overrides",
]
