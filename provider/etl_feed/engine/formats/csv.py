"""CSV after RFC 4180, in UTF-8: a member `<target>.csv` for each table, and `<target>.deleted.csv` for deleted keys.

Values are as Postgres prints them, but booleans are `true` and `false`. NULL is the marker without quotes (by default
nothing), and text that equals the marker is quoted. Declared types are Postgres's. For a spreadsheet, text that starts
like a formula gets an apostrophe before it, so it no longer equals the source.
"""

from collections.abc import Iterable, Iterator, Sequence

from etl_feed.engine.formats.base import Options, Output, Writer, runs_of_rows
from etl_feed.engine.formats.column_types import one_spelling
from etl_feed.engine.formats.members import UNUSABLE_MEMBER_NAMES, MemberWriter
from etl_feed.engine.formats.sql.postgres import PostgresTypes
from etl_feed.engine.model.columns import Column, Kind
from etl_feed.engine.model.sqltext import literal

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


class Csv(PostgresTypes):
    name = "csv"
    has_members = True
    has_types = False
    unusable_table_names = UNUSABLE_MEMBER_NAMES

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self.copy_options = f"FORMAT csv, DELIMITER {literal(options.csv_delimiter)}, NULL {literal(options.csv_null)}"

    def widens(self, old_type: str, column: Column) -> bool:
        return True  # a CSV file has no types to alter

    def select(self, column: Column, value: str) -> str:
        selected = one_spelling(column, super().select(column, value))
        if column.kind is Kind.BOOLEAN:
            return f"({selected})::text"
        if self.options.for_spreadsheet and column.kind in (Kind.TEXT, Kind.JSON, Kind.OTHER):
            text = f"concat({selected})"
            is_formula = f"""left({text}, 1) COLLATE "C" IN ({", ".join(map(literal, _FORMULA_STARTS))})"""
            return f"CASE WHEN {is_formula} THEN '''' || {text} WHEN {selected} IS NOT NULL THEN {text} END"
        return selected

    def writer(self, output: Output) -> Writer:
        return CsvWriter(self.options, output)


class CsvWriter(MemberWriter):
    suffix = ".csv"

    def __init__(self, options: Options, output: Output) -> None:
        super().__init__(output)
        self._options = options

    def heading(self, columns: Sequence[Column]) -> bytes:
        bom = "\ufeff" if self._options.for_spreadsheet else ""
        names = self._options.csv_delimiter.join(self._heading(column.name) for column in columns)
        return (bom + (f"{names}\r\n" if self._options.csv_header else "")).encode()

    def records(self, columns: Sequence[Column], block: bytes) -> Iterator[tuple[int, Iterable[bytes]]]:
        from etl_feed.engine.formats.row_ends import with_crlf  # NumPy is slow to load, and checks need none

        for run in runs_of_rows(block, self.output, is_csv=True):
            yield len(run) + (run.count(b"\n") if self.output.part_size else 0), with_crlf(run)

    def _heading(self, name: str) -> str:
        if self._options.for_spreadsheet and name.startswith(_FORMULA_STARTS):
            name = "'" + name
        if set(name) & {self._options.csv_delimiter, *'"\r\n'}:
            return '"' + name.replace('"', '""') + '"'
        return name


FORMAT = Csv
