"""The foreign keys between a feed's tables, and the order that puts parents first."""

from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter

from etl_feed.engine.feed import Reference
from etl_feed.engine.model.errors import PermanentError
from etl_feed.engine.model.sqltext import identifier
from etl_feed.engine.source import keys
from etl_feed.engine.source.catalog import match_name
from etl_feed.engine.source.plan import Link, TablePlan


def catalog_links(plan: TablePlan, plans: Sequence[TablePlan]) -> list[Link]:
    """A receiver that holds one tenant can have the foreign key without its tenant column."""
    links = []
    for key in plan.relation.foreign_keys:
        parent = next((other for other in [plan, *plans] if other.relation.oid == key.parent_oid), None)
        if parent and set(key.columns) <= {*plan.values, plan.tenant_column} and set(key.columns) & set(plan.values):
            links.append(Link(key.columns, parent, key.parent_columns, key.is_temporal))
    return links


def declared_link(plan: TablePlan, reference: Reference, parent: TablePlan) -> Link:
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


def heirs(plan: TablePlan, plans: Sequence[TablePlan]) -> list[TablePlan]:
    others = plan.relation.family.keys() - {plan.relation.oid}
    return [each for each in plans if each.relation.oid in others]


def parents_first(plans: list[TablePlan]) -> tuple[list[TablePlan], list[list[str]]]:
    """The tables in order, and the cycles that had to be cut for it."""
    parents = {plan: [link.parent for link in plan.links if link.parent is not plan] for plan in plans}
    for plan in plans:  # a table's rows include its heirs', which a receiver that also inherits must have by then
        parents[plan] += [heir for heir in plan.heirs if plan not in parents[heir] and heir not in parents[plan]]
    cycles: list[list[str]] = []
    while True:
        try:
            return list(TopologicalSorter(parents).static_order()), cycles
        except CycleError as error:
            cycle: list[TablePlan] = error.args[1][:0:-1]  # each is a child of the next
            cycles.append([plan.table.name for plan in cycle])
            # Of these, the table that the feed lists first goes first.
            first = min(cycle, key=plans.index)
            parents[first].remove(cycle[(cycle.index(first) + 1) % len(cycle)])


def pointers_query(plan: TablePlan, link: Link, condition: str) -> str:
    """The key of each row that points somewhere, and that of its parent; an empty one where that cannot be told."""
    parent, child_of = link.parent, dict(zip(link.parent_columns, link.columns, strict=True))
    filled = [f"{identifier(name)} IS NOT NULL" for name in link.columns]
    spelled = "''"
    if parent.target.key and all(child_of.get(name) in plan.values for name in parent.shape.key):
        spelled = keys.key_of(parent, {name: plan.values[child_of[name]] for name in parent.shape.key})
        if spells_the_parents_key(plan, link):
            return plan.query([keys.key_of(plan), spelled], condition, *filled)
    # Only the source can tell which values are equal, as when it ignores letter case.
    own = [f"{identifier(name)} AS c{n}" for n, name in enumerate(link.columns)]
    theirs = [f"{identifier(name)} AS p{n}" for n, name in enumerate(link.parent_columns)]
    children = plan.query([f"{keys.key_of(plan)} AS child", f"{spelled} AS spelled", *own], condition, *filled)
    parents = parent.query([f"({keys.key_of(parent)})::text AS parent", *theirs])
    match = " AND ".join(f"c{n} = p{n}" for n in range(len(own)))
    return f"SELECT child, coalesce(parent, spelled) FROM ({children}) c LEFT JOIN ({parents}) p ON {match}"


def spells_the_parents_key(plan: TablePlan, link: Link) -> bool:
    """Whether a row's own values tell its parent's key, even if that parent is gone."""
    parent, child_of = link.parent, dict(zip(link.parent_columns, link.columns, strict=True))
    return bool(parent.target.key) and all(
        child_of.get(name) in plan.values and _spells_alike(plan, child_of[name], parent, name)
        for name in parent.shape.key
    )


def _spells_alike(child: TablePlan, column: str, parent: TablePlan, parent_column: str) -> bool:
    if column in child.expressions or parent_column in parent.expressions:
        return False
    ours, theirs = child.relation.columns[column], parent.relation.columns[parent_column]
    are_exact = ours.is_compared_exactly and theirs.is_compared_exactly
    return are_exact and (ours.type.pg_type == theirs.type.pg_type or (ours.type.is_integer and theirs.type.is_integer))
