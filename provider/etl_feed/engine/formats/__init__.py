"""The file formats: an SQL script for each dialect, CSV, JSON lines and Parquet."""

from functools import lru_cache
from importlib import import_module
from types import SimpleNamespace
from typing import Any

from etl_feed.engine.formats.base import Format, Options

_SETTINGS = [name for name, member in vars(Options).items() if isinstance(member, property)]


def format_for(options: Options) -> Format:
    """The tenant's format. Tenants with the same settings share one, and so all that it has worked out."""
    return _format(**{name: getattr(options, name) for name in _SETTINGS})


@lru_cache(maxsize=64)
def _format(**settings: Any) -> Format:
    """Each lives in the module of its name, and only that one is imported."""
    options = SimpleNamespace(**settings)
    module = import_module(
        f"{__name__}.sql.{options.db_type}" if options.format == "sql" else f"{__name__}.{options.format}"
    )
    chosen: Format = module.FORMAT(options)
    return chosen
