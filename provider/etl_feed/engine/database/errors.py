"""The driver's failures as our errors, which say whether to try again and what to look at."""

import re
import sys
from contextlib import suppress
from types import TracebackType
from typing import Any

import psycopg2

from etl_feed.engine.model.errors import EtlFeedError, PermanentError

_REFUSED_LOGIN = (
    *("authentication failed", "does not exist", "pg_hba.conf", "no password", "permission denied"),
    *("not permitted to log in", "no such database", "no such user"),
)
_NO_SERVER = ("Connection refused", "could not translate", "timeout expired", "timed out", "No route", "unreachable")
_LAST_WORDS = re.compile(r"^[^\s:]+ ?:  (.+)")  # after FATAL, in the server's language
_CONFLICT = "conflict with recovery"
_STANDBY_ADVICE = "On that standby, turn `hot_standby_feedback` on, or raise `max_standby_streaming_delay`."
_PERMANENT_CLASSES = ("0A", "21", "22", "25006", "28", "3F", "42", "P0")
_CLASSES_THAT_QUOTE_VALUES = ("22", "23", "P0")


class DatabaseError(EtlFeedError):
    code = "database"  # or the SQLSTATE, if the server gave one

    def __init__(self, message: str, code: str | None = None, reason: str = "") -> None:
        super().__init__(message, code=code)
        self.reason = reason  # the server's own words, which may quote a value


class PermanentDatabaseError(DatabaseError, PermanentError):
    pass


def connect_error(error: psycopg2.Error, label: str) -> DatabaseError:
    reason = " ".join(str(error).split())
    failure = f"Cannot connect to {label}: {reason.rstrip('.')}."
    if isinstance(error, psycopg2.ProgrammingError) or any(sign in reason for sign in _REFUSED_LOGIN):
        return PermanentDatabaseError(f"{failure} Correct the connection, or its role's rights.")
    if any(sign in reason for sign in _NO_SERVER):
        return DatabaseError(f"{failure} If this lasts, check its host and port, and the network.")
    return DatabaseError(f"{failure} If this lasts, look in that server's log.")


def query_error(error: psycopg2.Error, label: str, connection: Any) -> DatabaseError:
    code = error.pgcode
    reason = " ".join((error.diag.message_primary or str(error)).split())
    if connection.closed or (code or "").startswith(("08", "57P")):
        why = _why_lost(connection)
        return DatabaseError(f"Lost the connection to {label}{why}", code, reason)
    if code is None:  # the driver's own
        return DatabaseError(f"A query to {label} failed on this host: {reason}", reason=reason)
    said = reason
    if code.startswith(_CLASSES_THAT_QUOTE_VALUES):
        said = f"{type(error).__name__}, SQLSTATE {code} (the server's log has the text, which may quote a value)"
    if _CONFLICT in reason:
        said = f"{reason}. {_STANDBY_ADVICE}"
    if "has not been populated" in reason:
        said = f"{reason}. Fill it with REFRESH MATERIALIZED VIEW; the tenant keeps its rows meanwhile."
    kind = PermanentDatabaseError if code.startswith(_PERMANENT_CLASSES) else DatabaseError
    return kind(f"A query failed in {label}: {said}", code, reason)


def _why_lost(connection: Any) -> str:
    """psycopg2's error drops the last words of the server or the pooler, which libpq still has."""
    with suppress(psycopg2.Error):
        if last_words := _LAST_WORDS.search(connection.info.error_message or ""):
            said = last_words[1].rstrip(".")
            return f": {said}. {_STANDBY_ADVICE if _CONFLICT in said else 'The next attempt starts again.'}"
    return ", which gave no reason. If this lasts, look in that server's log, and for what cuts connections on the way."


def _hide_stray_traceback(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    """When a session ends in the middle of a COPY, psycopg2 prints an error of its own making before it raises."""
    if not (isinstance(error, SystemError) and isinstance(error.__cause__, psycopg2.Error)):
        _print_traceback(kind, error, trace)


_print_traceback, sys.excepthook = sys.excepthook, _hide_stray_traceback
