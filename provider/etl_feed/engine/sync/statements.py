"""The statements that read a table: its keys and stamps alone, or with its rows as the format wants them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from etl_feed.engine.formats.base import Check, Format
from etl_feed.engine.model.columns import INTEGER_KINDS, Column, Kind
from etl_feed.engine.model.sqltext import BINARY_COPY, any_of
from etl_feed.engine.model.texts import Array, Texts
from etl_feed.engine.source import keys
from etl_feed.engine.source.encodings import KINDS_WITH_TEXT, has_no_utf8
from etl_feed.engine.source.plan import TablePlan
from etl_feed.engine.sync import lines

_MOST_DIGITS = 1000  # that a numeric can be declared with
# A rewrite makes a new file, in which another row of the same transaction may get the same ctid.
PLACE = "hashtextextended(concat_ws(' ', tableoid, pg_relation_filenode(tableoid), ctid, xmin), 0)"
_TEXT_CELLS = ("key", "content")
_BINARY_FORMS = {**dict.fromkeys(_TEXT_CELLS), "place": ">i8"}  # the others are flags and ids, of four bytes
_COLUMNS_REMEMBERED = 8192  # the tenants of a feed all ask the same


@dataclass(frozen=True)
class Statement:
    sql: str
    cells: list[str]  # the names of those that lead each line
    has_row: bool = False
    is_csv: bool = False
    is_binary: bool = False

    def split(self, block: bytes) -> tuple[dict[str, Texts | Array], Texts | None]:
        """Its cells by name, as text or as numbers, and its rows."""
        if self.is_binary:
            *cells, rows = lines.split_binary(block, [_BINARY_FORMS.get(name, ">u4") for name in self.cells])
            return dict(zip(self.cells, cells, strict=True)), rows
        parts = lines.split_lines(block, len(self.cells), is_csv=self.is_csv, has_row=self.has_row)
        named = zip(self.cells, parts, strict=False)
        found = {name: cell if name in _TEXT_CELLS else lines.numbers(cell) for name, cell in named}
        return found, parts[-1] if self.has_row else None


@dataclass(frozen=True)
class Statements:
    plan: TablePlan
    file_format: Format

    @cached_property
    def checks(self) -> list[tuple[str, Check]]:
        """Each with its column. A row's fault is the number, from 1, of the first that it fails."""
        plan = self.plan
        null_keys = [
            (name, Check(f"{plan.values[name]} IS NULL", "null_key", "is NULL, and a key cannot be"))
            for name in plan.shape.key
            if not keys.is_never_null(plan, name)
        ]
        columns = plan.target.columns
        # Before the format's checks, which take the text to be sound.
        unreadable = [
            (c.name, Check(condition, "not_utf8", "has bytes that cannot be read as UTF-8"))
            for c in columns
            if c.kind in KINDS_WITH_TEXT and (condition := has_no_utf8(plan.relation.encoding, plan.values[c.name]))
        ]
        unfit = [(c.name, check) for c in columns for check in _checks(self.file_format, c, plan.values[c.name])]
        return null_keys + unreadable + unfit

    @property
    def is_binary(self) -> bool:
        return self.file_format.copy_options == BINARY_COPY

    @property
    def is_unfit(self) -> str:
        return any_of(*(check.fails_if for _, check in self.checks))

    @property
    def fits(self) -> str:
        return f"({self.is_unfit}) IS NOT TRUE" if self.checks else "true"

    def outputs(self, nulled: Collection[str] = ()) -> list[str]:
        return [
            _select(self.file_format, column, self._value(column.name, nulled)) for column in self.plan.target.columns
        ]

    def listing(self, marks: Mapping[str, str], *conditions: str) -> Statement:
        """`marks` are further cells, by name."""
        cells = {**self._identity(), **marks}
        return Statement(f"COPY ({self.plan.query(cells.values(), *conditions)}) TO STDOUT", list(cells))

    def unfit_rows(self, marks: Mapping[str, str], *conditions: str) -> Statement:
        """The format could not spell these, so a hash of their values has to show whether they change."""
        first_failure = " ".join(f"WHEN {check.fails_if} THEN {n}" for n, (_, check) in enumerate(self.checks, 1))
        marks = {
            **marks,
            "fault": f"CASE {first_failure} END",
            "content": keys.hash_of(keys.compared_values(self.plan)),
        }
        return self.listing(marks, self.is_unfit, *conditions)

    def rows(self, marks: Mapping[str, str], *conditions: str, nulled: Collection[str] = ()) -> Statement:
        plan, cells, options = self.plan, {**self._identity(), **marks}, self.file_format.copy_options
        if (plan.ignored or plan.heirs) and plan.target.key:
            values = [self._value(name, nulled) for name in plan.values if name not in plan.ignored or name in nulled]
            # A row that moves to or from an heir has changed, for a receiver whose tables inherit too.
            cells["content"] = keys.hash_of(values + ["tableoid::regclass"] * bool(plan.heirs))
        if is_csv := options.startswith("FORMAT csv"):
            options += f", FORCE_QUOTE ({', '.join(f'etl_{name}' for name in cells)})"
        if self.is_binary:
            cells["key"] = f"({cells['key']})::text"
        query = plan.query(
            [*(f"{sql} AS etl_{name}" for name, sql in cells.items()), *self.outputs(nulled)], *conditions
        )
        return Statement(f"COPY ({query}) TO STDOUT WITH ({options})", list(cells), True, is_csv, self.is_binary)

    def deleted_keys(self, gone: Collection[bytes]) -> str:
        """A COPY of these keys, as the format wants them."""
        plan, file_format, key = self.plan, self.file_format, self.plan.target.key
        wide = [_at_its_widest(column, file_format) for column in key]
        values = [f"(key[{plan.shape.key.index(column.name) + 1}])::{column.pg_type}" for column in wide]
        outputs = ", ".join(file_format.select(column, value) for column, value in zip(key, values, strict=True))
        # A key that the receiver cannot hold is not there, and cannot be spelled for it.
        unfit = any_of(*(each.fails_if for c, v in zip(wide, values, strict=True) for each in file_format.checks(c, v)))
        query = f"SELECT {outputs} FROM ({keys.key_rows(plan, gone)} OFFSET 0) gone WHERE ({unfit}) IS NOT TRUE"
        return f"COPY ({query}) TO STDOUT WITH ({file_format.copy_options})"

    def _value(self, name: str, nulled: Collection[str]) -> str:
        return f"NULL::{self.plan.types[name].pg_type}" if name in nulled else self.plan.values[name]

    def _identity(self) -> dict[str, str]:
        plan, cells = self.plan, {"key": keys.key_of(self.plan)}
        if not plan.target.key:
            return {**cells, "place": PLACE} if plan.relation.has_transaction_ids else cells
        if plan.has_stamps:
            cells["xmin"] = "xmin"
            if len(plan.relation.family) > 1:
                cells["member"] = "tableoid"
        return cells


@lru_cache(maxsize=_COLUMNS_REMEMBERED)
def _checks(file_format: Format, column: Column, value: str) -> Sequence[Check]:
    return file_format.checks(column, value)


@lru_cache(maxsize=_COLUMNS_REMEMBERED)
def _select(file_format: Format, column: Column, value: str) -> str:
    return file_format.select(column, value)


def _at_its_widest(column: Column, file_format: Format) -> Column:
    """The record may hold keys from before the column was narrowed, which its present type would refuse or cut."""
    declared = replace(column, declared_type=file_format.receiver_type(column)) if file_format.has_types else column
    if column.kind in INTEGER_KINDS or column.precision:
        scale = column.scale or 0
        pg_type = f"numeric({_MOST_DIGITS},{scale})"
        return replace(declared, kind=Kind.DECIMAL, pg_type=pg_type, precision=_MOST_DIGITS, scale=scale)
    if column.kind is Kind.TEXT and column.pg_type.startswith("character varying"):
        return replace(declared, pg_type="text", length=None)
    return column
