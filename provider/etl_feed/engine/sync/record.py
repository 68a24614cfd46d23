"""One table's record: an entry for each key that the receiver holds, may hold, or was spared.

It is read a bucket at a time, and never changed. A run's journal is a set of new chunks, which take the place of the
old ones when its file is delivered.
"""

import struct
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from etl_feed.engine.ledger.record import Chunk
from etl_feed.engine.model.records import Doubt, Head
from etl_feed.engine.model.texts import texts, unpack
from etl_feed.engine.sync.buckets import Buckets, each_bucket, in_bucket
from etl_feed.engine.sync.decide import State
from etl_feed.engine.sync.frames import Frame

ENTRY = np.dtype([("digest", "<u8"), ("stamp", "<u8"), ("sequence", "<i4"), ("state", "u1")])

_SIZES = struct.Struct("<II")  # the number of entries, and their bytes before compression
_FEWEST_TO_PATCH = 1024
_BASE_TO_PATCH = 8  # a patch that grows past this part of its base is merged into it


def _codec() -> Any:
    return pa.Codec("zstd", -1)


def encode(entries: Frame) -> bytes:
    """The digests as they are, since they are random; then, compressed, the other fields, key lengths and keys."""
    content, offsets = unpack(entries.keys)
    columns = [entries["stamp"], entries["sequence"], np.diff(offsets).astype("<i4"), entries["state"], content]
    rest = b"".join(column.tobytes() for column in columns)
    return _SIZES.pack(len(entries), len(rest)) + entries["digest"].tobytes() + bytes(_codec().compress(rest))


def decode(chunk: bytes) -> Frame:
    count, size = _SIZES.unpack_from(chunk)
    rest = _codec().decompress(memoryview(chunk)[_SIZES.size + 8 * count :], size)
    offsets = np.zeros(count + 1, np.int32)
    np.cumsum(np.frombuffer(rest, "<i4", count, 12 * count), out=offsets[1:])
    return Frame.of(
        ENTRY,
        texts(rest.slice(17 * count), offsets),
        digest=np.frombuffer(chunk, "<u8", count, _SIZES.size),
        stamp=np.frombuffer(rest, "<u8", count),
        sequence=np.frombuffer(rest, "<i4", count, 8 * count),
        state=np.frombuffer(rest, "u1", count, 16 * count),
    )


def patched(entries: Frame, patch: Frame) -> Frame:
    return Frame.joined(ENTRY, [entries.without(patch.keys), patch])


@dataclass(frozen=True)
class Limits:
    """The sequences before which entries no longer count."""

    held_from: int = 1  # rows that were sent earlier went elsewhere
    deleted_from: int = 1  # and so did deletes
    expired: int | None = None  # up to this one, deletes are too old for a rewind to repeat
    corrected_in: int = 1  # rows that were sent earlier may have gone elsewhere under a wrong filter

    def for_table(self, head: Head) -> "Limits":
        """A wrong filter's keys are still held, unless a run has deleted them since."""
        is_tainted = head.key and head.swept_in < self.corrected_in
        return replace(self, held_from=max(self.held_from, self.corrected_in)) if is_tainted else self


@dataclass(frozen=True)
class Record:
    head: Head
    doubts: Sequence[Doubt] = ()
    limits: Limits = Limits()
    sizes: Mapping[tuple[int, bool], int] = field(default_factory=dict)  # of its chunks, by bucket and is_patch
    read: Callable[[int, bool], bytes] = lambda bucket, is_patch: b""
    unstored: Buckets | None = None  # entries that take the place of all its chunks
    is_outdated: bool = False  # no chunk may stay as it is
    maybe_lost: Buckets | None = None  # keys that the receiver may have deleted by itself
    awaited: Buckets | None = None  # keys that rows point to: their deletes do not expire

    @property
    def size(self) -> int:
        return self.unstored.count if self.unstored else sum(self.sizes.values())

    @property
    def new_doubts(self) -> list[Doubt]:
        return [doubt for doubt in self.doubts if doubt.id > self.head.doubts_seen]

    def bucket(self, number: int, bits: int) -> Frame:
        """With the states that hold now. `bits` is at least the head's."""
        entries = self._stored_bucket(number, bits)
        if not self.maybe_lost:
            return entries
        is_unsure = (entries["state"] == State.HELD) & self.maybe_lost.has(entries.keys, number, bits)
        return entries.changed(state=np.where(is_unsure, State.MAYBE_HELD, entries["state"]))

    def _stored_bucket(self, number: int, bits: int) -> Frame:
        if self.unstored:
            return self._as_of_now(self.unstored.bucket(number, bits))
        entries, stored_in = Frame.of(ENTRY), number >> (bits - self.head.bits)
        for is_patch in (False, True):
            if self.sizes.get((stored_in, is_patch)):
                entries = patched(entries, decode(self.read(stored_in, is_patch)))
        entries = entries.where(entries["state"] != State.NONE)
        return self._as_of_now(in_bucket(entries, number, bits) if bits > self.head.bits else entries)

    def _as_of_now(self, entries: Frame) -> Frame:
        limits = self.limits
        if not (self.doubts or limits.held_from > 1 or limits.deleted_from > 1):
            return entries
        state, sequence = entries["state"].copy(), entries["sequence"]
        for doubt in self.doubts:
            doubted = (sequence > doubt.after) & (sequence <= doubt.until)
            state[doubted & (state == State.HELD)] = State.MAYBE_HELD
            state[doubted & (state == State.DELETED)] = State.MAYBE_DELETED
        first = np.where(state >= State.DELETED, limits.deleted_from, limits.held_from)
        state[(first > 1) & (sequence < first) & (state != State.SKIPPED)] = State.ELSEWHERE
        return entries.changed(state=state)

    def chunks_after(self, journal: Buckets, bits: int, whole: Collection[int]) -> Iterator[Chunk]:
        """The chunks that differ once the journal is applied. For the `whole` buckets, it has every entry."""
        rewrites_all = self.is_outdated or self.unstored is not None or bits != self.head.bits

        def new_chunk(number: int) -> Chunk | None:
            changes = journal.bucket(number, bits)
            base, patch = self.sizes.get((number, False), 0), self.sizes.get((number, True), 0)
            if not (rewrites_all or len(changes)):
                return None
            if rewrites_all or number in whole or base < max(_FEWEST_TO_PATCH, (patch + len(changes)) * _BASE_TO_PATCH):
                entries = self._worth_keeping(
                    changes if number in whole else patched(self.bucket(number, bits), changes), number, bits
                )
                return Chunk(number, False, len(entries), encode(entries))
            entries = patched(decode(self.read(number, True)), changes) if patch else changes
            return Chunk(number, True, len(entries), encode(entries))

        return filter(None, each_bucket(new_chunk, bits) if rewrites_all or journal.count else ())

    def _worth_keeping(self, entries: Frame, number: int, bits: int) -> Frame:
        kept = entries["state"] != State.NONE
        if self.limits.expired is not None:
            is_expired = (entries["state"] == State.DELETED) & (entries["sequence"] <= self.limits.expired)
            kept &= ~is_expired | (self.awaited.has(entries.keys, number, bits) if self.awaited else False)
        return entries.where(kept)
