"""Running shell scripts on an SSH host."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

import asyncssh

from etl_feed.engine.destinations.sftp.session import Session
from etl_feed.engine.model.errors import EtlFeedError

READ_SIZE = 1024 * 1024


class SshShell:
    """A `RemoteShell`."""

    def __init__(self, session: Session) -> None:
        self._session = session

    def run(self, script: str, write: Callable[[bytes], object]) -> None:
        session = self._session
        script = f"printf '\\0'\n{script}"  # marks the end of whatever the user's start-up files print
        try:
            process = session.call(self._start(script))
        except asyncssh.ChannelOpenError as error:
            raise self._failed(error.reason) from None
        try:
            session.call(process.stdout.readuntil(b"\0"))
        except asyncio.IncompleteReadError:
            raise self._failed("the server did not run it") from None
        while block := session.call(process.stdout.read(READ_SIZE)):
            write(block)
        ended = session.call(process.wait())
        if ended.returncode != 0:
            said = ended.stderr.decode(errors="replace").strip() if isinstance(ended.stderr, bytes) else ""
            raise self._failed(said[-500:] or f"exit status {ended.returncode}")

    async def _start(self, script: str) -> asyncssh.SSHClientProcess[bytes]:
        """On standard input, the script is out of the process list, and the login shell's syntax does not matter."""
        process: asyncssh.SSHClientProcess[bytes]
        process = await self._session.connection.create_process("sh -s", encoding=None)
        with suppress(BrokenPipeError):  # a server that runs no shell may have closed the channel already
            process.stdin.write(script.encode())
            process.stdin.write_eof()
        return process

    def _failed(self, reason: str) -> EtlFeedError:
        server = self._session.server
        return EtlFeedError(
            f"A script failed on {server.address}: {reason}. The user of {server.connection} needs a POSIX shell "
            "and a writable home folder."
        )
