"""What every receiver offers, and how its rows are compared with the source's."""

import contextlib
import re
import shlex
from abc import ABC, abstractmethod
from collections import Counter

from etl_feed.engine.model.sqltext import identifier


class LoadError(Exception):
    """The client or the database refused a file."""


class Receiver(ABC):
    """An empty database of a tenant's."""

    dialect: str  # the db_type, or the format

    @property
    def settings(self):
        """The feed settings that make files for this receiver."""
        return {"db_type": self.dialect}

    @abstractmethod
    def load(self, path):
        """Load a delivered file as its header says, and return what the client printed. Raises LoadError."""

    @abstractmethod
    def execute(self, statement):
        """Run and commit one statement of standard SQL."""

    @abstractmethod
    def rows(self, table):
        """A dict a row. Values are None or text that Postgres can read, so bytes are `\\x00ff`."""

    def quote(self, name):
        """How this receiver's own SQL names one of our tables or columns."""
        return identifier(name)

    def stored(self, pg_type, value):
        """A Postgres expression for what the receiver is documented to keep of a source value."""
        return value

    def close(self):  # noqa: B027
        pass


def as_text(value):
    if isinstance(value, bytes):
        return "\\x" + value.hex()
    return None if value is None else str(value)


def load_command(path, **placeholders):
    """The words of the command that a script's header names, with FILE and other placeholders filled in."""
    with path.open("rb") as script:
        header = script.read(2000).decode(errors="replace")
    command = re.search(r"^-- Load with: ([^(\n]+)", header, re.MULTILINE)[1]
    return [str({"FILE": path, **placeholders}.get(word, word)) for word in shlex.split(command)]


def require_success(result):
    if result.returncode:
        raise LoadError(f"status {result.returncode}: {result.stdout[-500:]}{result.stderr[-1500:]}")
    return result.stdout + result.stderr


def assert_same_rows(receiver, source, table, where="true"):
    """The receiver holds the rows of a source table that meet `where`, and no others. Returns their number.

    Postgres reads the receiver's values back into the source's types, less any length or scale that would round them.
    """
    with contextlib.closing(source.connect()) as connection, connection.cursor() as cursor:
        cursor.execute(_COLUMNS, [identifier(table)])
        types = dict(cursor.fetchall())
        expected = [_spelling(kind, receiver.stored(kind, identifier(name))) for name, kind in types.items()]
        cursor.execute(f"SELECT {', '.join(expected)} FROM {identifier(table)} WHERE {where}")
        wanted = Counter(cursor.fetchall())

        rows = [{name.upper(): value for name, value in row.items()} for row in receiver.rows(table)]
        assert all(row.keys() == {name.upper() for name in types} for row in rows), f"{table} has other columns"
        columns = []
        for name, kind in types.items():
            values = [row[name.upper()] for row in rows]
            cursor.execute(f"SELECT {_spelling(kind, 'v')} FROM unnest(%s::text[]) AS v", [values])
            columns.append([value for (value,) in cursor.fetchall()])
        found = Counter(zip(*columns, strict=True))
    if found != wanted:
        raise AssertionError(f"{table}: lacks {_sample(wanted - found)}\nbut holds {_sample(found - wanted)}")
    return len(rows)


_COLUMNS = """
    SELECT attname, format_type(CASE typtype WHEN 'd' THEN typbasetype ELSE atttypid END, -1)
    FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid
    WHERE attrelid = %s::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum
"""


def _spelling(pg_type, value):
    """One spelling for equal values: 1.50 and 1.5, 0 and -0."""
    typed = f"({value})::{pg_type}"
    if pg_type == "numeric":
        return f"trim_scale({typed})::text"
    if pg_type == "numeric[]":
        return f"regexp_replace({typed}::text, '(\\.\\d*[1-9])0+\\M|\\.0+\\M', '\\1', 'g')"
    if pg_type in ("real", "double precision"):
        return f"({typed} + 0::{pg_type})::text"
    return f"{typed}::text"


def _sample(rows):
    shown = [tuple(value and value[:80] for value in row) for row in list(rows)[:3]]
    return f"{rows.total()} rows, such as {shown!a}"
