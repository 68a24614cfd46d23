"""Doing one thing for each tenant, so that one's failure stops no other."""

import logging
from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import replace

from etl_feed.cli.console import Console, everyone, some_of
from etl_feed.cli.progress import Advance, Display
from etl_feed.cli.repeats import for_any_table, for_any_tenant, once_for_all_tables
from etl_feed.cli.worker import Event, LogLine, Result, Task, Worker, not_started, stopping_on_signals
from etl_feed.engine.feed import TenantFeed


def for_each(
    tenants: Sequence[TenantFeed],
    task: Task,
    args: Namespace,
    console: Console,
    line: Callable[[Result], str] | None = str,
) -> list[Result]:
    """Print each result's `line` as it comes, and return the results in the feed's order."""
    display = Display(console, len(tenants))
    results: dict[str, Result] = {}
    said = _Said(tenants, console)

    def emit(tenant: str, event: Event) -> None:
        match event:
            case Advance():
                display.advance(tenant, event)
            case Result():
                results[tenant] = event
                display.finish(tenant)
                if line and event != not_started(tenant):
                    said.result(event, line)
            case LogLine():
                said.log_line(tenant, event, verbose=getattr(args, "verbose", False))

    jobs = getattr(args, "jobs", None) or 1
    if min(jobs, len(tenants)) > 1:
        from etl_feed.cli.pool import Pool

        Pool(tenants, task, emit).run(jobs, display.tick)
    else:
        worker = Worker(task, emit)
        with stopping_on_signals(worker.stop), display.ticking():
            for tenant in tenants:
                worker.work_on(tenant)
    if console.is_terminal:
        console.show_passing("")
    said.conclude()
    in_order = [results[tenant.tenant] for tenant in tenants]
    if skipped := [result.tenant for result in in_order if result == not_started(result.tenant)]:
        console.say(f"Stopped before the turn of {some_of(skipped)}.")
    return in_order


class _Said:
    """A failure or a warning is shown for the first tenant and table that have it. The others are named at the end."""

    def __init__(self, tenants: Sequence[TenantFeed], console: Console) -> None:
        self._feeds, self._console = {feed.tenant: feed for feed in tenants}, console
        self._failed: dict[str, list[str]] = {}
        self._warned: dict[str, dict[str | None, None]] = {}

    def result(self, result: Result, line: Callable[[Result], str]) -> None:
        feed = self._feeds[result.tenant]
        if not result.ok:
            alike = self._failed.setdefault(for_any_tenant(str(result), feed), [])
            alike.append(result.tenant)
            if len(alike) > 1:
                return
            result = replace(result, message="\n".join(once_for_all_tables(result.message.split("\n"), feed)))
        self._console.say(line(result))

    def log_line(self, tenant: str, line: LogLine, *, verbose: bool) -> None:
        """Errors are in the result."""
        if verbose or line.level > logging.ERROR:
            self._console.remark(line.text)
        elif line.level == logging.WARNING:
            feed = self._feeds[tenant]
            pattern, table = for_any_table(for_any_tenant(line.text.removeprefix(f"{tenant}: "), feed), feed)
            if pattern not in self._warned:
                self._console.remark(f"Warning: {line.text}")
            self._warned.setdefault(pattern, {})[table] = None

    def conclude(self) -> None:
        for first, *others in self._warned.values():
            if others:
                self._console.remark(f"The warning about {first} also holds for {some_of(list(map(str, others)))}.")
        for tenant, *followers in self._failed.values():
            if followers:
                self._console.say(f"FAILED as {tenant} did: {some_of(followers)}")


def conclude(feed: str, results: Sequence[Result], console: Console) -> bool:
    failed = [result.tenant for result in results if not result.ok]
    if len(results) > 1:
        bad_news = f"{len(failed):,} of {len(results):,} tenants failed: {some_of(failed)}"
        good_news = f"{everyone(len(results)).capitalize()} are OK."
        if resting := sum(bool(result.details.get("paused")) for result in results):
            good_news = f"Of {len(results):,} tenants: {len(results) - resting:,} OK, {resting:,} paused."
        console.say(bad_news if failed else good_news)
    return console.result(ok=not failed, feed=feed, tenants=[result.as_json() for result in results])
