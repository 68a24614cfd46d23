"""Most databases cannot join or group by a large object. So no foreign key or enum that we create is one."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from etl_feed.engine.formats.base import Format
from etl_feed.engine.model.columns import Column, Kind
from etl_feed.engine.model.records import Shape
from etl_feed.engine.source.plan import TablePlan

# Postgres keeps 63 bytes of a label. From 64 characters up, InnoDB can move a value out of a full page.
_ENUM_LENGTH = 64


def fit_for_use(plans: Sequence[TablePlan], file_format: Format, earlier: Mapping[str, Shape]) -> None:
    """Changes the plans, which come parents first. A column that the receiver already has keeps its type."""
    for plan in plans:
        for link in plan.links:
            for ours, theirs in zip(link.columns, link.parent_columns, strict=True):
                child, parent = _column(plan, ours), _column(link.parent, theirs)
                if not (child and parent and child.kind is parent.kind):
                    continue
                _fit(link.parent, parent, file_format.receiver_type(replace(parent, is_key=True)), file_format, earlier)
                parent_type = link.parent.shape.types[file_format.name][theirs]
                _fit(plan, child, parent_type, file_format, earlier, widens=theirs in link.parent.target.widened)
                for table, name in ((link.parent, theirs), (plan, ours)):
                    _mark_joined(table, name)
    for plan in plans:
        for column in plan.target.columns:
            if column.kind is Kind.TEXT and plan.types[column.name].enum_labels:
                short = file_format.receiver_type(replace(column, length=_ENUM_LENGTH))
                _fit(plan, column, short, file_format, earlier)


def _fit(
    plan: TablePlan,
    column: Column,
    wanted: str,
    file_format: Format,
    earlier: Mapping[str, Shape],
    *,
    widens: bool = False,
) -> None:
    name, shape, before = column.name, plan.shape, earlier.get(plan.name)
    fitted = replace(column, declared_type=wanted)
    is_there = before and shape.aliases.get(name, name) in before.receiver_columns(file_format.name)
    if widens and name in shape.fitted and file_format.widens(file_format.receiver_type(column), fitted):
        plan.target = replace(plan.target, widened=(*plan.target.widened, name))
        shape.widened[file_format.name] = sorted({*shape.widened[file_format.name], name})
    elif is_there or column.declared_type or file_format.can_join(column):
        return
    columns = tuple(fitted if each.name == name else each for each in plan.target.columns)
    if not file_format.problems(target := replace(plan.target, columns=columns)):  # a row has only so much room
        plan.target = target
        shape.types[file_format.name][name] = wanted
        shape.fitted = sorted({*shape.fitted, name})


def _column(plan: TablePlan, name: str) -> Column | None:
    return next((column for column in plan.target.columns if column.name == name), None)


def _mark_joined(plan: TablePlan, name: str) -> None:
    columns = (replace(each, is_joined=True) if each.name == name else each for each in plan.target.columns)
    plan.target = replace(plan.target, columns=tuple(columns))
