"""One SSH connection, driven from synchronous code."""

import asyncio
import logging
import threading
import time
from collections.abc import Awaitable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Self, TypeVar

import asyncssh

from etl_feed.engine.destinations.sftp.dialogue import quoted
from etl_feed.engine.destinations.sftp.login import log_in
from etl_feed.engine.destinations.sftp.server import SshServer
from etl_feed.engine.model.cancellation import Cancellation
from etl_feed.engine.model.errors import EtlFeedError

T = TypeVar("T")

CANCELLATION_CHECK_SECONDS = 0.1
TIDYING_SECONDS = 5
_THREAD = "etl-feed-ssh"

# At INFO, asyncssh writes a dozen lines a login into the task's log.
if not logging.getLogger("asyncssh").level:
    asyncssh.set_log_level(logging.WARNING)
# When a connection drops, asyncio warns of every write that was still queued, ahead of our own error.
logging.getLogger("asyncio").addFilter(
    lambda record: not (str(record.threadName).startswith(_THREAD) and record.msg == "socket.send() raised exception.")
)


class Session:
    """Runs asyncssh on a loop in a thread of its own, so the caller may be any thread, even one that runs a loop.

    A server's refusal comes out as asyncssh's `SFTPError`, for the caller to interpret. Silence and a lost connection
    come out as `EtlFeedError`.
    """

    connection: asyncssh.SSHClientConnection

    def __init__(self, server: SshServer, timeout: timedelta, cancellation: Cancellation) -> None:
        self.server = server
        self._patience = timeout.total_seconds()
        self._cancellation = cancellation
        self._last_heard = 0.0
        self._broken: EtlFeedError | None = None
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name=f"{_THREAD} {server.address}", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        try:
            with self._limits(self.server.conn_timeout or self._patience, self._cancellation):
                self.connection = self.call(log_in(self.server))
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error: object) -> None:
        asyncio.run_coroutine_threadsafe(self._hang_up(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def call(self, request: Awaitable[T]) -> T:
        return self.wait(self.start(request))

    def start(self, request: Awaitable[T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(self.answer_to(request), self._loop)

    async def answer_to(self, request: Awaitable[T]) -> T:
        """Await one request. Work made of several awaits each through this, so that slow is not taken for silent."""
        answer = await request
        self._last_heard = time.monotonic()
        return answer

    def wait(self, future: Future[T]) -> T:
        began = time.monotonic()
        try:
            self._check(began)
            while not wait([future], CANCELLATION_CHECK_SECONDS).done:
                self._check(began)
            return future.result()
        except (asyncssh.SFTPConnectionLost, asyncssh.SFTPNoConnection, asyncssh.DisconnectError, OSError) as error:
            self._broken = EtlFeedError(self._explain(error))
            raise self._broken from None

    @contextmanager
    def tidying(self) -> Iterator[None]:
        """For clearing up after a failure: goes on though cancelled, gives up soon, and hides no earlier error."""
        with (
            suppress(EtlFeedError, asyncssh.Error),
            self._limits(min(self._patience, TIDYING_SECONDS), Cancellation()),
        ):
            yield

    def _explain(self, error: Exception) -> str:
        server, logged_in = self.server, hasattr(self, "connection")
        start = f"{'Lost the connection' if logged_in else 'Cannot connect'} to {server.address}"
        if isinstance(error, asyncssh.DisconnectError) and not isinstance(error, asyncssh.ConnectionLost):
            return f"{start}: the session was ended with {quoted(error.reason)}. If this lasts, ask the server's owner."
        if logged_in:
            return f"{start}: {error}. If this lasts, ask the server's owner whether it or a firewall ends sessions."
        if isinstance(error, asyncssh.ConnectionLost | ConnectionResetError | BrokenPipeError):
            return (
                f"{start}: it hung up before the login was over. If this lasts, ask its owner whether it limits "
                "connections, and lets this worker's address in."
            )
        return f"{start}: {error}. If this lasts, check the network, and the host and port of {server.connection}."

    def _check(self, began: float) -> None:
        self._cancellation.check()
        if self._broken is None and time.monotonic() - max(began, self._last_heard) > self._patience:
            logging_in = self.server.conn_timeout and not hasattr(self, "connection")
            self._broken = EtlFeedError(
                f"{self.server.address} did not answer for {self._patience:g} s. The next attempt starts again; "
                f"if the server is only slow, raise `{'conn_timeout' if logging_in else 'sftp_timeout'}`."
            )
        if self._broken:
            raise self._broken

    @contextmanager
    def _limits(self, patience: float, cancellation: Cancellation) -> Iterator[None]:
        usual = self._patience, self._cancellation
        self._patience, self._cancellation = patience, cancellation
        try:
            yield
        finally:
            self._patience, self._cancellation = usual

    async def _hang_up(self) -> None:
        """Never waits for the server, which may be the silent kind."""
        if hasattr(self, "connection"):
            self.connection.close()
            await self.connection.wait_closed()
        while others := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in others:
                task.cancel()
            await asyncio.gather(*others, return_exceptions=True)
        await asyncio.sleep(0)  # transports close their sockets on the loop's next turn
