"""Rows as text, and how they are recognised in a file of any format.

Every write gives its row a new `mark`, such as <line/9100002,1/57>: its table, its key and a serial number. A row
without a key has the serial number in place of one, and shares its mark only with its exact copies.
"""

import re

import psycopg2.extensions

from tests.history.plan import IGNORED

TOO_LARGE = 2**40  # for the receiver's `counter`
_MARK = re.compile(r"<(\w+)/([^/<>]+)/\d+>")
_KEY = re.compile(r"\bperson-\d+|\b91000\d\d\b")
_AS_TEXT = psycopg2.extensions.new_type((20, 23, 1184), "AS_TEXT", lambda value, cursor: value)


class Session:
    """One connection that stays open, since a history has hundreds of statements."""

    def __init__(self, database, *, autocommit=True):
        self.connection = database.connect(autocommit=autocommit)
        psycopg2.extensions.register_type(_AS_TEXT, self.connection)
        self.cursor = self.connection.cursor()
        self.execute, self.close = self.cursor.execute, self.connection.close

    def rows(self, query):
        self.execute(query)
        names = [column.name for column in self.cursor.description]
        return [dict(zip(names, values, strict=True)) for values in self.cursor]


def comparable(row, options):
    """Without NULLs, so that a row stays the same when its table gains an empty column."""
    ignored = IGNORED if "ignore_changes" in options else None
    return {name: value for name, value in row.items() if value is not None and name != ignored}


def key_of(row):
    return _MARK.fullmatch(row["mark"])[2]


def is_unfit(row):
    return row["counter"] == str(TOO_LARGE)


def keys_sent(text, table):
    """Once for each time that a row is in the file."""
    return [key for name, key in _MARK.findall(text) if name == table]


def traces(text):
    """All that tells of a row: marks, secrets and keys."""
    return {match[0] for match in _MARK.finditer(text)} | set(_KEY.findall(text))
