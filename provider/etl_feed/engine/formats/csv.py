"""CSV after RFC 4180, in UTF-8: a member `<target>.csv` for each table, and `<target>.deleted.csv` for deleted keys.

Values are as Postgres prints them, but booleans are `true` and `false`. NULL is the marker without quotes (by default
nothing), and text that equals the marker is quoted. Declared types are Postgres's. For a spreadsheet, text that starts
like a formula gets an apostrophe before it, so it no longer equals the source.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext

from etl_feed.engine.formats.base import BlockSink, Options, Output, Pointers, Writer
from etl_feed.engine.formats.column_types import one_spelling
from etl_feed.engine.formats.sql.postgres import PostgresTypes
from etl_feed.engine.model.columns import Column, Kind, Target
from etl_feed.engine.model.sqltext import literal
from etl_feed.engine.model.turn import Turn

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
_SLICE_BYTES = 250_000


class Csv(PostgresTypes):
    name = "csv"
    has_members = True
    has_types = False
    # What is no file name on Windows or leaves the folder, could be another table's deletes, or is too long.
    unusable_table_names = (
        r'(?i)[\x00-\x1f<>:"/\\|?*]|^(?:con|prn|aux|nul|com\d|lpt\d)(?:\.|$)|\.deleted$|(?<=^.{200}).+'
    )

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


class CsvWriter(Writer):
    """The order of deletes, and emptying a table, are up to whoever loads the file by its manifest."""

    def __init__(self, options: Options, output: Output) -> None:
        self._options = options
        self._output = output
        self._started: list[str] = []
        self._awaited: dict[str, list[str]] = {}  # the column names of each table whose member has not begun

    def begin(self, targets: Sequence[Target], title: str, turn: Turn | None = None) -> None:
        self._awaited = {f"{target.name}.csv": [column.name for column in target.columns] for target in targets}

    def clear(self, target: Target) -> None:
        pass

    def detach(self, target: Target, pointers: Pointers) -> AbstractContextManager[BlockSink]:
        return nullcontext(lambda block: None)

    def early_deletes(self, target: Target) -> AbstractContextManager[BlockSink]:
        return nullcontext(lambda block: None)

    def rows(self, target: Target) -> AbstractContextManager[BlockSink]:
        return self._member(f"{target.name}.csv", target.columns)

    def deletes(self, target: Target) -> AbstractContextManager[BlockSink]:
        return self._member(f"{target.name}.deleted.csv", target.key)

    def end(self, totals: Mapping[str, int] | None = None) -> None:
        for member, names in list(self._awaited.items()):
            self._start(member, names)

    def _member(self, member: str, columns: Sequence[Column]) -> AbstractContextManager[BlockSink]:
        if member not in self._started:
            self._start(member, [column.name for column in columns])

        def write(block: bytes) -> None:
            for part in _with_crlf(block):
                self._output.write(part, member)

        return nullcontext(write)

    def _start(self, member: str, names: list[str]) -> None:
        bom = "\ufeff" if self._options.for_spreadsheet else ""
        header = (
            self._options.csv_delimiter.join(map(self._heading, names)) + "\r\n" if self._options.csv_header else ""
        )
        self._output.write((bom + header).encode(), member)
        self._started.append(member)
        self._awaited.pop(member, None)

    def _heading(self, name: str) -> str:
        if self._options.for_spreadsheet and name.startswith(_FORMULA_STARTS):
            name = "'" + name
        if set(name) & {self._options.csv_delimiter, *'"\r\n'}:
            return '"' + name.replace('"', '""') + '"'
        return name


def _with_crlf(block: bytes) -> Iterator[bytes]:
    """Ends records with CR LF, and leaves the line breaks inside quotes as they are. A long value goes in slices."""
    quoted = 0  # 1 if the slice starts inside quotes
    for start in range(0, len(block), _SLICE_BYTES):
        converted = block[start : start + _SLICE_BYTES].replace(b"\n", b"\r\n")
        parts = converted.split(b'"')
        inside_quotes = b'"'.join(parts[1 - quoted :: 2])
        if b"\n" in inside_quotes:
            parts[1 - quoted :: 2] = inside_quotes.replace(b"\r\n", b"\n").split(b'"')
            converted = b'"'.join(parts)
        quoted = (quoted + len(parts) - 1) % 2
        yield converted


FORMAT = Csv
