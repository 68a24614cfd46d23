"""Saying a thing once for all the tenants and tables that share it."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from etl_feed.cli.console import some_of
from etl_feed.engine.feed import TenantFeed

_MOST_NAMED = 10


def for_any_tenant(text: str, feed: TenantFeed) -> str:
    """With placeholders for what names this tenant."""
    names = {feed.tenant: "<tenant>", f"'{feed.value}'": "<value>"}
    names |= {feed.source_schema: "<schema>"} if feed.source_schema else {}
    if not any(name in text for name in names):
        return text
    return _words(tuple(names)).sub(lambda found: names[found[0]], text)


def without_id(text: str, tenant: str) -> str:
    return _words((tenant,)).sub("<tenant>", text) if tenant in text else text


def for_any_table(text: str, feed: TenantFeed) -> tuple[str, str | None]:
    """With a placeholder for the first table that it names, and that table."""
    names = tuple(name for table in feed.tables for name in (table.name, table.target))
    if not (found := names and _words(names).search(text)):
        return text, None
    return _words((found[0],)).sub("<table>", text), found[0]


def once_for_all_tables(texts: Iterable[str], feed: TenantFeed) -> list[str]:
    alike: dict[str, tuple[str, list[str]]] = {}
    for text in dict.fromkeys(texts):
        pattern, table = for_any_table(text, feed)
        if pattern in alike and table:
            alike[pattern][1].append(table)
        else:
            alike[pattern] = (text, [])
    return [f"{_as_sentence(text)} {likewise(others)}" if others else text for text, others in alike.values()]


def _as_sentence(text: str) -> str:
    return text if text.endswith((".", "?")) else f"{text}."


def likewise(names: Sequence[str]) -> str:
    return f"The same goes for {some_of(names, _MOST_NAMED)}."


@lru_cache(maxsize=256)
def _words(names: tuple[str, ...]) -> re.Pattern[str]:
    longest_first = sorted(names, key=len, reverse=True)
    return re.compile(rf"(?<!\w)(?:{'|'.join(map(re.escape, longest_first))})(?!\w)")
