"""A Postgres connection whose failures are our errors, and whose calls can be stopped."""

import os
import secrets
import socket
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from datetime import timedelta
from functools import partial
from typing import IO, Any, Self, TypeVar

import psycopg2
import psycopg2.extras

from etl_feed.engine.database.blocks import BLOCK_SIZE, indexed_blocks, line_blocks
from etl_feed.engine.database.errors import DatabaseError, connect_error, query_error
from etl_feed.engine.model.cancellation import Cancellation
from etl_feed.engine.model.errands import Errand, Supervisor
from etl_feed.engine.model.errors import PermanentError
from etl_feed.engine.model.sqltext import BINARY_COPY, literal

T = TypeVar("T")
Arguments = Sequence[Any] | Mapping[str, Any] | None

# Keepalives turn a peer that vanished into an error within about two minutes.
_CONNECT_DEFAULTS = {
    "application_name": "etl-feed",
    "connect_timeout": 30,
    "keepalives_idle": 60,
    "keepalives_interval": 10,
    "keepalives_count": 6,
}
_SETTINGS = {
    # Values pass through as Postgres's own text, so everything that shapes that text is pinned.
    "TimeZone": "UTC",
    "DateStyle": "ISO, YMD",
    "IntervalStyle": "iso_8601",
    "extra_float_digits": 3,
    "bytea_output": "hex",
    "standard_conforming_strings": "on",
    "statement_timeout": 0,
    "jit": "off",
    "tcp_keepalives_idle": 60,
    "tcp_keepalives_interval": 10,
    "tcp_keepalives_count": 6,
}
# psycopg2 cannot read ISO 8601 intervals; pydantic can.
_INTERVAL_AS_TEXT = psycopg2.extensions.new_type((1186,), "INTERVAL_AS_TEXT", lambda value, _: value)
_NUMERIC, _BOUNDED_TEXT = 1700, (1042, 1043)
TYPMOD_HEADER = 4
_OLDEST_SERVER, _HAS_TRANSACTION_TIMEOUT = 14, 17
_SECONDS_TO_FINISH, _SECONDS_TO_CANCEL = 5, 3
# By name, since behind a pooler or a balancer a process id may by now be another client's.
_CANCEL = "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE application_name = %s"
_WITHHELD = ("0A", "42", "55000", "XX000")  # not supported, not granted or absent, not in this set-up, no reason given
_SILENT = "query_timeout"


class Database:
    """A call outside `transaction` is a transaction of its own. With a `cancellation`, signals are handled meanwhile.

    Our settings and the given ones last for each transaction only, so a pooler may pass the session on in between.
    """

    def __init__(
        self,
        label: str,
        keywords: Mapping[str, Any],
        cancellation: Cancellation | None = None,
        settings: Mapping[str, object] | None = None,
    ) -> None:
        self.label = label
        self._cancellation = cancellation
        self._keywords = {**_CONNECT_DEFAULTS, **keywords, "client_encoding": "UTF8"}
        self._in_transaction = False
        self._put_off = ""  # goes along with the transaction's next statement, which saves a round trip
        self._keeps_session = False
        self._patience: timedelta | None = None
        self._hurry: Cancellation | None = None
        self._silent_seconds = 0
        self._refused: set[str] = set()
        self._connection = self._connect()
        self._supervisor = Supervisor("etl-feed-sql")
        release = self._connection.server_version // 10_000
        if release < _OLDEST_SERVER:
            self.close()
            raise PermanentError(f"The server of {label} is too old. Use Postgres {_OLDEST_SERVER} or later.")
        # Postgres cuts a name at 63 bytes, and spells other letters than ASCII's in its own way.
        name = str(self._keywords["application_name"]).encode("ascii", "replace").decode()
        self._name = f"{name[:50]} {secrets.token_hex(6)}"
        self.settings: dict[str, object] = {**_SETTINGS, **(settings or {}), "application_name": self._name}
        if release >= _HAS_TRANSACTION_TIMEOUT:
            self.settings["transaction_timeout"] = 0

    def _connect(self) -> Any:
        try:
            connection = psycopg2.connect(**self._keywords)
        except psycopg2.Error as error:
            raise connect_error(error, self.label) from None
        connection.autocommit = True
        psycopg2.extensions.register_type(_INTERVAL_AS_TEXT, connection)
        return connection

    def keep_session(self) -> None:
        """For session locks and temporary tables: make the settings last, and never connect again."""
        self._keeps_session = True
        self.execute(_set("SESSION", {**self.settings, "idle_session_timeout": 0}))

    def is_behind_pooler(self) -> bool:
        """A pooler greets its clients with a process id that it made up."""
        return bool(self.backend_pid != self._connection.get_backend_pid())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._supervisor.close()
        self._connection.close()

    def limit_waiting(self, patience: timedelta, hurry: Cancellation | None = None) -> None:
        """Give up a call that stays silent for so long or, once `hurry` is cancelled, for a few seconds."""
        self._patience, self._hurry = patience, hurry

    @property
    def backend_pid(self) -> int:
        return int(self.value("SELECT pg_backend_pid()"))

    @property
    def encoding(self) -> str:
        return str(self._connection.get_parameter_status("server_encoding"))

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
        return int(self._call(lambda cursor: cursor.execute(self._next(sql), arguments) or cursor.rowcount))

    def rows(self, sql: str, arguments: Arguments = None) -> list[tuple[Any, ...]]:
        return self._call(lambda cursor: cursor.execute(self._next(sql), arguments) or list(cursor))

    def records(self, sql: str, arguments: Arguments = None) -> list[dict[str, Any]]:
        def fetch(cursor: Any) -> list[dict[str, Any]]:
            cursor.execute(self._next(sql), arguments)
            names = [column.name for column in cursor.description]
            return [dict(zip(names, row, strict=True)) for row in cursor]

        return self._call(fetch)

    def value(self, sql: str, arguments: Arguments = None) -> Any:
        """The first column of the first row, or None."""
        rows = self.rows(sql, arguments)
        return rows[0][0] if rows else None

    def value_if_allowed(self, sql: str) -> Any:
        """None if the server withholds what the query calls. The transaction goes on, and we do not ask again."""
        if sql in self._refused:
            return None
        with self.transaction():
            try:
                value = self.value(f"SAVEPOINT optional; {sql}")
            except DatabaseError as error:
                if not error.code.startswith(_WITHHELD):
                    raise
                self._refused.add(sql)
                self.execute("ROLLBACK TO optional; RELEASE optional")
                return None
            self._put_off += "RELEASE optional; "
            return value

    def result_types(self, query: str) -> list[tuple[int, int]]:
        """Each column's type and type modifier."""
        columns = self._call(lambda cursor: cursor.execute(self._next(f"{query} LIMIT 0")) or cursor.description)
        return [(column.type_code, _type_modifier(column)) for column in columns]

    def copy_out(self, statement: str, sink: Callable[[bytes], object]) -> int:
        """Hand COPY's output to `sink` in blocks of whole rows, and return the number of rows."""

        def take(block: bytes) -> None:
            self._silent_seconds = 0
            sink(block)

        def copy(cursor: Any) -> int:
            with (indexed_blocks if statement.endswith(f"({BINARY_COPY})") else line_blocks)(take) as file:
                cursor.copy_expert(self._next(statement), file)
            return int(cursor.rowcount)

        return self._call(copy)

    def copy_in(self, statement: str, content: IO[bytes]) -> None:
        self._call(lambda cursor: cursor.copy_expert(self._next(statement), content, BLOCK_SIZE))

    @contextmanager
    def transaction(self, *, commit: bool = True) -> Iterator[None]:
        """A transaction inside another is a part of it."""
        if self._in_transaction:
            yield
            return
        self._in_transaction = True
        try:
            self._begin()
            yield
            self.execute("COMMIT" if commit else "ROLLBACK")
        except BaseException:
            with suppress(psycopg2.Error):  # a failed rollback must not hide its cause
                if self._connection.get_transaction_status() != psycopg2.extensions.TRANSACTION_STATUS_IDLE:
                    self._connection.cursor().execute("ROLLBACK")
            raise
        finally:
            self._in_transaction, self._put_off = False, ""

    def _next(self, sql: str) -> str:
        put_off, self._put_off = self._put_off, ""
        return put_off + sql

    def _begin(self) -> None:
        if self._keeps_session:
            self._put_off = "BEGIN; "
            return
        begin = f"BEGIN; {_set('LOCAL', self.settings)}"
        try:
            self.execute(begin)
        except DatabaseError as error:
            if not self._connection.closed or error.code == _SILENT:
                raise
            # A server or a pooler may end an idle session, and we kept nothing in it.
            self._connection = self._connect()
            self.execute(begin)

    def _call(self, work: Callable[[Any], T]) -> T:
        if not (self._in_transaction or self._keeps_session):
            with self.transaction():
                return self._call(work)
        try:
            cursor = self._connection.cursor()
            if self._cancellation is None and self._patience is None:
                return work(cursor)
            return self._call_supervised(lambda: work(cursor))
        except psycopg2.Error as error:
            if self._cancellation:
                self._cancellation.check()
            raise query_error(error, self.label, self._connection) from None

    def _call_supervised(self, work: Callable[[], T]) -> T:
        call = Errand(work)
        abort = partial(self._abort, call)
        self._silent_seconds = 0  # counted, so that a process that was frozen does not blame the server
        with self._cancellation.interrupting(abort) if self._cancellation else nullcontext():
            return self._supervisor.carry_out(call, self._count_silence, abort)

    def _count_silence(self) -> None:
        self._silent_seconds += 1
        if self._hurry and self._silent_seconds >= _SECONDS_TO_FINISH:
            self._hurry.check()
        if self._patience and self._silent_seconds >= self._patience.total_seconds():
            raise DatabaseError(
                f"Nothing came from {self.label} for {self._silent_seconds:,} s. The next attempt starts again; "
                "if its queries do take that long, raise `query_timeout`.",
                _SILENT,
            )

    def _abort(self, call: Errand[Any]) -> None:
        """Stop the query, and free the caller even if the server cannot be reached."""

        def ask_server() -> None:
            # psycopg2's own cancel() would keep the interpreter's lock for as long as the server is silent.
            with suppress(psycopg2.Error), closing(psycopg2.connect(**self._keywords)) as other:
                other.cursor().execute(_CANCEL, [self._name])

        with suppress(psycopg2.Error, OSError), socket.socket(fileno=os.dup(self._connection.fileno())) as link:
            threading.Thread(target=ask_server, daemon=True).start()
            if not call.wait(_SECONDS_TO_CANCEL):
                link.shutdown(socket.SHUT_RDWR)


def _set(scope: str, settings: Mapping[str, object]) -> str:
    return "; ".join(f"SET {scope} {name} = {literal(value)}" for name, value in settings.items())


def _type_modifier(column: Any) -> int:
    """Puts together again what psycopg2 took apart, for the types whose modifier reaches a receiver."""
    if column.type_code == _NUMERIC and column.precision not in (None, 0xFFFF):
        return int(column.precision << 16 | column.scale) + TYPMOD_HEADER
    if column.type_code in _BOUNDED_TEXT and column.internal_size > 0:
        return int(column.internal_size) + TYPMOD_HEADER
    return -1


def as_json(value: object) -> psycopg2.extras.Json:
    return psycopg2.extras.Json(value)
