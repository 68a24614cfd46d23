"""Guesses about the feed's own SQL, from its words."""

import re
from collections.abc import Iterable

from etl_feed.engine.database import Database

_CLOCK_OR_CHANCE = re.compile(
    r"\b(current_(date|time|timestamp)|local(time|timestamp))\b"
    r"|\b(now|(clock|statement|transaction)_timestamp|timeofday|random|gen_random_uuid)\s*\(",
    re.IGNORECASE,
)


def differs_each_run(sql: str) -> bool:
    return bool(_CLOCK_OR_CHANCE.search(sql))


def may_change_unwritten(source: Database, pieces: Iterable[str]) -> bool:
    """Whether any of this SQL reads the clock, another table, or a function that is not Postgres's own."""
    sql = "\n".join(pieces).lower()
    if differs_each_run(sql) or re.search(r"\b(select|table|age)\b", sql):
        return True
    called = re.findall(r'(\w+)"?\s*\(', sql)
    others = "SELECT true FROM pg_proc WHERE lower(proname) = ANY(%s) AND pronamespace <> 'pg_catalog'::regnamespace"
    return bool(called and source.value(others, [called]))
