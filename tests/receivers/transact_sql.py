"""What stands in for SQL Server and ASE: a real client, whose batches reach H2 through a TDS stub.

H2 has no control flow, so IF, THROW, the transaction count and the last error are kept here.
"""

import os
import re
from typing import ClassVar

from etl_feed.engine.model.sqltext import identifier
from sandbox import tools
from sandbox.processes import LOOPBACK, run
from tests.receivers.base import LoadError, load_command, require_success
from tests.receivers.client_rules import QUOTED
from tests.receivers.stand_in import LINKS, LITERAL, StandIn, outside_quotes, unquoted
from tests.receivers.tds_stub import TdsStub

_STATEMENT_START = r"\n(?=(?:ALTER|BEGIN|COMMIT|CREATE|DELETE|EXECUTE|IF|INSERT|LOCK|MERGE|SET|THROW|UPDATE)\b)"
_FULL_NAME = "TABLE_SCHEMA || '.' || TABLE_NAME"
_IS_TABLE = f"{{}} IN (TABLE_NAME, {_FULL_NAME})"
_HAS_TABLE = f"(SELECT {_FULL_NAME} FROM INFORMATION_SCHEMA.TABLES WHERE {_IS_TABLE})"
_HAS_COLUMN = f"(SELECT 1 FROM INFORMATION_SCHEMA.COLUMNS WHERE {_IS_TABLE} AND COLUMN_NAME = {{}})"


class _TransactSql(StandIn):
    mode = "MSSQLServer"

    def _run_client(self, path):
        self.batches = []
        self._in_transaction, self._error = False, None
        with TdsStub(self._run_batch) as stub:
            env = {**os.environ, "TDSVER": "7.4", "x": "a variable that must not reach the data"}
            require_success(run(self._command(path, stub.port), env=env, check=False))

    def _run_batch(self, batch):
        self.batches.append(batch)
        statements = iter(re.split(_STATEMENT_START, re.sub(r"^--.*\n", "", batch, flags=re.MULTILINE).strip()))
        for statement in statements:
            if test := re.fullmatch(
                r"IF (.*?)(?:[ \n](DROP TABLE #.*|BEGIN (?:IF .* )?ROLLBACK .* END|RETURN|(?<=\n)SELECT .*))?",
                statement,
            ):
                action = test[2] or next(statements, None)
                if action is None:
                    raise LoadError(f"an IF has no statement: {statement[:200]}")
                if not self._holds(test[1]):
                    continue
                if action == "BEGIN IF @@trancount > 0 ROLLBACK TRANSACTION RETURN END":
                    self._run("ROLLBACK")
                    return
                if action == "RETURN":
                    return
                self._run_statement(action)
            else:
                self._run_statement(statement)

    def _holds(self, condition):
        condition = outside_quotes("@@trancount", str(int(self._in_transaction)), condition)
        return self._run("SELECT 1 WHERE " + outside_quotes("@@error", "1" if self._error else "0", condition))

    def _run_statement(self, statement):
        if statement.startswith("THROW"):
            raise LoadError(statement)
        if dynamic := re.fullmatch(rf"EXECUTE \(({LITERAL})\);?", statement):
            statement = unquoted(dynamic[1])
        if statement.startswith(("BEGIN TRANSACTION", "COMMIT TRANSACTION")):
            self._in_transaction = statement.startswith("BEGIN")
        elif not statement.startswith("SET "):
            self._run_and_print(re.sub("^CREATE TABLE #", "CREATE LOCAL TEMPORARY TABLE #", statement))
        if not self._in_transaction:
            self._run("COMMIT")


def _from_utf16(match):
    return "'" + bytes.fromhex(match[1]).decode("utf-16-le").replace("'", "''") + "'"


def _without_brackets(literal):
    return "'" + literal[2:-2].replace("].[", ".").replace("]]", "]") + "'"


class SqlServerStandIn(_TransactSql):
    """Microsoft's sqlcmd. With `stops_at_errors` off, it acts as a client that ignores `:on error exit`."""

    dialect = "mssql"
    stops_at_errors = True
    rewrites: ClassVar = {
        r"OBJECT_ID\('tempdb\.\.(#\w+)'\)": _HAS_TABLE.format(r"UPPER('\1')"),
        rf"OBJECT_ID\(N({LITERAL})\)": lambda match: _HAS_TABLE.format(_without_brackets(match[1])),
        rf"COL_LENGTH\(N({LITERAL}), N({LITERAL})\)": lambda m: _HAS_COLUMN.format(_without_brackets(m[1]), m[2]),
        rf"SCHEMA_ID\(N({LITERAL})\)": r"(SELECT 1 FROM INFORMATION_SCHEMA.SCHEMATA WHERE SCHEMA_NAME = \1)",
        r"sys.foreign_keys WHERE referenced_object_id": f"{LINKS} WHERE parent",
        " AND parent_object_id IN": " AND child IN",
        r"count_big\(": "count(",
        r"(?<!\.)(\[(?:[^]\n]|]])*+]) COLLATE Latin1_General_100_BIN2 =": r"UTF8TOSTRING(STRINGTOUTF8(\1)) =",
        r"CAST\(0x(\w*) AS varchar\(max\)\)": r"UTF8TOSTRING(X'\1')",
        r"\[((?:[^]\n]|]])*+)]": lambda match: identifier(match[1].replace("]]", "]")),
        r"DATALENGTH\(": "OCTET_LENGTH(",
        r"datetimeoffset(\(\d\))?": r"timestamp\1 with time zone",
        r" COLLATE \w+| NONCLUSTERED": "",
        r"\n\+ ": " || ",
        # Left alone, H2 would read these bytes as UTF-8.
        r"CAST\(0x(\w*) AS nvarchar\(max\)\)": _from_utf16,
    }

    def _command(self, path, port):
        program, *arguments = load_command(path, SERVER=f"{LOOPBACK},{port}")
        if not self.stops_at_errors:
            lenient = path.with_name("lenient.sql")
            lenient.write_text(path.read_text().replace(":on error exit", ":on error ignore"))
            arguments = [lenient if word == str(path) else word for word in arguments if word != "-b"]
        return [tools.program("sql-clients", program), *arguments, "-U", "tenant", "-P", "unused", "-N", "disable"]


class SybaseStandIn(_TransactSql):
    """FreeTDS's fisql, which splits batches as isql does. As in ASE, a failed statement does not end its batch."""

    dialect = "sybase"
    rewrites: ClassVar = {
        rf"\(SELECT 1 FROM syscolumns WHERE id = object_id\(({LITERAL})\) AND name = ({LITERAL})\)": (
            _HAS_COLUMN.format(r"\1", r"\2")
        ),
        rf"object_id\(({LITERAL})\)": _HAS_TABLE.format(r"\1"),
        r"sysreferences WHERE reftabid": f"{LINKS} WHERE parent",
        " AND tableid IN": " AND child IN",
        r"count_big\(": "count(",
        rf"compare\(({QUOTED}), (.*?), 'binary'\) = 0": r"STRINGTOUTF8(\1) = STRINGTOUTF8(\2)",
        r"\buni(varchar|char|text)\b": r"\1",
        r"\bbig(datetime|time)\b": lambda match: "time(6)" if match[1] == "time" else "timestamp(6)",
        r"^INSERT #": "INSERT INTO #",
        rf"^UPDATE ((?:(?:{QUOTED})\.?)+) SET (.*)\nFROM \1, (#\w+) WHERE (.*)": (
            r"MERGE INTO \1 USING \3 ON (\4) WHEN MATCHED THEN UPDATE SET \2"
        ),
    }

    def _command(self, path, port):
        _program, *arguments = load_command(path, SERVER=f"{LOOPBACK}:{port}")
        arguments.remove("--retserverror")  # fisql always does this
        return [tools.program("sql-clients", "fisql"), *arguments, "-P", "unused"]

    def _run_client(self, path):
        self._has_quit = False
        super()._run_client(path)

    def _run_batch(self, batch):
        if self._has_quit:
            raise ConnectionAbortedError
        super()._run_batch(batch)

    def _run_statement(self, statement):
        if re.match(r"BEGIN ROLLBACK TRANSACTION RAISERROR .* syb_quit\(\)", statement):
            self._has_quit = True
            raise LoadError(self._error or statement)
        try:
            super()._run_statement(statement)
            self._error = None
        except LoadError as error:
            self._error = error
