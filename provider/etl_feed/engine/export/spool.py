"""Files that keep finished batches. Each attempt appends to its own, so one that wakes up late spoils nothing."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from isal.isal_zlib import crc32
from pydantic import BaseModel

from etl_feed.engine.database import BLOCK_SIZE
from etl_feed.engine.formats.base import Output
from etl_feed.engine.model.errors import EtlFeedError
from etl_feed.engine.parcel.files import open_private


class Segment(BaseModel):
    member: str | None
    path: Path
    offset: int
    size: int = 0
    crc: int = 0

    def blocks(self) -> Iterator[bytes]:
        crc, left = 0, self.size
        with self.path.open("rb") as spool:
            spool.seek(self.offset)
            while left and (block := spool.read(min(left, BLOCK_SIZE))):
                crc, left = crc32(block, crc), left - len(block)
                yield block
        if left or crc != self.crc:
            raise EtlFeedError(f"The finished batches in {self.path} are damaged. The next attempt starts afresh.")


def are_intact(segments: Iterable[Segment]) -> bool:
    try:
        for segment in segments:
            for _ in segment.blocks():
                pass
    except (EtlFeedError, OSError):
        return False
    return True


class Spool:
    """An `Output` that adds to a list of segments."""

    def __init__(self, path: Path, segments: list[Segment]) -> None:
        self._file, self._path, self._segments = open_private(path), path, segments

    def close(self) -> None:
        self._file.close()

    def write(self, data: bytes, member: str | None = None) -> None:
        last = self._segments[-1] if self._segments else None
        if last is None or (last.path, last.member) != (self._path, member):
            last = Segment(member=member, path=self._path, offset=self._file.tell())
            self._segments.append(last)
        last.size += self._file.write(data)
        last.crc = crc32(data, last.crc)

    def sync(self) -> None:
        self._file.flush()
        os.fsync(self._file.fileno())

    def replay(self, output: Output) -> None:
        self._file.flush()
        for member in dict.fromkeys(segment.member for segment in self._segments):
            output.write(b"", member)
            for segment in self._segments:
                if segment.member == member:
                    for block in segment.blocks():
                        output.write(block, member)
