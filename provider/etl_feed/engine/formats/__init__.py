"""The file formats: an SQL script for each dialect, CSV, JSON lines and Parquet."""

from importlib import import_module

from etl_feed.engine.formats.base import Format, Options


def format_for(options: Options) -> Format:
    """The tenant's format. Each lives in the module of its name, and only that one is imported."""
    module = import_module(
        f"{__name__}.sql.{options.db_type}" if options.format == "sql" else f"{__name__}.{options.format}"
    )
    chosen: Format = module.FORMAT(options)
    return chosen
