"""`check`. What several tenants or tables have in common is said once."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from textwrap import fill, indent

from etl_feed.cli.console import Console, counted, everyone, some_of
from etl_feed.cli.repeats import for_any_tenant, once_for_all_tables
from etl_feed.cli.selection import select
from etl_feed.cli.tenants import conclude, for_each
from etl_feed.cli.worker import Result, paused
from etl_feed.engine.commands import preview
from etl_feed.engine.feed import TenantFeed
from etl_feed.engine.model.errors import ProblemsFound, raise_all
from etl_feed.engine.run.work import Access, Progress

_WIDTH = 116


def check(args: Namespace, console: Console) -> bool:
    feed, tenants = select(args)
    task = partial(_check, named=bool(args.tenant))
    results = [_completed(result) for result in for_each(tenants, task, args, console, line=None)]
    for title in ("guarantees", "warnings", "problems"):
        _section(console, title, results, tenants)
    if resting := [result.tenant for result in results if result.details.get("paused")]:
        console.say(f"Paused, and not checked: {some_of(resting)}")
    if len(results) == 1:
        console.say(str(results[0]))
    return conclude(feed.name, results, console)


def _check(access: Access, _: Progress, *, named: bool) -> Result:
    if access.feed.paused and not named:
        return paused(access.feed.tenant)
    access.refuse_bad_row()
    findings = preview.check(access)
    problems: list[str] = []
    try:
        raise_all(findings.problems)  # which unpacks lists of problems, and drops repeats
    except ProblemsFound as error:
        problems = [str(problem) for problem in error.problems]
    ready = "Ready to run. It has no watermark, so this is a first run." if findings.is_first_run else "Ready to run."
    message = f"Found {counted(len(problems), 'problem')}." if problems else ready
    details = {"guarantees": findings.guarantees, "warnings": findings.warnings, "problems": problems}
    return Result(access.feed.tenant, not problems, message, details)


def _completed(result: Result) -> Result:
    """A check that was cut short has that as its problem."""
    nothing = {"guarantees": {}, "warnings": [], "problems": [] if result.ok else [result.message]}
    return replace(result, details=nothing | result.details)


def _section(console: Console, title: str, results: Sequence[Result], feeds: Sequence[TenantFeed]) -> None:
    alike: dict[str, dict[str, str]] = {}  # each tenant's own words, under what they have in common
    for result, feed in zip(results, feeds, strict=True):
        found = result.details[title]
        texts = _guarantees(found) if title == "guarantees" else once_for_all_tables(found, feed)
        for text in texts:
            alike.setdefault(text if title == "guarantees" else for_any_tenant(text, feed), {})[result.tenant] = text
    texts_by_tenants: dict[tuple[str, ...], list[str]] = {}
    for pattern, by_tenant in alike.items():
        first, *others = set(by_tenant.values())
        bullet = "" if title == "guarantees" else "- "
        texts_by_tenants.setdefault(tuple(by_tenant), []).append(bullet + (pattern if others else first))
    for group, shared in texts_by_tenants.items():
        whom = everyone(len(group)) if len(group) == len(results) > 1 else some_of(group)
        console.say(f"{title.capitalize()} for {whom}:")
        console.say(indent("\n".join(shared), "  ") + "\n")


def _guarantees(by_table: dict[str, str]) -> list[str]:
    tables: dict[str, list[str]] = {}
    for table, guarantee in by_table.items():
        tables.setdefault(guarantee, []).append(table)
    return [fill(f"{', '.join(names)}: {text}", _WIDTH, subsequent_indent="  ") for text, names in tables.items()]
