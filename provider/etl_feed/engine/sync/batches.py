"""With `batch_size`: reading by key ranges, and keeping the finished ones for an attempt that follows a crash.

A kept row is used again only if its stamp shows that it is still the snapshot's, so the file stays one instant.
"""

import os
import struct
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path

from isal.isal_zlib import crc32
from pydantic import BaseModel

from etl_feed.engine.model.sqltext import all_of
from etl_feed.engine.model.texts import Texts, unpack
from etl_feed.engine.parcel.files import open_private
from etl_feed.engine.source import pieces
from etl_feed.engine.source.pieces import Batch
from etl_feed.engine.source.plan import TablePlan
from etl_feed.engine.sync import lines
from etl_feed.engine.sync.buckets import Buckets, Scratch, bits_for
from etl_feed.engine.sync.frames import Frame, positions
from etl_feed.engine.sync.reading import LISTED, SEEN, TableReader, Take, most_keys_to_fetch
from etl_feed.engine.sync.spool import Block, Spool

_HEADER = struct.Struct("<4I")  # before each block: its rows, the sizes of its frame and of its text, and their CRC


class KeptTable(BaseModel):
    basis: str
    files: dict[
        Path, int
    ]  # each attempt has its own, so one that wakes up late spoils nothing; with the size that counts
    last: Batch


class Checkpoint(BaseModel):
    tables: dict[str, KeptTable] = {}

    @property
    def paths(self) -> set[Path]:
        return {path for table in self.tables.values() for path in table.files}


@dataclass(frozen=True)
class Keeping:
    """What batches ask of their run. A dry run keeps nothing."""

    checkpoint: Checkpoint = field(default_factory=Checkpoint)
    new_file: Callable[[], Path] | None = None
    store: Callable[[Checkpoint], None] = lambda checkpoint: None
    # Is given the number of rows before it ends.
    audited: Callable[[TablePlan, Batch], AbstractContextManager[list[int]]] = lambda plan, batch: nullcontext([])
    tell: Callable[[str], None] = lambda text: None


@dataclass(frozen=True)
class BatchReader:
    reader: TableReader
    marks: Mapping[str, str]
    rows: Buckets
    spool: Spool
    take: Take  # puts into those two
    scratch: Scratch
    keeping: Keeping

    def read(self, condition: str, size: int) -> None:
        reader, plan, keeping = self.reader, self.reader.plan, self.keeping
        fitting = all_of(condition, reader.read_unfit(self.marks, condition, self.take))
        basis = f"{lines.digest_of(reader.basis, plan.scope, condition):016x}"
        kept = keeping.checkpoint.tables.get(plan.name)
        if kept and not (kept.basis == basis and self._resume(kept, fitting)):
            kept = None
        if kept and kept.last.next_key is None:
            return
        take, keep = self._new_file(basis, kept) if keeping.new_file and plan.has_stamps else (self.take, None)
        parts = pieces.batches(reader.source, plan, fitting, size, kept.last if kept else None)
        for part, statement, read in reader.start(self.marks, parts):
            assert part.batch
            with keeping.audited(plan, part.batch) as count:
                count.append(read(reader.sink(statement, take)))
                if keep:
                    keep(part.batch)

    def _new_file(self, basis: str, kept: KeptTable | None) -> tuple[Take, Callable[[Batch], None]]:
        assert self.keeping.new_file
        path = self.keeping.new_file()
        opened = self.scratch.enter_context(open_private(path, "xb+"))
        file = Scratch(file=opened)

        def take(seen: Frame, rows: Texts) -> None:
            frame, (content, offsets) = b"".join(seen.dump()), unpack(rows)
            crc = crc32(content.data, crc32(offsets.tobytes(), crc32(frame)))
            file.put(_HEADER.pack(len(seen), len(frame), offsets.nbytes + content.nbytes, crc), frame)
            self.rows.add(seen.changed(row=self.spool.add_block(Block.put(file, rows))))

        def keep(batch: Batch) -> None:
            opened.flush()
            os.fsync(opened.fileno())
            files = {**(kept.files if kept else {}), path: file.size}
            self.keeping.checkpoint.tables[self.reader.plan.name] = KeptTable(basis=basis, files=files, last=batch)
            self.keeping.store(self.keeping.checkpoint)

        return take, keep

    def _resume(self, kept: KeptTable, fitting: str) -> bool:
        """Take from the kept batches the rows that are as they were, and read the others of their range."""
        reader, plan = self.reader, self.reader.plan
        old, listed, current = Buckets(self.scratch, SEEN), Buckets(self.scratch, LISTED), Buckets(self.scratch, SEEN)
        try:
            for seen, block in (each for path, size in kept.files.items() for each in self._blocks(path, size)):
                old.add(seen.changed(row=self.spool.add_block(block)))
        except (OSError, ValueError, struct.error):
            self.keeping.tell(f"The finished batches of {plan.name} are damaged or gone, so it is read afresh")
            return False
        reader.list_keys(self.marks, all_of(fitting, pieces.key_bound(plan, "<", kept.last.next_key)), listed.add)
        wanted: list[bytes] = []
        for number in range(1 << (bits := bits_for(listed.count))):
            now, then = listed.bucket(number, bits), old.bucket(number, bits)
            found = Frame(now.keys, then.at(positions(now.keys, then.keys))).changed(due=now["due"])
            is_current = (now["stamp"] != 0) & (now["stamp"] == found["stamp"])
            current.add(found.where(is_current))
            wanted += now.where(~is_current).key_list()
            if len(wanted) > most_keys_to_fetch(plan, listed.count):
                return False
        for frame in current:
            self.rows.add(frame)
        reader.read_keys(self.marks, wanted, self.take)
        self.keeping.tell(f"Resuming {plan.name}: {current.count:,} rows of an earlier attempt are unchanged")
        return True

    def _blocks(self, path: Path, size: int) -> Iterator[tuple[Frame, Block]]:
        file, offset = Scratch(file=self.scratch.enter_context(path.open("rb"))), 0
        while offset < size:
            rows, frame_size, text_size, crc = _HEADER.unpack(file.get(offset, _HEADER.size))
            offset += _HEADER.size
            if (
                offset + frame_size + text_size > size
                or crc32(content := file.get(offset, frame_size + text_size)) != crc
            ):
                raise ValueError(path)
            yield Frame.load(SEEN, content[:frame_size]), Block(file, rows, offset + frame_size, text_size)
            offset += len(content)
