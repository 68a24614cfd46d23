"""CSV after RFC 4180, in UTF-8: a member `<target>.csv` for each table, and `<target>.deleted.csv` for deleted keys.

Values are as Postgres prints them, but booleans are `true` and `false`. NULL is the marker without quotes (by default
nothing), and text that equals the marker is quoted. Declared types are Postgres's. For a spreadsheet, text that starts
like a formula gets an apostrophe before it, so it no longer equals the source.
"""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

from etl_feed.engine.formats.base import BlockSink, Output, Pointers, Writer
from etl_feed.engine.formats.column_types import one_spelling
from etl_feed.engine.formats.sql.postgres import PostgresTypes
from etl_feed.engine.model.columns import Column, Kind, Target
from etl_feed.engine.model.sqltext import literal

if TYPE_CHECKING:
    from etl_feed.engine.feed.models import TenantFeed

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


class Csv(PostgresTypes):
    name = "csv"
    has_members = True
    has_types = False
    # What is no file name on Windows or leaves the folder, could be another table's deletes, or is too long.
    unusable_table_names = (
        r'(?i)[\x00-\x1f<>:"/\\|?*]|^(?:con|prn|aux|nul|com\d|lpt\d)(?:\.|$)|\.deleted$|(?<=^.{200}).+'
    )

    def __init__(self, feed: "TenantFeed") -> None:
        super().__init__(feed)
        self.copy_options = f"FORMAT csv, DELIMITER {literal(feed.csv_delimiter)}, NULL {literal(feed.csv_null)}"

    def widens(self, old_type: str, column: Column) -> bool:
        return True  # a CSV file has no types to alter

    def select(self, column: Column, value: str) -> str:
        selected = one_spelling(column, super().select(column, value))
        if column.kind is Kind.BOOLEAN:
            return f"({selected})::text"
        if self.feed.for_spreadsheet and column.kind in (Kind.TEXT, Kind.JSON, Kind.OTHER):
            text = f"concat({selected})"
            is_formula = f"""left({text}, 1) COLLATE "C" IN ({", ".join(map(literal, _FORMULA_STARTS))})"""
            return f"CASE WHEN {is_formula} THEN '''' || {text} WHEN {selected} IS NOT NULL THEN {text} END"
        return selected

    def writer(self, output: Output, resume: Mapping[str, Any] | None = None) -> Writer:
        return CsvWriter(self.feed, output, resume)


class CsvWriter(Writer):
    def __init__(self, feed: "TenantFeed", output: Output, resume: Mapping[str, Any] | None) -> None:
        self._feed = feed
        self._output = output
        self._started: list[str] = list(resume["started"]) if resume else []
        # The column names of each table whose member has not begun.
        self._awaited: dict[str, list[str]] = dict(resume["awaited"]) if resume else {}

    def begin(self, targets: Sequence[Target], title: str) -> None:
        self._awaited = {f"{target.name}.csv": [column.name for column in target.columns] for target in targets}

    def clear(self, target: Target) -> None:
        pass  # the manifest says so

    def rows(self, target: Target) -> AbstractContextManager[BlockSink]:
        return self._member(f"{target.name}.csv", target.columns)

    def detach(self, target: Target, pointers: Pointers) -> AbstractContextManager[BlockSink]:
        return nullcontext(lambda block: None)  # the order of deletes is up to whoever loads the file

    def deletes(self, target: Target) -> AbstractContextManager[BlockSink]:
        return self._member(f"{target.name}.deleted.csv", target.key)

    def end(self) -> None:
        for member, names in list(self._awaited.items()):
            self._start(member, names)

    def checkpoint(self) -> dict[str, Any]:
        return {"started": list(self._started), "awaited": dict(self._awaited)}

    def _member(self, member: str, columns: Sequence[Column]) -> AbstractContextManager[BlockSink]:
        if member not in self._started:
            self._start(member, [column.name for column in columns])
        return nullcontext(lambda block: self._output.write(_with_crlf(block), member))

    def _start(self, member: str, names: list[str]) -> None:
        bom = "\ufeff" if self._feed.for_spreadsheet else ""
        header = self._feed.csv_delimiter.join(map(self._heading, names)) + "\r\n" if self._feed.csv_header else ""
        self._output.write((bom + header).encode(), member)
        self._started.append(member)
        self._awaited.pop(member, None)

    def _heading(self, name: str) -> str:
        if self._feed.for_spreadsheet and name.startswith(_FORMULA_STARTS):
            name = "'" + name
        if set(name) & {self._feed.csv_delimiter, *'"\r\n'}:
            return '"' + name.replace('"', '""') + '"'
        return name


def _with_crlf(block: bytes) -> bytes:
    """Ends records with CR LF, and leaves the line breaks inside quotes as they are."""
    converted = block.replace(b"\n", b"\r\n")
    parts = converted.split(b'"')
    inside_quotes = b'"'.join(parts[1::2])
    if b"\n" not in inside_quotes:
        return converted
    parts[1::2] = inside_quotes.replace(b"\r\n", b"\n").split(b'"')
    return b'"'.join(parts)


FORMAT = Csv
