"""Writing a zip in one pass, beside the export.

`zipfile` cannot deflate with ISA-L, and must know beforehand whether a member will pass 4 GiB. This writer puts sizes
after the data and turns to Zip64 only where a number needs it, so that small files suit even the oldest readers.
A reader that streams learns of Zip64 from a member's header, so each header has room for the sign to be added later.
"""

import struct
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

from isal import isal_zlib

from etl_feed.engine.parcel.files import NewFile

_LEVEL = 1
_DEFLATE = 8
_FLAGS = 0x0808  # sizes follow the data; names are UTF-8
_VERSION, _VERSION_64, _MADE_ON_UNIX = 20, 45, 3 << 8
_FILE_MODE = 0o100640 << 16
_MAX_16, _MAX_32 = 0xFFFF, 0xFFFFFFFF
# Two extra fields of one length. The second is the format's "growth hint", which readers skip.
_ZIP64_SIGN, _PADDING = struct.pack("<2H16x", 1, 16), struct.pack("<4H12x", 0xA220, 16, 0xA028, 12)
# Whatever its size, a block makes the worker wait several times for the interpreter's lock.
_SMALLEST_HANDOVER, _MOST_BLOCKS_WAITING = 1 << 21, 3
# The most that a zip adds: to a member, beside its name, which it has twice; and for one more member and its own end.
_AROUND_MEMBER, _ENDING = 250, 2000


@dataclass
class _Member:
    name: bytes
    offset: int
    crc: int = 0
    size: int = 0
    packed_size: int = 0


class ZipOutput:
    def __init__(self, file: NewFile, default_member: str) -> None:
        self._file, self._default_member = file, default_member
        self._members: list[_Member] = []
        self._deflater = isal_zlib.compressobj(_LEVEL, isal_zlib.DEFLATED, -15)
        now = time.gmtime()
        self._dos_time = now.tm_hour << 11 | now.tm_min << 5 | now.tm_sec // 2
        self._dos_date = (now.tm_year - 1980) << 9 | now.tm_mon << 5 | now.tm_mday

    def write(self, data: bytes, member: str | None = None) -> None:
        name = (member or self._default_member).encode()
        if not self._members or self._members[-1].name != name:
            self._end_member()
            self._members.append(_Member(name, self._file.size))
            self._file.write(self._header(name, large=False))
        current = self._members[-1]
        current.crc = isal_zlib.crc32(data, current.crc)
        current.size += len(data)
        self._write_packed(self._deflater.compress(data))

    def flush(self) -> None:
        if self._members:
            self._write_packed(self._deflater.flush(isal_zlib.Z_SYNC_FLUSH))

    def close(self) -> None:
        self._end_member()
        start, count = self._file.size, len(self._members)
        self._file.write(b"".join(map(self._directory_entry, self._members)))
        end = self._file.size
        if end >= _MAX_32 or count >= _MAX_16:
            fields = (44, _VERSION_64, _VERSION_64, 0, 0, count, count, end - start, start)
            self._file.write(
                struct.pack("<4sQ2H2L4Q", b"PK\6\6", *fields) + struct.pack("<4sLQL", b"PK\6\7", 0, end, 1)
            )
        count = min(count, _MAX_16)
        self._file.write(struct.pack("<4s4H2LH", b"PK\5\6", 0, 0, count, count, end - start, min(start, _MAX_32), 0))

    def _header(self, name: bytes, *, large: bool) -> bytes:
        version, size, extra = (_VERSION_64, _MAX_32, _ZIP64_SIGN) if large else (_VERSION, 0, _PADDING)
        fields = (version, _FLAGS, _DEFLATE, self._dos_time, self._dos_date, 0, size, size, len(name), len(extra))
        return struct.pack("<4s5H3L2H", b"PK\3\4", *fields) + name + extra

    def _write_packed(self, packed: bytes) -> None:
        self._members[-1].packed_size += len(packed)
        self._file.write(packed)

    def _end_member(self) -> None:
        if self._members:
            self._write_packed(self._deflater.flush())
            self._deflater = isal_zlib.compressobj(_LEVEL, isal_zlib.DEFLATED, -15)
            last = self._members[-1]
            large = max(last.size, last.packed_size) >= _MAX_32
            if large:
                self._file.overwrite(last.offset, self._header(last.name, large=True))
            layout = "<4sL2Q" if large else "<4s3L"
            self._file.write(struct.pack(layout, b"PK\7\10", last.crc, last.packed_size, last.size))

    def _directory_entry(self, member: _Member) -> bytes:
        numbers = (member.size, member.packed_size, member.offset)
        large = max(numbers) >= _MAX_32
        extra = struct.pack("<2H3Q", 1, 24, *numbers) if large else b""
        size, packed_size, offset = (_MAX_32,) * 3 if large else numbers
        version = _VERSION_64 if large else _VERSION
        header = struct.pack(
            "<4s6H3L5H2L",
            *(b"PK\1\2", _MADE_ON_UNIX | version, version, _FLAGS, _DEFLATE, self._dos_time, self._dos_date),
            *(member.crc, packed_size, size, len(member.name), len(extra), 0, 0, 0, _FILE_MODE, offset),
        )
        return header + member.name + extra


class PackedOutput:
    """Deflating, hashing and writing all let go of the interpreter's lock, so they can have a core of their own."""

    def __init__(self, worker: ThreadPoolExecutor, file: NewFile, archive: ZipOutput | None) -> None:
        self._worker, self._file, self._archive = worker, file, archive
        self._packed = self._unpacked = 0  # the file's size when it was last known, and the bytes given since
        self._framing = _ENDING if archive else 0
        self._waiting: deque[Future[None]] = deque()
        self._gathered: list[bytes] = []
        self._gathered_size = 0
        self._member: str | None = None

    def write(self, data: bytes, member: str | None = None) -> None:
        if member != self._member:
            self._hand_over()
            self._framing += _AROUND_MEMBER + 2 * len((member or "").encode())
        self._member = member
        self._unpacked += len(data)
        self._gathered.append(data)
        self._gathered_size += len(data)
        if self._gathered_size >= _SMALLEST_HANDOVER:
            self._hand_over()

    def stays_within(self, limit: int, more: int) -> bool:
        """Whether the finished file surely does, after so many more bytes."""
        if self._archive and self._unpacked and self._at_most(more) > limit:  # see how far they have really shrunk
            self.drain()
            self._archive.flush()
            self._packed, self._unpacked = self._file.size, 0
        return self._at_most(more) <= limit

    def _at_most(self, more: int) -> int:
        unpacked = self._unpacked + more
        growth = unpacked // 32 if self._archive else 0  # of bytes that do not shrink
        return self._packed + unpacked + growth + self._framing

    def _write(self, data: bytes, member: str | None) -> None:
        if self._archive:
            self._archive.write(data, member)
        else:
            self._file.write(data)

    def _hand_over(self) -> None:
        if self._gathered:
            self._waiting.append(self._worker.submit(self._write, b"".join(self._gathered), self._member))
            self._gathered, self._gathered_size = [], 0
        if len(self._waiting) > _MOST_BLOCKS_WAITING:
            self._waiting.popleft().result()

    def drain(self) -> None:
        self._hand_over()
        while self._waiting:
            self._waiting.popleft().result()


@contextmanager
def packed_output(file: NewFile, zip_member: str | None) -> Iterator[PackedOutput]:
    """An output into `file`: as it comes or, given the name of the default member, as a zip."""
    archive = ZipOutput(file, zip_member) if zip_member else None
    with ThreadPoolExecutor(1, thread_name_prefix="etl-feed-pack") as worker:
        output = PackedOutput(worker, file, archive)
        yield output
        output.drain()
    if archive:
        archive.close()
