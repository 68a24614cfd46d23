"""The tables as the receiver knows them: for the writer, and for the manifest."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from etl_feed.engine.formats.base import Format
from etl_feed.engine.model.columns import Column, Referrer, Target
from etl_feed.engine.model.manifest import ListedColumn, SchemaChange, TableLayout
from etl_feed.engine.model.records import Shape
from etl_feed.engine.source.plan import TablePlan


def receiver_target(plan: TablePlan, plans: Sequence[TablePlan]) -> Target:
    """With the receiver's names for the columns, and the foreign keys that point to it."""
    target, columns, referrers = plan.target, _columns(plan), []
    for child in plans:
        for link in (link for link in child.links if link.parent is plan and not link.is_temporal):
            theirs, names = _columns(child), zip(link.columns, link.parent_columns, strict=True)
            if pairs := tuple((theirs[a], columns[b]) for a, b in names if a in theirs and b in columns):
                referrers.append(Referrer(child.name, pairs))
    return Target(
        name=target.name,
        columns=tuple(columns.values()),
        added=tuple(plan.shape.at_receiver(target.added)),
        widened=tuple(plan.shape.at_receiver(target.widened)),
        referrers=tuple(referrers),
        shared=plan.table.shared,
    )


def layout_of(plan: TablePlan, file_format: Format) -> TableLayout:
    comments = {name: each.comment for name, each in plan.relation.columns.items() if name not in plan.expressions}
    columns = [
        ListedColumn(name=column.name, type=file_format.receiver_type(column), comment=comments.get(name))
        for name, column in _columns(plan).items()
    ]
    return TableLayout(key=plan.shape.at_receiver(plan.shape.key), columns=columns)


def schema_changes(plans: Sequence[TablePlan], file_format: Format, earlier: Mapping[str, Shape]) -> list[SchemaChange]:
    return [
        change for plan in plans if plan.name in earlier for change in _changes(plan, file_format, earlier[plan.name])
    ]


def _changes(plan: TablePlan, file_format: Format, before: Shape) -> Iterator[SchemaChange]:
    was = dict(zip(before.at_receiver(before.sent), before.sent, strict=True))
    types_before = dict(
        zip(before.at_receiver(old := before.types.get(file_format.name, {})), old.values(), strict=True)
    )
    for name, column in _columns(plan).items():
        change = SchemaChange(table=plan.name, column=column.name, change="added", to=file_format.receiver_type(column))
        if name in plan.target.added:
            yield change
        elif name in plan.target.widened or types_before.get(column.name, change.to) != change.to:
            yield change.model_copy(update={"change": "retyped"})
        if was.pop(column.name, name) != name:
            yield change.model_copy(update={"change": "renamed", "to": name})
    yield from (SchemaChange(table=plan.name, column=name, change="dropped") for name in was)


def _columns(plan: TablePlan) -> dict[str, Column]:
    """By the source's name."""
    aliases = plan.shape.aliases
    return {c.name: replace(c, name=aliases[c.name]) if c.name in aliases else c for c in plan.target.columns}
