"""Frames that may not fit in memory, kept so that equal keys can be taken up together."""

import os
import tempfile
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any, TypeVar

import numpy as np

from etl_feed.engine.model.texts import Array, Texts, texts_of
from etl_feed.engine.sync.frames import Fields, Frame, is_among, slots_of

T = TypeVar("T")

KEY_ONLY = np.dtype([("unused", "u1")])
MOST_BITS = 8
_KEYS_A_BUCKET = 48_000  # so few that their hash table stays in the processor's cache
_MOST_BYTES_IN_MEMORY = 12 << 20
_THREADS = 2


def bits_for(count: int) -> int:
    """So many keys go into 2 ** bits buckets."""
    return min(MOST_BITS, (count // _KEYS_A_BUCKET).bit_length())


def each_bucket(work: Callable[[int], T], bits: int) -> Generator[T, None, None]:
    """The results in order, worked out a little ahead: Arrow and NumPy let go of the interpreter's lock."""
    if not bits:
        yield work(0)
        return
    with ThreadPoolExecutor(_THREADS, thread_name_prefix="etl-feed-compare") as threads:
        ahead: deque[Future[T]] = deque()
        for number in range(1 << bits):
            ahead.append(threads.submit(work, number))
            if len(ahead) > _THREADS:
                yield ahead.popleft().result()
        yield from (each.result() for each in ahead)


def in_bucket(frame: Frame, bucket: int, bits: int) -> Frame:
    return frame.where(slots_of(frame.keys) >> (MOST_BITS - bits) == bucket) if bits and len(frame) else frame


class Scratch(ExitStack):
    """A file for all that one export puts aside. Unless it is given one, it makes a nameless one when it must."""

    def __init__(self, folder: Path | None = None, file: IO[bytes] | None = None) -> None:
        super().__init__()
        self._folder, self._file, self.size = folder, file, 0
        self._lock = threading.Lock()

    def put(self, *buffers: Any) -> tuple[int, int]:
        """Returns their offset and size."""
        with self._lock:
            self._file = self._file or self.enter_context(tempfile.TemporaryFile(dir=self._folder))  # noqa: SIM115
            start = self.size
            self.size += sum(map(self._file.write, buffers))
            return start, self.size - start

    def get(self, offset: int, size: int) -> bytes:
        assert self._file
        self._file.flush()
        return os.pread(self._file.fileno(), size, offset)


class Buckets:
    """Frames go in as they come, and come out by bucket, for any number of bits."""

    def __init__(self, scratch: Scratch, fields: Fields) -> None:
        self._scratch, self.fields = scratch, fields
        self._loose: list[Frame] = []
        self._loose_bytes = 0
        self._lock = threading.Lock()
        self._places: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)  # by slot
        self.count = 0

    @classmethod
    def of_keys(cls, scratch: Scratch, keys: Iterable[bytes]) -> "Buckets":
        buckets = cls(scratch, KEY_ONLY)
        if listed := list(keys):
            buckets.add(Frame.of(KEY_ONLY, texts_of(listed)))
        return buckets

    def has(self, keys: Texts, number: int, bits: int) -> Array:
        """For each key of that bucket."""
        return is_among(keys, self.bucket(number, bits).keys) if self.count else np.zeros(len(keys), bool)

    def add(self, frame: Frame) -> None:
        if len(frame):
            self._loose.append(frame)
            self._loose_bytes += frame.size
            self.count += len(frame)
        if self._loose_bytes > _MOST_BYTES_IN_MEMORY:
            self._put_aside()

    def add_bucket(self, frame: Frame, bucket: int, bits: int) -> None:
        """Quicker, for keys that will be asked for by the same bits."""
        if not bits:
            self.add(frame)
        elif len(frame):
            self._places[bucket << (MOST_BITS - bits)].append(self._scratch.put(*frame.dump()))
            self.count += len(frame)

    def bucket(self, number: int, bits: int) -> Frame:
        if bits:
            with self._lock:
                self._put_aside()
        slots = range(number << (MOST_BITS - bits), (number + 1) << (MOST_BITS - bits)) if self._places else ()
        stored = (
            Frame.load(self.fields, self._scratch.get(*place)) for slot in slots for place in self._places.get(slot, ())
        )
        return Frame.joined(self.fields, [*stored, *self._loose])

    def __iter__(self) -> Iterator[Frame]:
        """All, in pieces of no special order."""
        for places in self._places.values():
            yield from (Frame.load(self.fields, self._scratch.get(*place)) for place in places)
        yield from self._loose

    def _put_aside(self) -> None:
        if not self._loose:
            return
        frame, self._loose, self._loose_bytes = Frame.joined(self.fields, self._loose), [], 0
        slots = slots_of(frame.keys)
        frame, start = frame.take(np.argsort(slots, kind="stable")), 0
        for slot, stop in enumerate(np.bincount(slots).cumsum().tolist()):
            if stop > start:
                self._places[slot].append(self._scratch.put(*frame.part(start, stop).dump()))
            start = stop
