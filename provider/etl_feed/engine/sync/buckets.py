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
from weakref import WeakSet

import numpy as np

from etl_feed.engine.model.texts import Array, Texts, texts_of
from etl_feed.engine.sync.frames import Fields, Frame, is_among, slots_of

T = TypeVar("T")

KEY_ONLY = np.dtype([("unused", "u1")])
MOST_BITS = 8
_KEYS_A_BUCKET = 48_000  # so few that their hash table stays in the processor's cache
_MOST_BYTES_IN_MEMORY = 12 << 20  # of all an export's tables together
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
        self._holders: WeakSet[Buckets] = WeakSet()
        self._held_bytes = 0

    def note_held(self, holder: "Buckets", size: int) -> None:
        """It has taken so many more bytes into memory. Once that is full, all holders put theirs aside."""
        self._holders.add(holder)
        self._held_bytes += size
        if self._held_bytes > _MOST_BYTES_IN_MEMORY:
            holders, self._holders, self._held_bytes = list(self._holders), WeakSet(), 0
            for each in holders:
                each.put_aside()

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
            self.count += len(frame)
            self._scratch.note_held(self, frame.size)

    def add_bucket(self, frame: Frame, bucket: int, bits: int) -> None:
        """Quicker, for keys that will be asked for by the same bits."""
        if not bits:
            self.add(frame)
        elif len(frame):
            self._places[bucket << (MOST_BITS - bits)].append(self._scratch.put(*frame.dump()))
            self.count += len(frame)

    def bucket(self, number: int, bits: int) -> Frame:
        if bits:
            self.put_aside()
        slots = range(number << (MOST_BITS - bits), (number + 1) << (MOST_BITS - bits)) if self._places else ()
        stored = (
            Frame.load(self.fields, self._scratch.get(*place)) for slot in slots for place in self._places.get(slot, ())
        )
        return Frame.joined(self.fields, [*stored, *self._loose])

    def __iter__(self) -> Iterator[Frame]:
        """All, in pieces of no special order."""
        # Listed first, since they may be put aside while the caller works.
        places, loose = [place for of_slot in self._places.values() for place in of_slot], list(self._loose)
        yield from (Frame.load(self.fields, self._scratch.get(*place)) for place in places)
        yield from loose

    def put_aside(self) -> None:
        with self._lock:
            if not self._loose:
                return
            frame, self._loose = Frame.joined(self.fields, self._loose), []
            slots = slots_of(frame.keys)
            frame, start = frame.take(np.argsort(slots, kind="stable")), 0
            for slot, stop in enumerate(np.bincount(slots).cumsum().tolist()):
                if stop > start:
                    self._places[slot].append(self._scratch.put(*frame.part(start, stop).dump()))
                start = stop
