"""Parquet: a file for each table, and one for its deleted keys if there are any."""

from etl_feed.engine.formats.base import Output, Writer
from etl_feed.engine.formats.data_types import ELEMENT, MOST_DIGITS, DataFormat, ListOf, element_of, json_list
from etl_feed.engine.formats.sql.dialect import widest_decimal
from etl_feed.engine.model.columns import Column, Kind


class Parquet(DataFormat):
    name = "parquet"
    suffix = ".parquet"
    copy_options = "FORMAT csv"

    def wide_decimal(self, column: Column) -> str:
        return widest_decimal(column, MOST_DIGITS)

    def select(self, column: Column, value: str) -> str:
        if isinstance(self.column_type(column), ListOf):
            element = element_of(column)
            return json_list(value, f"({self.select(element, ELEMENT)}){'' if element.kind is Kind.TEXT else '::text'}")
        return f"encode({value}, 'hex')" if column.kind is Kind.BYTES else super().select(column, value)

    def writer(self, output: Output) -> Writer:
        from etl_feed.engine.formats.parquet_files import ParquetWriter  # Arrow is slow to load, and checks need none

        return ParquetWriter(self, output)


FORMAT = Parquet
