"""Many byte strings in one buffer, cut and joined so that no Python runs for each."""

from collections.abc import Iterable
from itertools import accumulate
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Texts: TypeAlias = Any  # an Arrow array of bytes


def texts(content: Any, offsets: Array) -> Texts:
    """The pieces of a buffer between these offsets, not copied."""
    buffers = [None, pa.py_buffer(offsets.astype(np.int32, copy=False)), pa.py_buffer(content)]
    return pa.Array.from_buffers(pa.binary(), len(offsets) - 1, buffers)


def texts_of(values: Iterable[bytes]) -> Texts:
    listed = list(values)
    return texts(b"".join(listed), np.array([0, *accumulate(map(len, listed))]))


def unpack(values: Texts) -> tuple[Array, Array]:
    """Their bytes in a row, and the offsets into those."""
    _, offset_buffer, content = values.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32, len(values) + 1, values.offset * 4)
    first = offsets[0]
    return np.frombuffer(content or b"", np.uint8)[first : offsets[-1]], offsets - first if first else offsets


def pick(values: Texts, indices: Array) -> Texts:
    # pa.array would import pandas, where it is installed.
    buffer = pa.py_buffer(np.ascontiguousarray(indices, np.int32))
    return values.take(pa.Array.from_buffers(pa.int32(), len(indices), [None, buffer]))


def between(content: Any, starts: Array, stops: Array) -> Texts:
    bounds = np.empty(2 * len(starts) + 1, np.int32)
    bounds[0:-1:2], bounds[1::2], bounds[-1] = starts, stops, len(content)
    pieces = texts(content, bounds)
    # A lone piece, which may be huge, is not copied.
    return pick(pieces, np.arange(0, len(pieces), 2)) if len(starts) > 1 else pieces[: len(starts)]


def joined(values: Texts) -> bytes:
    return unpack(values)[0].tobytes()
