"""A Postgres connection whose failures are our errors, and whose calls can be stopped."""

import io
import os
import socket
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, nullcontext, suppress
from datetime import timedelta
from functools import partial
from typing import IO, Any, Self, TypeVar

import psycopg2
import psycopg2.extras

from etl_feed.engine.model.cancellation import Cancellation
from etl_feed.engine.model.errors import EtlFeedError, PermanentError

T = TypeVar("T")
Arguments = Sequence[Any] | Mapping[str, Any] | None

BLOCK_SIZE = 1 << 19

# Keepalives turn a peer that vanished into an error within about two minutes.
_CONNECT_DEFAULTS = {
    "application_name": "etl-feed",
    "connect_timeout": 30,
    "keepalives_idle": 60,
    "keepalives_interval": 10,
    "keepalives_count": 6,
}
# Values pass through as Postgres's own text, so everything that shapes that text is pinned.
_SESSION = """
    SET TimeZone = 'UTC'; SET DateStyle = 'ISO, YMD'; SET IntervalStyle = 'iso_8601'; SET extra_float_digits = 3;
    SET bytea_output = 'hex'; SET client_encoding = 'UTF8'; SET standard_conforming_strings = on;
    SET statement_timeout = 0; SET idle_session_timeout = 0; SET jit = off;
    SET tcp_keepalives_idle = 60; SET tcp_keepalives_interval = 10; SET tcp_keepalives_count = 6
"""
# psycopg2 cannot read ISO 8601 intervals; pydantic can.
_INTERVAL_AS_TEXT = psycopg2.extensions.new_type((1186,), "INTERVAL_AS_TEXT", lambda value, _: value)
_NUMERIC, _BOUNDED_TEXT = 1700, (1042, 1043)
TYPMOD_HEADER = 4
_OLDEST_SERVER = 14
_SECONDS_TO_FINISH, _SECONDS_TO_CANCEL = 5, 3
# Behind a balancer, a new connection may reach another server.
_CANCEL = "SELECT pg_cancel_backend(%s) WHERE pg_postmaster_start_time() = %s"
_REFUSED_LOGIN = ("authentication failed", "does not exist", "pg_hba.conf", "no password", "permission denied")
_PERMANENT_CLASSES = ("0A", "21", "22", "25006", "28", "3F", "42", "P0")
_CLASSES_THAT_QUOTE_VALUES = ("22", "23", "P0")


class DatabaseError(EtlFeedError):
    code = "database"  # or the SQLSTATE, if the server gave one

    def __init__(self, message: str, code: str | None = None, reason: str = "") -> None:
        super().__init__(message, code=code)
        self.reason = reason  # the server's own words, which may quote a value


class PermanentDatabaseError(DatabaseError, PermanentError):
    pass


class Database:
    """In autocommit outside `transaction`. With a `cancellation`, signals are handled while a call blocks."""

    def __init__(self, label: str, keywords: Mapping[str, Any], cancellation: Cancellation | None = None) -> None:
        self.label = label
        self._cancellation = cancellation
        self._keywords = {**_CONNECT_DEFAULTS, **keywords}
        self._in_transaction = False
        self._patience: timedelta | None = None
        self._hurry: Cancellation | None = None
        self._silent_seconds = 0
        self._backend: tuple[Any, ...] = (None, None)
        try:
            self._connection = psycopg2.connect(**self._keywords)
        except psycopg2.Error as error:
            reason = " ".join(str(error).split())
            hopeless = isinstance(error, psycopg2.ProgrammingError) or any(sign in reason for sign in _REFUSED_LOGIN)
            kind = PermanentDatabaseError if hopeless else DatabaseError
            raise kind(
                f"Cannot connect to {label}: {reason.rstrip('.')}. Check the connection and its server."
            ) from None
        self._connection.autocommit = True
        psycopg2.extensions.register_type(_INTERVAL_AS_TEXT, self._connection)
        self._worker = ThreadPoolExecutor(1, thread_name_prefix="etl-feed-sql")
        if self._connection.server_version < _OLDEST_SERVER * 10_000:
            self.close()
            raise PermanentError(f"The server of {label} is too old. Use Postgres {_OLDEST_SERVER} or later.")
        [self._backend] = self.rows(f"{_SESSION}; SELECT pg_backend_pid(), pg_postmaster_start_time()")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._worker.shutdown()
        self._connection.close()

    def limit_waiting(self, patience: timedelta, hurry: Cancellation | None = None) -> None:
        """Give up a call that stays silent for so long or, once `hurry` is cancelled, for a few seconds."""
        self._patience, self._hurry = patience, hurry

    @property
    def backend_pid(self) -> int:
        return int(self._connection.get_backend_pid())

    @property
    def url(self) -> str:
        """Without credentials."""
        info = self._connection.info
        return f"postgresql://{info.host}:{info.port}/{info.dbname}"

    def take_notices(self) -> list[str]:
        notices = list(self._connection.notices)
        self._connection.notices.clear()
        return notices

    def execute(self, sql: str, arguments: Arguments = None) -> int:
        return int(self._call(lambda cursor: cursor.execute(sql, arguments) or cursor.rowcount))

    def rows(self, sql: str, arguments: Arguments = None) -> list[tuple[Any, ...]]:
        return self._call(lambda cursor: cursor.execute(sql, arguments) or list(cursor))

    def records(self, sql: str, arguments: Arguments = None) -> list[dict[str, Any]]:
        def fetch(cursor: Any) -> list[dict[str, Any]]:
            cursor.execute(sql, arguments)
            names = [column.name for column in cursor.description]
            return [dict(zip(names, row, strict=True)) for row in cursor]

        return self._call(fetch)

    def value(self, sql: str, arguments: Arguments = None) -> Any:
        """The first column of the first row, or None."""
        rows = self.rows(sql, arguments)
        return rows[0][0] if rows else None

    def result_types(self, query: str) -> list[tuple[int, int]]:
        """Each column's type and type modifier."""
        columns = self._call(lambda cursor: cursor.execute(f"{query} LIMIT 0") or cursor.description)
        return [(column.type_code, _type_modifier(column)) for column in columns]

    def copy_out(self, statement: str, sink: Callable[[bytes], object]) -> int:
        """Hand COPY's output to `sink` in blocks of whole rows, and return the number of rows."""

        def take(block: bytes) -> None:
            self._silent_seconds = 0
            sink(block)

        def copy(cursor: Any) -> int:
            blocks = _Blocks(take)
            # psycopg2 writes each row in one call and the buffer never splits a write: no Python runs per row.
            buffer = io.BufferedWriter(blocks, BLOCK_SIZE)
            try:
                cursor.copy_expert(statement, buffer)
                buffer.flush()
            finally:
                blocks.close()
            return int(cursor.rowcount)

        return self._call(copy)

    def copy_in(self, statement: str, content: IO[bytes]) -> None:
        self._call(lambda cursor: cursor.copy_expert(statement, content, BLOCK_SIZE))

    @contextmanager
    def transaction(self, *, commit: bool = True) -> Iterator[None]:
        """A transaction inside another is a part of it."""
        if self._in_transaction:
            yield
            return
        self.execute("BEGIN")
        self._in_transaction = True
        try:
            yield
            self.execute("COMMIT" if commit else "ROLLBACK")
        except BaseException:
            with suppress(psycopg2.Error):  # a failed rollback must not hide its cause
                self._connection.cursor().execute("ROLLBACK")
            raise
        finally:
            self._in_transaction = False

    def _call(self, work: Callable[[Any], T]) -> T:
        try:
            cursor = self._connection.cursor()
            if self._cancellation is None and self._patience is None:
                return work(cursor)
            return self._call_in_worker(lambda: work(cursor))
        except psycopg2.Error as error:
            if self._cancellation:
                self._cancellation.check()
            raise self._translate(error) from None

    def _call_in_worker(self, work: Callable[[], T]) -> T:
        # Python runs signal handlers only in a main thread that is not inside libpq.
        ended = threading.Event()
        abort = partial(self._abort, ended)
        with self._cancellation.interrupting(abort) if self._cancellation else nullcontext():
            call = self._worker.submit(work)
            call.add_done_callback(lambda _: ended.set())
            try:
                self._wait_for(ended)
            except BaseException:
                abort()
                ended.wait()
                raise
            return call.result()

    def _wait_for(self, ended: threading.Event) -> None:
        self._silent_seconds = 0  # counted, so that a process that was frozen does not blame the server
        while not ended.wait(1):
            self._silent_seconds += 1
            if self._hurry and self._silent_seconds >= _SECONDS_TO_FINISH:
                self._hurry.check()
            if self._patience and self._silent_seconds >= self._patience.total_seconds():
                raise DatabaseError(
                    f"Nothing came from {self.label} for {self._silent_seconds:,} s. The next attempt starts again; "
                    "if its queries do take that long, raise `query_timeout`."
                )

    def _abort(self, ended: threading.Event) -> None:
        """Stop the query, and free the caller even if the server cannot be reached."""

        def ask_server() -> None:
            # psycopg2's own cancel() would keep the interpreter's lock for as long as the server is silent.
            with suppress(psycopg2.Error), closing(psycopg2.connect(**self._keywords)) as other:
                other.cursor().execute(_CANCEL, self._backend)

        with suppress(psycopg2.Error, OSError), socket.socket(fileno=os.dup(self._connection.fileno())) as link:
            threading.Thread(target=ask_server, daemon=True).start()
            if not ended.wait(_SECONDS_TO_CANCEL):
                link.shutdown(socket.SHUT_RDWR)

    def _translate(self, error: psycopg2.Error) -> DatabaseError:
        code = error.pgcode
        reason = " ".join((error.diag.message_primary or str(error)).split())
        if code is None or code.startswith(("08", "57P")):
            brief = reason.partition(" This probably means")[0].rstrip(".")
            said = "" if "PGRES_" in reason else f": {brief}"  # libpq's words for having no reason
            way_out = "If this lasts, check the network and that server's log."
            return DatabaseError(f"Lost the connection to {self.label}{said}. {way_out}", code, reason)
        said = reason
        if code.startswith(_CLASSES_THAT_QUOTE_VALUES):
            said = f"{type(error).__name__}, SQLSTATE {code} (the server's log has the text, which may quote a value)"
        kind = PermanentDatabaseError if code.startswith(_PERMANENT_CLASSES) else DatabaseError
        return kind(f"A query failed in {self.label}: {said}", code, reason)


class _Blocks(io.RawIOBase):
    def __init__(self, sink: Callable[[bytes], object]) -> None:
        self._sink = sink

    def writable(self) -> bool:
        return True

    def write(self, block: Any) -> int:
        self._sink(bytes(block))
        return len(block)


def _type_modifier(column: Any) -> int:
    """Puts together again what psycopg2 took apart, for the types whose modifier reaches a receiver."""
    if column.type_code == _NUMERIC and column.precision not in (None, 0xFFFF):
        return int(column.precision << 16 | column.scale) + TYPMOD_HEADER
    if column.type_code in _BOUNDED_TEXT and column.internal_size > 0:
        return int(column.internal_size) + TYPMOD_HEADER
    return -1


def as_json(value: object) -> psycopg2.extras.Json:
    return psycopg2.extras.Json(value)
