"""Parquet: a file for each table, and one for its deleted keys if there are any."""

from etl_feed.engine.formats.base import Output, Writer
from etl_feed.engine.formats.data_types import ELEMENT, MOST_DIGITS, DataFormat, ListOf, array_of, element_of
from etl_feed.engine.formats.sql.dialect import widest_decimal
from etl_feed.engine.model.columns import Column, Kind
from etl_feed.engine.model.sqltext import BINARY_COPY

# The type in which a value is read, where that is not the receiver's. A row keeps its digest when a number is widened.
_READ_AS = {
    **{name: f"{name}::bigint" for name in ("smallint", "int", "integer")},
    **dict.fromkeys(["decimal", "numeric", "json"], "text"),
    "double": "double precision",
    "blob": "bytea",
}


class Parquet(DataFormat):
    name = "parquet"
    suffix = ".parquet"
    copy_options = BINARY_COPY  # spares Postgres the printing of values, and us the parsing

    def wide_decimal(self, column: Column) -> str:
        return widest_decimal(column, MOST_DIGITS)

    def select(self, column: Column, value: str) -> str:
        if isinstance(self.column_type(column), ListOf):
            return array_of(value, self.select(element_of(column), ELEMENT))
        selected, name = super().select(column, value), self.receiver_type(column).partition("(")[0]
        if column.kind is Kind.TEXT:  # one type for all, since an array names it; `text` would drop a char(n)'s blanks
            return f"({selected})::bpchar"
        if name == "text":  # as Postgres prints it, which a cast does not always give
            return f"CASE WHEN {selected} IS NOT NULL THEN concat({selected}) END"
        if (column.kind, name) == (Kind.REAL, "double"):  # 0.1 stays 0.1, as in the other formats
            selected = f"({selected})::text"
        return f"({selected})::{_READ_AS.get(name, name)}"

    def writer(self, output: Output) -> Writer:
        from etl_feed.engine.formats.parquet_files import ParquetWriter  # Arrow is slow to load, and checks need none

        return ParquetWriter(self, output)


FORMAT = Parquet
