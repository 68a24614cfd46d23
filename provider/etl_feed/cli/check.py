"""`check`. What several tenants have in common is said once."""

from argparse import Namespace
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from textwrap import indent
from typing import Any

from etl_feed.cli.console import Console, columns, counted, everyone, some_of
from etl_feed.cli.selection import select
from etl_feed.cli.tenants import conclude, for_each
from etl_feed.cli.worker import Result
from etl_feed.engine.commands import preview
from etl_feed.engine.model.errors import ProblemsFound, raise_all
from etl_feed.engine.run.work import Access, Progress


def check(args: Namespace, console: Console) -> bool:
    feed, tenants = select(args)
    results = [_completed(result) for result in for_each(tenants, _check, args, console, line=None)]
    _section(console, "Guarantees", results, lambda found: filter(None, [columns(list(found["guarantees"].items()))]))
    _section(console, "Warnings", results, lambda found: (f"- {text}" for text in found["warnings"]))
    _section(console, "Problems", results, lambda found: (f"- {text}" for text in found["problems"]))
    if len(results) == 1:
        console.say(str(results[0]))
    return conclude(feed.name, results, console)


def _check(access: Access, _: Progress) -> Result:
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
    return replace(result, details=result.details or {"guarantees": {}, "warnings": [], "problems": [result.message]})


def _section(
    console: Console, title: str, results: Sequence[Result], texts: Callable[[dict[str, Any]], Iterable[str]]
) -> None:
    tenants_by_text: dict[str, list[str]] = {}
    for result in results:
        for text in dict.fromkeys(texts(result.details)):
            tenants_by_text.setdefault(text, []).append(result.tenant)
    texts_by_tenants: dict[tuple[str, ...], list[str]] = {}
    for text, tenants in tenants_by_text.items():
        texts_by_tenants.setdefault(tuple(tenants), []).append(text)
    for group, shared in texts_by_tenants.items():
        whom = everyone(len(group)) if len(group) == len(results) > 1 else some_of(group)
        console.say(f"{title} for {whom}:")
        console.say(indent("\n".join(shared), "  ") + "\n")
