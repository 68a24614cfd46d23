"""Receivers that are the real thing, loaded by their own clients."""

import contextlib
import copy
import secrets
import sqlite3
from dataclasses import replace

import pymysql

from sandbox import tools
from sandbox.processes import run
from tests.receivers.base import Receiver, as_text, load_command, require_success


class PostgresReceiver(Receiver):
    dialect = "postgres"

    def __init__(self, database):
        self.database = database

    def load(self, path):
        program, *arguments = load_command(path, DATABASE=self.database.uri)
        return require_success(run([tools.program("postgres", program), *arguments], check=False))

    def connect(self):
        connection = self.database.connect()
        connection.autocommit = True
        return connection

    def execute(self, statement):
        self.database.execute(statement)

    def as_writer(self, login):
        """The same database, for a new login that may only read and write the rows of today's tables."""
        self.execute(f"""
            CREATE ROLE {login} LOGIN PASSWORD '{login}';
            GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO {login}
        """)
        return PostgresReceiver(replace(self.database, user=login, password=login))

    def rows(self, table):
        with contextlib.closing(self.database.connect()) as connection, connection.cursor() as cursor:
            cursor.execute(f"SELECT * FROM {self.quote(table)} LIMIT 0")
            names = [column.name for column in cursor.description]
            cursor.execute(
                f"SELECT {', '.join(self.quote(name) + '::text' for name in names)} FROM {self.quote(table)}"
            )
            return [dict(zip(names, row, strict=True)) for row in cursor]


class MySqlReceiver(Receiver):
    """A database in MySQL or MariaDB. Its default character set is Latin-1, on which no script may depend."""

    dialect = "mysql"

    def __init__(self, server):
        self._server, self._login = server, "root"
        self._name = f"db_{secrets.token_hex(4)}"
        self._connection = pymysql.connect(
            unix_socket=str(server.socket), user="root", autocommit=True, conv={}, ssl_disabled=True
        )
        self.execute(f"CREATE DATABASE {self._name} CHARACTER SET latin1")
        self._connection.select_db(self._name)

    def load(self, path):
        _program, *arguments, _redirect, _file = load_command(path, DATABASE=self._name)
        with path.open("rb") as script:
            return require_success(self._server.client(f"--user={self._login}", *arguments, stdin=script, check=False))

    def connect(self):
        socket = str(self._server.socket)
        return pymysql.connect(unix_socket=socket, user="root", database=self._name, autocommit=True, ssl_disabled=True)

    def execute(self, statement):
        with self._connection.cursor() as cursor:
            cursor.execute(statement)

    def rows(self, table):
        with self._connection.cursor() as cursor:
            cursor.execute(f"SELECT * FROM {self.quote(table)}")
            return _as_dicts(cursor)

    def as_writer(self, login):
        self.execute(f"CREATE USER {login}@localhost")
        self.execute(f"GRANT SELECT, INSERT, UPDATE, DELETE ON {self._name}.* TO {login}@localhost")
        writer = copy.copy(self)
        writer._login = login
        return writer

    def quote(self, name):
        return "`" + name.replace("`", "``") + "`"

    def close(self):
        self.execute(f"DROP DATABASE {self._name}")
        self._connection.close()


class SqliteReceiver(Receiver):
    """Foreign keys are on, which the shell does not do by itself."""

    dialect = "sqlite"

    def __init__(self, folder):
        self._file = folder / f"receiver-{secrets.token_hex(4)}.db"

    def load(self, path):
        program, *arguments, _redirect, _file = load_command(path, DATABASE=self._file)
        command = [tools.program("sqlite", program), "-cmd", "PRAGMA foreign_keys = ON", *arguments]
        with path.open("rb") as script:
            return require_success(run(command, stdin=script, cwd=self._file.parent, check=False))

    def execute(self, statement):
        with contextlib.closing(sqlite3.connect(self._file, isolation_level=None)) as connection:
            connection.execute(statement)

    def rows(self, table):
        with contextlib.closing(sqlite3.connect(self._file)) as connection:
            return _as_dicts(connection.execute(f"SELECT * FROM {self.quote(table)}"))


def _as_dicts(cursor):
    names = [column[0] for column in cursor.description]
    return [dict(zip(names, map(as_text, row), strict=True)) for row in cursor]
