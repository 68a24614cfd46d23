"""From the arguments to a feed, its tenants and other values."""

from argparse import Namespace
from typing import Any

from pydantic import TypeAdapter, ValidationError

from etl_feed.cli.console import some_of
from etl_feed.engine.commands.listing import query_tenants
from etl_feed.engine.feed import Feed, Overrides, TenantFeed, load_feed, parse_overrides
from etl_feed.engine.feed.overrides import OF_DAG_RUNS
from etl_feed.engine.feed.problems import InvalidSettings
from etl_feed.engine.model.cancellation import Cancellation
from etl_feed.engine.model.errors import FeedError
from etl_feed.hooks import AirflowConnections


def select(args: Namespace, feed: Feed | None = None) -> tuple[Feed, list[TenantFeed]]:
    """The tenants that --tenant names, or else all, with the flags that override settings applied."""
    overrides = read_flags(args)
    feed = feed or query_tenants(load_feed(args.feed_file), AirflowConnections(), Cancellation())
    return feed, [feed.for_tenant(tenant, overrides) for tenant in feed.selected_tenants(overrides)]


def read_flags(args: Namespace) -> Overrides:
    tenants = [tenant.strip() for given in args.tenant or () for tenant in given.split(",")]
    if not all(tenants):  # an unset shell variable must not stand for everyone
        raise FeedError("--tenant is blank. Give a tenant's id, or leave the flag out.")
    flags = {name: value for name, value in vars(args).items() if name in Overrides.model_fields.keys() - OF_DAG_RUNS}
    try:
        return parse_overrides({**flags, "tenants": tenants})
    except InvalidSettings as error:
        lines = (f"--{str(problem.path[0]).replace('_', '-')}: {problem.message}" for problem in error.problems)
        raise FeedError("\n".join(lines)) from None


def select_named(args: Namespace) -> tuple[Feed, list[TenantFeed]]:
    """For commands that must not reach every tenant by an oversight."""
    feed, tenants = select(args)
    if args.tenant and args.every_tenant:
        raise FeedError("Give --tenant or --every-tenant, not both.")
    if len(tenants) > 1 and not (args.tenant or args.every_tenant):
        raise FeedError(f"Say whom this is for, with --tenant ID or --every-tenant. {choices(feed)}")
    return feed, tenants


def choices(feed: Feed) -> str:
    return f"The feed {feed.name} has {some_of(feed.selected_tenants(), 10)}."


def parsed(flag: str, kind: Any, text: str) -> Any:
    """A flag's value, read as a setting of this kind is in a feed file."""
    try:
        return TypeAdapter(kind).validate_python(text)
    except ValidationError as error:
        raise FeedError(f"{flag}: {error.errors()[0]['msg'].removeprefix('Value error, ')}") from None
