"""The file formats: an SQL script for each dialect, and CSV."""

from importlib import import_module

from etl_feed.engine.formats.base import Format, Options


def format_for(options: Options) -> Format:
    """The tenant's format. Each lives in the module of its name, and only that one is imported."""
    module = import_module(f"{__name__}.csv" if options.format == "csv" else f"{__name__}.sql.{options.db_type}")
    chosen: Format = module.FORMAT(options)
    return chosen
