"""The tables of a feed."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Annotated, Any

from pydantic import Field, ValidationError, ValidatorFunctionWrapHandler, WrapValidator

from etl_feed.engine.feed import sql
from etl_feed.engine.feed.base import Model, is_blank
from etl_feed.engine.feed.problems import Problem, quoted, suggestion
from etl_feed.engine.feed.sql import ColumnName, Expression, TableName
from etl_feed.engine.feed.times import Duration
from etl_feed.engine.feed.values import Deletes, Line, OnOrphan, OnSchemaChange, Positive, Several, Text


def _as_one_problem(value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
    try:
        return handler(value)
    except ValidationError:
        raise ValueError("must be a type's name, or `name: type` pairs by tenant id or db_type") from None


ReceiverType = Annotated[Line | dict[Line, Line], WrapValidator(_as_one_problem)]


class Reference(Model):
    """A foreign key that the source's catalog does not hold."""

    columns: Several[ColumnName] = Field(description="The columns of this table that point to the parent.")
    table: TableName = Field(description="The parent: the `name` of a table of the feed, spelt the same.")
    key: Several[ColumnName] | None = Field(default=None, description="The parent's columns. By default, its key.")

    def _problems(self) -> Iterator[Problem]:
        yield from _column_list_problems(self, "columns", "key")


class Table(Model):
    """A source table or view, and which of its rows and columns a tenant gets."""

    name: TableName = Field(description="`table` or `schema.table`. Put a part that holds a dot in double quotes.")
    target: Text = Field(
        default="", description="The table's name at the receiver. By default, the last part of `name`."
    )
    key: Several[ColumnName] | None = Field(
        default=None, description="The columns that identify a row. By default, the primary key, if any."
    )
    cursor: ColumnName | None = Field(
        default=None, description="The column that dates and `max_lateness` are compared with."
    )
    where: Expression | None = Field(
        default=None,
        description="An SQL condition, ANDed with the tenant test. `:tenant` stands for the tenant's `value`.",
    )
    shared: bool = Field(default=False, description="Every tenant gets the same rows.")
    columns: Several[ColumnName] | None = Field(default=None, description="Send only these columns.")
    exclude: Several[ColumnName] = Field(default=[], description="Send all columns but these.")
    expressions: dict[ColumnName, Expression] = Field(
        default={}, description="SQL that masks a column or derives a new one, by column name."
    )
    target_types: dict[ColumnName, ReceiverType] = Field(
        default={},
        description="The receiver's own types, by column name. They are used in the DDL, and enforced. "
        "Where receivers differ, give a column's types by tenant id or by `db_type`.",
    )
    references: Several[Reference] = Field(
        default=[], description="Foreign keys besides those in the source's catalog."
    )
    on_orphan: OnOrphan | None = Field(default=None, description="Replaces the feed's `on_orphan` for this table.")
    deletes: Deletes | None = Field(default=None, description="Replaces the feed's `deletes` for this table.")
    ignore_changes: Several[ColumnName] = Field(
        default=[], description="Columns, such as a load time, whose change alone sends no row."
    )
    max_lateness: Duration | None = Field(
        default=None,
        description="Look for changes only in rows whose `cursor` is at most this far behind the window. "
        "The others wait for the next full check.",
    )
    full_check_every: Duration | None = Field(
        default=None, description="Replaces the feed's `full_check_every` for this table."
    )
    append_only: bool = Field(
        default=False, description="Treat it as having no key, and let live runs only add rows to it."
    )
    on_schema_change: OnSchemaChange | None = Field(
        default=None, description="Replaces the feed's `on_schema_change` for this table."
    )
    check_totals: bool | None = Field(default=None, description="Replaces the feed's `check_totals` for this table.")
    batch_size: Positive | None = Field(default=None, description="Replaces the feed's `batch_size` for this table.")

    @property
    def name_parts(self) -> tuple[str, ...]:
        """(table,) or (schema, table), with double quotes removed and letter case kept."""
        return sql.name_parts(self.name)

    @property
    def names_tenant(self) -> bool:
        """Whether `where` holds a `:tenant` that counts."""
        return self.where is not None and sql.names_tenant(self.where)

    def where_for(self, tenant_literal: str) -> str | None:
        """`where`, with each `:tenant` outside strings, quoted names, comments and `::` casts replaced.

        It may end in a `--` comment, so a line break must follow it.
        """
        return self.where and sql.bind_tenant(self.where, tenant_literal)

    def types_for(self, tenant: str, db_type: str) -> dict[str, str]:
        """What `target_types` declares for one receiver."""
        chosen = {
            column: types if isinstance(types, str) else types.get(tenant, types.get(db_type))
            for column, types in self.target_types.items()
        }
        return {column: declared for column, declared in chosen.items() if declared}

    @classmethod
    def _complete(cls, values: dict[str, Any]) -> dict[str, Any]:
        if is_blank(values.get("target")):
            values.pop("target", None)
            with suppress(KeyError, ValueError):  # `name` is about to be refused for the same reason
                values["target"] = sql.name_parts(str(values["name"]))[-1]
        return values

    def _problems(self) -> Iterator[Problem]:
        yield from _column_list_problems(self, "key", "columns")
        yield from self._unsent_columns()
        if self.columns and self.exclude:
            yield Problem(("exclude",), "cannot stand beside `columns`; keep one of them")
        if self.append_only and self.key:
            yield Problem(("append_only",), "is for a table with no key; remove it, or `key`")
        if self.max_lateness and not self.cursor:
            yield Problem(("max_lateness",), "needs `cursor`, the column that says when a row changed")
        if self.shared and self.names_tenant:
            yield Problem(("shared",), "says that all tenants get the same rows, but `where` holds :tenant; remove one")
        for column, expression in self.expressions.items():
            if sql.names_tenant(expression):
                yield Problem(("expressions", column), ":tenant has a value only in `where`; use the tenant column")

    def _unsent_columns(self) -> Iterator[Problem]:
        excluded = _folded(self.exclude)
        listed = self.columns and _folded([*self.columns, *self.expressions])
        needed = {"key": self.key or [], "expressions": list(self.expressions), "target_types": list(self.target_types)}
        for setting, columns in needed.items():
            for column in columns:
                if column.casefold() in excluded:
                    yield Problem(("exclude",), f"leaves out {quoted(column)}, which `{setting}` names; remove one")
                elif listed and column.casefold() not in listed:
                    yield Problem(("columns",), f"lacks {quoted(column)}, which `{setting}` names; add it")


def _folded(names: Iterable[str]) -> set[str]:
    return {name.casefold() for name in names}


def _column_list_problems(model: Model, *settings: str) -> Iterator[Problem]:
    for setting in settings:
        columns = getattr(model, setting)
        if columns == []:
            yield Problem((setting,), "must name at least one column")
        elif columns and len(set(columns)) < len(columns):
            yield Problem((setting,), "names a column twice")


def problems_between(tables: list[Table]) -> Iterator[Problem]:
    """What is wrong with a feed's tables taken together."""
    by_target: dict[str, int] = {}
    by_name: dict[str, list[Table]] = {}
    for index, table in enumerate(tables):
        by_name.setdefault(table.name, []).append(table)
        first = by_target.setdefault(table.target.casefold(), index)
        if first != index:
            yield Problem(
                ("tables", index, "target"),
                f"{quoted(table.target)} is also the receiver's name for {quoted(tables[first].name)}, "
                "letter case aside; give one of them another `target`",
            )
    for index, table in enumerate(tables):
        for position, reference in enumerate(table.references):
            for problem in _reference_problems(reference, by_name):
                yield problem.under("tables", index, "references", position)


def _reference_problems(reference: Reference, by_name: dict[str, list[Table]]) -> Iterator[Problem]:
    parents = by_name.get(reference.table, [])
    if not parents:
        hint = suggestion(reference.table, by_name, otherwise="add it to `tables`")
        yield Problem(("table",), f"{quoted(reference.table)} is not the `name` of a table of this feed; {hint}")
    elif len(parents) > 1:
        yield Problem(("table",), f"{quoted(reference.table)} is in the feed twice, so it cannot be a parent")
    elif (key := reference.key or parents[0].key) and len(key) != len(reference.columns):
        yield Problem(("columns",), f"must name one column for each of the parent's `key`: {', '.join(key)}")
