"""The files of one export: a single one, or numbered parts. A format says where they are cut."""

import re
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Self

from etl_feed.engine.formats.base import Format
from etl_feed.engine.model.errors import PermanentError
from etl_feed.engine.model.manifest import Holds
from etl_feed.engine.model.records import Parcel, Part
from etl_feed.engine.parcel.archive import PackedOutput, packed_output
from etl_feed.engine.parcel.files import Folders, NewFile, stem_of

MOST_PARTS = 9999  # so that their names sort
_KEPT_FREE = 500  # for the lines with which a script leaves a part
_LONGEST_STEM = 200  # with a table's name, of 255 bytes


@dataclass(frozen=True)
class _Written:
    file: NewFile
    name: str
    table: str | None
    holds: Holds | None


class Parts:
    """Is a `formats.base.Output`. No file gets its name before `keep`, and without that all are removed."""

    def __init__(self, folders: Folders, name: str, file_format: Format, *, added_later: int = 0) -> None:
        """`added_later` is the most bytes that encryption adds to a part."""
        feed = folders.feed
        self._folders, self._name, self._suffix, self._added_later = folders, name, file_format.suffix, added_later
        self._zipped = feed.zip or file_format.has_members
        self.part_size = feed.max_file_size and max(feed.max_file_size - added_later, 1)
        self._parts: list[_Written] = []
        self._all, self._present = ExitStack(), ExitStack()
        self._output: PackedOutput | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        with self._all:
            self._present.__exit__(*error)  # type: ignore[arg-type]

    def write(self, data: bytes, member: str | None = None) -> None:
        (self._output or self._begin(None, None)).write(data, member)

    def has_room(self, size: int) -> bool:
        return not (self.part_size and self._output) or self._output.stays_within(self.part_size - _KEPT_FREE, size)

    def next_part(self, table: str | None = None, holds: Holds | None = None) -> None:
        self.end_part()
        self._begin(table, holds)

    def end_part(self) -> None:
        if not self._output:
            return
        self._output = None
        self._present.close()
        last = self._parts[-1]
        last.file.finish()
        if self.part_size and last.file.size > self.part_size:
            raise PermanentError(
                f"{last.name} would have up to {last.file.size + self._added_later:,} bytes, and max_file_size is "
                f"{self._folders.feed.max_file_size:,}. A row, or a file's description of its columns, cannot be cut. "
                "Raise max_file_size, or leave out some columns, those with long values first.",
                code="part_too_large",
            )

    def keep(self) -> Parcel:
        self.end_part()
        kept = []
        for part in self._parts:
            stored = part.file.keep_as(self._folders.file(part.name, zipped=self._zipped))
            kept.append(Part(**dict(stored), table=part.table, holds=part.holds))
        return Parcel.of(kept)

    def _begin(self, table: str | None, holds: Holds | None) -> PackedOutput:
        if len(self._parts) == MOST_PARTS:
            raise PermanentError(
                f"This delivery needs more than {MOST_PARTS:,} files. Raise max_file_size.", code="too_many_parts"
            )
        name = self._next_name(table, holds)
        file = self._all.enter_context(NewFile(self._folders.work_file("export")))
        self._parts.append(_Written(file, name, table, holds))
        self._output = self._present.enter_context(packed_output(file, name if self._zipped else None))
        return self._output

    def _next_name(self, table: str | None, holds: Holds | None) -> str:
        stem, number = stem_of(self._name.removesuffix(self._suffix)), f"{len(self._parts) + 1:04}"
        if table is None:
            return f"{stem}.{number}{self._name.removeprefix(stem)}" if self.part_size else self._name
        # Only for people: the number keeps names apart, and the manifest has the table's whole name.
        label = re.sub(r"[^A-Za-z0-9_-]", "_", table)[: _LONGEST_STEM - len(stem.encode())]
        return f"{stem}.{number}.{label}{'.deleted' if holds == 'deleted' else ''}{self._suffix}"
