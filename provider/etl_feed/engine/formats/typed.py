"""The part of a format that knows the receiver's types and limits."""

import re
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import ClassVar

from etl_feed.engine.formats.base import Check, Format, Options
from etl_feed.engine.formats.column_types import ColumnType
from etl_feed.engine.formats.type_names import TypeTable, parse, tidy
from etl_feed.engine.model.columns import Column, Target
from etl_feed.engine.model.errors import PermanentError


class TypedFormat(Format):
    """Our own mapping and a declared type take one path: a name, parsed by `types`, which gives the checks."""

    types: ClassVar[TypeTable]
    max_name_bytes: ClassVar[int | None] = None
    unusable_in_names: ClassVar[str | None] = None  # a pattern
    unusable_table_names: ClassVar[str | None] = None  # a pattern
    names_ignore_case: ClassVar[bool] = True
    max_columns: ClassVar[int | None] = None
    max_key_columns: ClassVar[int | None] = None
    max_key_bytes: ClassVar[int | None] = None
    max_row_bytes: ClassVar[int | None] = None

    def __init__(self, options: Options) -> None:
        self.options = options
        self._column_types: dict[Column, ColumnType] = {}

    @abstractmethod
    def default_type(self, column: Column) -> str: ...

    def receiver_type(self, column: Column) -> str:
        return self.default_type(column) if column.declared_type is None else tidy(column.declared_type)

    def parse_type(self, name: str) -> ColumnType:
        return parse(name, self.types)

    def column_type(self, column: Column) -> ColumnType:
        if column not in self._column_types:
            self._column_types[column] = self._find_type(column)
        return self._column_types[column]

    def _find_type(self, column: Column) -> ColumnType:
        name = self.receiver_type(column)
        try:
            found = self.parse_type(name)
        except ValueError as error:
            raise PermanentError(f"column {column.name!r}: {self.name} has no type {name!r}; {error}") from None
        if not found.suits(column):
            raise PermanentError(
                f"column {column.name!r}: the {self.name} type {name} cannot hold the source's {column.pg_type}; "
                f"declare one such as {self.default_type(column)} in target_types, or convert it with expressions"
            )
        if column.is_key and not found.can_be_key:
            raise PermanentError(
                f"column {column.name!r}: the {self.name} type {name} cannot be part of a key; "
                f"declare one such as {self.default_type(column)} in target_types"
            )
        return found

    def widens(self, old_type: str, column: Column) -> bool:
        if tidy(old_type) == self.receiver_type(column):
            return True
        try:
            old, new = self.parse_type(tidy(old_type)), self.parse_type(self.receiver_type(column))
        except ValueError:
            return False
        return new.covers(old) and self.can_alter(column, old, new)

    def can_join(self, column: Column) -> bool:
        return self.column_type(column).can_be_key

    def can_alter(self, column: Column, old: ColumnType, new: ColumnType) -> bool:
        return True

    def checks(self, column: Column, value: str) -> list[Check]:
        ending = f" the receiver's {self.receiver_type(column)}"
        return [replace(check, message=check.message + ending) for check in self.type_checks(column, value)]

    def type_checks(self, column: Column, value: str) -> Iterator[Check]:
        """Messages end where the type's name is to follow."""
        return self.column_type(column).checks(column, value)

    def select(self, column: Column, value: str) -> str:
        return self.column_type(column).select(column, value)

    def problems(self, target: Target) -> list[str]:
        found = list(self._name_problems(target))
        sizes = {}
        for column in target.columns:
            try:
                sizes[column] = self.column_type(column).size
            except PermanentError as error:
                found.append(str(error))
        return [*found, *self.size_problems(target, sizes)]

    def size_problems(self, target: Target, sizes: Mapping[Column, int]) -> Iterator[str]:
        narrower = "declare narrower types in target_types"
        limits = [
            ("it has {} columns", len(target.columns), self.max_columns, "leave some out with exclude"),
            ("its key has {} columns", len(target.key), self.max_key_columns, "choose another key"),
            ("its key may take {} bytes", sum(sizes.get(c, 0) for c in target.key), self.max_key_bytes, narrower),
            ("a row may take {} bytes", sum(sizes.values()), self.max_row_bytes, narrower + ", or large-object ones"),
        ]
        for what, amount, limit, way_out in limits:
            if limit and amount > limit:
                yield f"{what.format(f'{amount:,}')}, and {self.name} allows {limit:,}; {way_out}"

    def _name_problems(self, target: Target) -> Iterator[str]:
        if fault := self._name_fault(target.name, self.unusable_in_names, self.unusable_table_names):
            yield f"the table name {target.name!r} {fault}; give the table another target"
        schema = self.options.receiver_schema
        if schema and (fault := self._name_fault(schema, self.unusable_in_names)):
            yield f"the target_schema {schema!r} {fault}; choose another"
        if target.name.lower() in ("etl_feed_position", "etl_feed_difference"):
            yield f"the table name {target.name!r} is one that scripts use themselves; give the table another target"
        rename = "exclude it, and send it under another name with expressions"
        seen: dict[str, str] = {}
        for column in target.columns:
            if fault := self._name_fault(column.name, self.unusable_in_names):
                yield f"the column name {column.name!r} {fault}; {rename}"
            twin = seen.setdefault(column.name.lower() if self.names_ignore_case else column.name, column.name)
            if twin != column.name:
                yield f"the column name {column.name!r} is the same as {twin!r} to {self.name}; {rename}"

    def _name_fault(self, name: str, *patterns: str | None) -> str | None:
        if self.max_name_bytes and len(name.encode()) > self.max_name_bytes:
            return f"is longer than the {self.max_name_bytes} bytes that {self.name} allows"
        for pattern in patterns:
            if pattern and (match := re.search(pattern, name)):
                return f"cannot be written for {self.name} because of {match.group()!r}"
        return None
