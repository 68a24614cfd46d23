"""What stands in for Oracle and Db2: their clients as documented, in front of H2."""

import re
import secrets
from abc import abstractmethod
from typing import ClassVar

from etl_feed.engine.model.sqltext import identifier
from tests.receivers.base import LoadError, Receiver, load_command
from tests.receivers.client_rules import QUOTED, broken_rules

LITERAL = r"'(?:[^']|'')*+'"

# The real servers check foreign keys when a statement ends. H2 does not let a row refer to one of the same statement,
# so its own check is off, and these queries do it for keys of one column.
_FOREIGN_KEYS = """
    SELECT c.TABLE_NAME "child", c.COLUMN_NAME "column", p.TABLE_NAME "parent", p.COLUMN_NAME "key"
    FROM INFORMATION_SCHEMA.REFERENTIAL_CONSTRAINTS r
    JOIN INFORMATION_SCHEMA.KEY_COLUMN_USAGE c ON c.CONSTRAINT_NAME = r.CONSTRAINT_NAME
    JOIN INFORMATION_SCHEMA.KEY_COLUMN_USAGE p ON p.CONSTRAINT_NAME = r.UNIQUE_CONSTRAINT_NAME
"""
# In place of each server's own list of foreign keys.
LINKS = """(SELECT c.TABLE_SCHEMA || '.' || c.TABLE_NAME child, p.TABLE_SCHEMA || '.' || p.TABLE_NAME parent,
    c.TABLE_NAME child_name, p.TABLE_SCHEMA parent_schema, p.TABLE_NAME parent_name
    FROM INFORMATION_SCHEMA.REFERENTIAL_CONSTRAINTS r
    JOIN INFORMATION_SCHEMA.TABLE_CONSTRAINTS c ON c.CONSTRAINT_NAME = r.CONSTRAINT_NAME
    JOIN INFORMATION_SCHEMA.TABLE_CONSTRAINTS p ON p.CONSTRAINT_NAME = r.UNIQUE_CONSTRAINT_NAME) links"""
_ORPHANS = """
    SELECT 1 FROM "{child}" c LEFT JOIN "{parent}" p ON p."{key}" = c."{column}"
    WHERE c."{column}" IS NOT NULL AND p."{key}" IS NULL
"""


def outside_quotes(pattern, replacement, text):
    """Like re.sub, but no match starts inside a literal or a quoted name."""
    if not re.search(pattern, text):
        return text

    def replace(match):
        if match["quoted"] is not None:
            return match[0]
        return replacement(match) if callable(replacement) else match.expand(replacement)

    return re.sub(f"(?:{pattern})|(?P<quoted>{QUOTED})", replace, text)


def unquoted(literal):
    return literal[1:-1].replace("''", "'")


class StandIn(Receiver):
    """H2 runs each statement, after the `rewrites` that its mode needs."""

    mode: str
    rewrites: ClassVar[dict] = {}

    def __init__(self, h2):
        self._h2 = h2
        self._name = secrets.token_hex(4)
        self._orphan_queries = []
        h2.connect(self._name, self.mode)

    @abstractmethod
    def _run_client(self, path): ...

    def load(self, path):
        self._h2.run("SET REFERENTIAL_INTEGRITY FALSE")
        self._orphan_queries = [_ORPHANS.format(**key) for key in self._h2.run(_FOREIGN_KEYS)]
        self._printed = []
        try:
            self._run_client(path)
        except LoadError as error:
            raise LoadError("\n".join([*self._printed, str(error)])) from None
        finally:
            self._h2.connect(self._name, self.mode)
        broken = broken_rules(self.dialect, path.read_bytes().rpartition(b"\n")[0])  # a test may have cut the last line
        assert not broken, broken
        return "\n".join(self._printed)

    def execute(self, statement):
        self._h2.run(statement)
        self._h2.run("COMMIT")

    def rows(self, table):
        return self._h2.run(f"SELECT * FROM {self.quote(table)}")

    def close(self):
        self._h2.run("SHUTDOWN")

    def while_waiting_for_the_lock(self):
        """H2 has one session here, so a test puts in this place what another load would do."""

    def _run(self, statement):
        if re.match(r"LOCK TABLE .* IN EXCLUSIVE MODE|UPDATE .* WITH \(TABLOCKX\)", statement):
            self.while_waiting_for_the_lock()
            return []
        for pattern, replacement in self.rewrites.items():
            statement = outside_quotes(pattern, replacement, statement)
        rows = self._h2.run(statement)
        self._changed = self._h2.changed
        if not statement.startswith("INSERT INTO #") and any(map(self._h2.run, self._orphan_queries)):
            raise LoadError(f"a foreign key is broken after {statement[:200]}")
        return rows

    def _run_and_print(self, statement):
        self._printed += [value for row in self._run(statement) for value in row.values()]

    def _run_unless(self, h2_error, ddl):
        try:
            self._run(ddl)
        except LoadError as error:
            if not re.match(h2_error, str(error)):
                raise


class _FoldsNamesUp(StandIn):
    def quote(self, name):
        return identifier(name.upper() if re.fullmatch("[a-z][a-z0-9_]*", name) else name)


_COLUMN_EXISTS = "Duplicate column name"


def _joined_literals(text):
    return "".join(map(unquoted, re.findall(LITERAL, text)))


def _unistr(match):
    parts = re.split(r"\\([0-9a-f]{4})", match[1])
    assert "\\" not in "".join(parts[::2]), "UNISTR knows only escapes of four digits"
    parts[::2] = [text.encode("utf-16-be") for text in parts[::2]]
    parts[1::2] = map(bytes.fromhex, parts[1::2])
    units = [b"\0'\0'" if position % 2 and part == b"\0'" else part for position, part in enumerate(parts)]
    return b"".join(units).decode("utf-16-be")


class OracleStandIn(_FoldsNamesUp):
    """SQL*Plus goes on after an error and commits when it ends, unless the script says otherwise.

    H2 has no PL/SQL, so the kinds of block that scripts hold are read here.
    """

    dialect = "oracle"
    mode = "Oracle"
    rewrites: ClassVar = {
        r"CAST\(NULL AS number\)": "NULL",  # H2 would make the column a decimal float
        r"(-?[0-9][0-9.e+-]*+)d\b": r"CAST('\1' AS double)",
        r"\(([0-9]+) char\)": lambda match: f"({int(match[1]) * 2})",  # H2 counts UTF-16 units
        rf"TO_CHAR\(UNISTR\(({LITERAL})\)\)": _unistr,
        r"RAWTOHEX\(TO_CHAR\(": "RAWTOHEX(STRINGTOUTF8(",
        r"SYS_CONTEXT\('USERENV', 'CURRENT_SCHEMA'\)": "CURRENT_SCHEMA",
        r"all_objects WHERE owner = (.*?) AND object_name = (.*) AND object_type IN \(.*?\)": (
            r"INFORMATION_SCHEMA.TABLES WHERE TABLE_SCHEMA = \1 AND TABLE_NAME = \2"
        ),
        r"all_constraints p JOIN .*\nWHERE p.owner = (.*?) AND p.table_name": (
            rf"{LINKS} WHERE parent_schema = \1 AND parent_name"
        ),
        r"\bc\.table_name =": "child_name =",
    }

    _UNIT = re.compile(
        r"^(?P<setting>(?:--|SET |WHENEVER |EXIT).*)\n"
        r"|^(?P<block>(?:BEGIN|DECLARE)\n(?:.*\n)*?)/\n"
        r"|^(?P<sql>(?:.*\n)*?.*?)(?:;|\n/)\n"
        r"|(?s:.+)",  # a statement without its end is never run
        re.MULTILINE,
    )

    def stored(self, pg_type, value):
        may_be_empty = pg_type in ("text", "character varying", "bytea", "tsvector")
        return f"NULLIF({value}, '')" if may_be_empty else value

    def _run_client(self, path):
        settings, on_error = set(), "CONTINUE"
        for unit in self._UNIT.finditer(path.read_text()):
            settings.add(unit["setting"])
            if (unit["setting"] or "").startswith("WHENEVER SQLERROR "):
                on_error = unit["setting"].removeprefix("WHENEVER SQLERROR ")
            try:
                if unit["block"]:
                    self._run_block(unit["block"])
                elif unit["sql"]:
                    self._run_and_print(unit["sql"])
            except LoadError as error:
                if on_error == "EXIT FAILURE ROLLBACK":
                    raise
                self._printed.append(str(error))
                if on_error == "EXIT SUCCESS ROLLBACK":
                    return
        if "SET EXITCOMMIT OFF" not in settings:
            self._run("COMMIT")

    def _run_block(self, block):
        if ddl := re.fullmatch(
            r"(?s)BEGIN\nEXECUTE IMMEDIATE (.*);\nEXCEPTION .* SQLCODE <> -1430 THEN RAISE.*", block
        ):
            self._run_unless(_COLUMN_EXISTS, _joined_literals(ddl[1]))
            return
        if loop := re.fullmatch(r"(?s)BEGIN\nFOR etl_row IN \(([^\n]*)\) LOOP\n(.*);\nEND LOOP;\nEND;\n", block):
            for row in self._run(loop[1]):
                if loop[2] == "RAISE_APPLICATION_ERROR(-20000, etl_row.etl_feed)":
                    raise LoadError(f"ORA-20000: {row['ETL_FEED']}")
                self._run(_joined_literals(loop[2]))
            return
        declarations, body = re.fullmatch(r"(?s)DECLARE\n(.*?)BEGIN\n(.*);\nEND;\n", block).groups()
        lobs = {name: [] for name in re.findall(r"(\w+) [BC]LOB;", declarations)}
        for step in body.split(";\n"):
            if append := re.fullmatch(r"DBMS_LOB\.APPEND\((\w+), TO_[BC]LOB\((.*)\)\)", step):
                lobs[append[1]].append(append[2])
            elif not re.match(r"DBMS_LOB\.(?:CREATE|FREE)TEMPORARY", step):
                self._run(outside_quotes(rf"\b(?:{'|'.join(lobs)})\b", lambda name: " || ".join(lobs[name[0]]), step))


class Db2StandIn(_FoldsNamesUp):
    """The command line processor ends a statement at each line that ends in the terminator.

    Its exit status is 1 after a statement that finds no row, 2 after a warning, and 4 after an error. The page for
    tenants tells a skipped file by its SQLSTATE, and so does this.
    """

    dialect = "db2"
    mode = "DB2"
    rewrites: ClassVar = {
        rf"\bB(X{LITERAL})": r"\1",
        r"\bHEX\(RTRIM\(VARCHAR\(": "RAWTOHEX(STRINGTOUTF8(RTRIM(",
        r"count_big\(": "count(",
        " ON ROLLBACK RETAIN CURSORS": "",
        "CURRENT SCHEMA": "CURRENT_SCHEMA",
        r"syscat.tables WHERE tabschema = (.*?) AND tabname": (
            r"INFORMATION_SCHEMA.TABLES WHERE TABLE_SCHEMA = \1 AND TABLE_NAME"
        ),
        r"syscat.references WHERE reftabschema = (.*?) AND reftabname": (
            rf"{LINKS} WHERE parent_schema = \1 AND parent_name"
        ),
        " AND tabname IN": " AND child_name IN",
    }

    def _run_client(self, path):
        command = load_command(path)
        assert {"+c", "-s"} <= set(command), "without these, db2 commits each statement and goes on after an error"
        terminator = next(word[3:] or ";" for word in command if word.startswith("-t"))
        script = re.sub(r"^--.*\n", "", path.read_text(), flags=re.MULTILINE)
        for statement in script.split(terminator + "\n")[:-1]:
            if add := re.fullmatch(rf"BEGIN DECLARE .* '42711' .*; EXECUTE IMMEDIATE ({LITERAL}); END\s*", statement):
                self._run_unless(_COLUMN_EXISTS, unquoted(add[1]))
            elif test := re.fullmatch(
                r"(?s)BEGIN IF ([^\n]*\)) THEN ((?:EXECUTE|SIGNAL) .*); END IF; END\s*", statement
            ):
                if not self._run(f"SELECT 1 FROM sysibm.sysdummy1 WHERE {test[1]}"):
                    continue
                if test[2].startswith("SIGNAL SQLSTATE '75002'"):
                    return
                if test[2].startswith("SIGNAL"):
                    raise LoadError(test[2])
                self._run(_joined_literals(test[2]))
            elif quiet := re.fullmatch(
                r"(?s)BEGIN DECLARE CONTINUE HANDLER FOR NOT FOUND BEGIN END; (.*); END\s*", statement
            ):
                self._run(quiet[1])
            elif not statement.startswith(("UPDATE COMMAND OPTIONS", "CALL SYSPROC.ADMIN_CMD('REORG")):
                printed = len(self._printed)
                self._run_and_print(statement)
                if statement.startswith(("SELECT", "INSERT", "UPDATE", "DELETE", "MERGE")):
                    found = self._changed or len(self._printed) > printed
                    assert found, f"db2 would exit with 1 after {statement[:200]}"
                assert "IF NOT EXISTS" not in statement[:30], "db2 would exit with 2 where it exists"
