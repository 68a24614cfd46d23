"""The file formats: an SQL script for each dialect, and CSV."""

from importlib import import_module
from typing import TYPE_CHECKING

from etl_feed.engine.formats.base import Format

if TYPE_CHECKING:
    from etl_feed.engine.feed.models import TenantFeed


def format_for(feed: "TenantFeed") -> Format:
    """The tenant's format. Each lives in the module of its name, and only that one is imported."""
    module = import_module(f"{__name__}.csv" if feed.format == "csv" else f"{__name__}.sql.{feed.db_type}")
    chosen: Format = module.FORMAT(feed)
    return chosen
