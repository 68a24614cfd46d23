"""All tables of a feed: their links, and the order that puts parents first."""

from collections.abc import Mapping
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

from etl_feed.engine.database import Database
from etl_feed.engine.export.plan import Link, TablePlan, TablePlanner
from etl_feed.engine.feed import Reference, TenantFeed
from etl_feed.engine.formats.base import Format
from etl_feed.engine.model.errors import PermanentError, raise_all
from etl_feed.engine.model.records import Shape
from etl_feed.engine.source.catalog import match_name
from etl_feed.engine.source.snapshot import lock_waits_explained


@dataclass(frozen=True)
class Layout:
    tables: list[TablePlan]
    cycles: list[list[str]]


def plan_tables(
    source: Database, feed: TenantFeed, file_format: Format, shapes: Mapping[str, Shape], *, in_snapshot: bool = False
) -> Layout:
    plans, problems = [], []
    with lock_waits_explained(source) if not in_snapshot else source.transaction():
        for table in feed.tables:
            try:
                plans.append(TablePlanner(source, feed, file_format, table).plan(shapes.get(table.target)))
            except PermanentError as problem:
                if in_snapshot:  # a failed query has ended the transaction
                    raise
                problems.append(problem)
    by_name = {plan.table.name: plan for plan in reversed(plans)}
    for plan in plans:
        plan.links = _catalog_links(plan, plans)
        for reference in plan.table.references:
            try:
                if reference.table in by_name:
                    plan.links.append(_declared_link(plan, reference, by_name[reference.table]))
            except PermanentError as problem:
                problems.append(problem)
    raise_all(problems)
    return _parents_first(plans)


def _catalog_links(plan: TablePlan, plans: list[TablePlan]) -> list[Link]:
    links = []
    for key in plan.relation.foreign_keys:
        parent = next((other for other in [plan, *plans] if other.relation.oid == key.parent_oid), None)
        if parent and set(key.columns) <= set(plan.values):
            links.append(Link(key.columns, parent, key.parent_columns))
    return links


def _declared_link(plan: TablePlan, reference: Reference, parent: TablePlan) -> Link:
    parent_key = reference.key or parent.table.key or parent.relation.primary_key
    if len(parent_key) != len(reference.columns):
        raise PermanentError(
            f"Table {plan.table.name} references {parent.table.name} by {len(reference.columns)} column(s), "
            f"but that table's key has {len(parent_key)}. Name the parent's columns under `key` in the reference."
        )
    return Link([_column(plan, name) for name in reference.columns], parent, [_column(parent, n) for n in parent_key])


def _column(plan: TablePlan, written: str) -> str:
    if name := match_name(written, plan.relation.columns.keys() & plan.values.keys()):
        return name
    raise PermanentError(f"`references` names {written}, but table {plan.table.name} sends no such source column.")


def _parents_first(plans: list[TablePlan]) -> Layout:
    parents = {plan: [link.parent for link in plan.links if link.parent is not plan] for plan in plans}
    cycles: list[list[str]] = []
    while True:
        try:
            return Layout(list(TopologicalSorter(parents).static_order()), cycles)
        except CycleError as error:
            cycle: list[TablePlan] = error.args[1][:0:-1]  # each is a child of the next
            cycles.append([plan.table.name for plan in cycle])
            # Of these, the table that the feed lists first goes first.
            first = min(cycle, key=plans.index)
            parents[first].remove(cycle[(cycle.index(first) + 1) % len(cycle)])
