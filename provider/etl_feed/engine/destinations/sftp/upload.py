"""Getting bytes into an open remote file quickly."""

import asyncio
import hashlib
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from itertools import cycle
from typing import BinaryIO

import asyncssh

from etl_feed.engine.destinations.sftp.session import Session
from etl_feed.engine.model.errors import EtlFeedError, PermanentError

BLOCK_SIZE = 1024 * 1024
BLOCKS_IN_FLIGHT = 3  # for each channel: enough to keep OpenSSH's 2 MB window full
SAFE_WRITE_SIZE = 32 * 1024  # what the SFTP draft has every server accept
EXTRA_CHANNELS = 3
SIZE_WORTH_EXTRA_CHANNELS = 16 * BLOCK_SIZE


@contextmanager
def reading(local_file: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise EtlFeedError(f"Cannot read {local_file}: {error.strerror}. If it is lost, start a new run.") from None


class Upload:
    """The calling thread reads and hashes, while the session's thread encrypts and sends."""

    def __init__(self, session: Session, path: str, file: asyncssh.SFTPClientFile, write_size: int) -> None:
        self._session = session
        self._path = path
        self._handles = [file]
        self._helpers: list[asyncssh.SFTPClient] = []
        self._write_size = min(max(write_size, SAFE_WRITE_SIZE), BLOCK_SIZE)
        self._in_flight: deque[Future[int]] = deque()

    def send(self, source: BinaryIO, size: int, sha256: str, progress: Callable[[int], None], spread: bool) -> None:
        digest = hashlib.sha256()
        turns = cycle(self._handles)
        for offset in range(0, max(size, 1), BLOCK_SIZE):
            with reading(getattr(source, "name", None)):
                block = source.read(BLOCK_SIZE)
            digest.update(block)
            # Checked before the last block goes, so that a changed file is never whole on the server.
            if offset + BLOCK_SIZE >= size and (digest.hexdigest() != sha256 or offset + len(block) != size):
                raise PermanentError(
                    f"The bytes for {self._path} no longer match their recorded checksum: the local file has changed. "
                    "It was not delivered; start a new run."
                )
            self._in_flight.append(self._session.start(self._write(next(turns), block, offset)))
            if offset == 0 and spread and size >= SIZE_WORTH_EXTRA_CHANNELS:
                self._drain(0, progress)
                self._session.call(self._add_channels(len(block)))
                turns = cycle(self._handles)
            self._drain(BLOCKS_IN_FLIGHT * len(self._handles), progress)
        self._drain(0, progress)

    def close(self) -> None:
        self._session.call(self._close())

    def _drain(self, keep: int, progress: Callable[[int], None]) -> None:
        while len(self._in_flight) > keep:
            progress(self._session.wait(self._in_flight.popleft()))

    async def _write(self, handle: asyncssh.SFTPClientFile, block: bytes, offset: int) -> int:
        step = self._write_size

        async def write_from(start: int) -> None:
            await self._session.answer_to(handle.write(block[start : start + step], offset + start))

        for outcome in await asyncio.gather(*map(write_from, range(0, len(block), step)), return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome
        return offset + len(block)

    async def _add_channels(self, written: int) -> None:
        """Each channel has a flow-control window of its own, and on a long line that window is the speed limit."""
        if "OpenSSH" in self._session.connection.get_extra_info("server_version"):
            await asyncio.gather(*(self._add_channel(written) for _ in range(EXTRA_CHANNELS)))

    async def _add_channel(self, written: int) -> None:
        with suppress(asyncssh.ChannelOpenError, asyncssh.SFTPError):
            sftp = await self._session.connection.start_sftp_client()
            self._helpers.append(sftp)
            # A gateway to an object store does not show an unfinished file, and would make a second one.
            if (await sftp.stat(self._path)).size == written:
                self._handles.append(await sftp.open(self._path, asyncssh.FXF_WRITE, encoding=None, block_size=0))

    async def _close(self) -> None:
        await asyncio.gather(*(handle.close() for handle in self._handles))
        for sftp in self._helpers:
            sftp.exit()
