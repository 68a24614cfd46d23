"""Getting bytes into a bucket, short of making them an object."""

import hashlib
import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from functools import partial

from etl_feed.engine.destinations.base import BytesGone
from etl_feed.engine.destinations.bucket.requests import Requests
from etl_feed.engine.model.buckets import Upload
from etl_feed.engine.model.records import StoredFile
from etl_feed.engine.parcel.files import locate

BLOCK_SIZE = 8 << 20
_MOST_BLOCKS = 10_000  # S3's limit


def blocks_of(file: StoredFile) -> Iterator[bytes]:
    """At least one. Raises `BytesGone`, at the latest after the last, unless they are the bytes that were recorded."""
    block_size, digest = BLOCK_SIZE * max(math.ceil(file.size / BLOCK_SIZE / _MOST_BLOCKS), 1), hashlib.sha256()
    try:
        with locate(file).open("rb") as source:
            for offset in range(0, max(file.size, 1), block_size):
                block = source.read(block_size)
                if len(block) != min(block_size, file.size - offset):
                    raise BytesGone(file)
                digest.update(block)
                yield block
            if source.read(1) or digest.hexdigest() != file.sha256:
                raise BytesGone(file)
    except OSError:
        raise BytesGone(file) from None


def add_blocks(
    requests: Requests, upload: Upload, blocks: Iterable[bytes], progress: Callable[[int], None] = lambda sent: None
) -> list[str]:
    """Returns their receipts."""
    in_flight: deque[tuple[Future[str], int]] = deque()
    receipts: list[str] = []
    total = 0

    def drain(keep: int) -> None:
        while len(in_flight) > keep:
            future, sent = in_flight.popleft()
            receipts.append(requests.wait(future))
            progress(sent)

    for number, block in enumerate(blocks, 1):
        drain(upload.blocks_at_once - 1)
        total += len(block)
        in_flight.append((requests.start(partial(upload.add, number, block)), total))
    drain(0)
    return receipts
