"""The text around the values of a statement."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from etl_feed.engine.formats.sql.literals import Part
from etl_feed.engine.model.columns import Column

ROW_COUNT = "\0"  # in a shape's tail, stands for the number of rows in the statement


@dataclass(frozen=True)
class LongRow:
    """A row with a long value. In a huge one, short marks stand for the literals until they are written."""

    values: list[list[str]]  # for each column, the literals that make up its value
    marked: Sequence[Sequence[Part]] = ()

    def size(self) -> int:
        written = sum(len(piece) for pieces in self.values for piece in pieces)
        return written + sum(len(part()) for parts in self.marked for part in parts)


@dataclass(frozen=True)
class Shape:
    """A statement over many rows: head, row, between, row, ..., tail. A row has a lead before each value."""

    columns: Sequence[Column]
    head: str
    leads: Sequence[str]
    row_end: str
    between: str
    tail: str = ""

    @classmethod
    def of_lists(
        cls,
        columns: Sequence[Column],
        head: str,
        tail: str = "",
        *,
        around: tuple[str, str] = ("(", ")"),
        between: str = ",\n",
    ) -> "Shape":
        return cls(columns, head, [around[0], *[","] * (len(columns) - 1)], around[1], between, tail)

    def with_row(self, values: Iterable[str]) -> str:
        row = "\n".join(lead + value for lead, value in zip(self.leads, values, strict=True))
        return self.head + row + self.row_end + self.tail.replace(ROW_COUNT, "1")
