"""The two tables that scripts keep at the receiver, and the statements on them, in SQL that every dialect takes."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from etl_feed.engine.model.columns import Column, Kind, Target
from etl_feed.engine.model.turn import Turn

if TYPE_CHECKING:
    from etl_feed.engine.formats.sql.script import ScriptWriter

_STREAM = tuple(Column(name, Kind.TEXT, "varchar(100)", length=100, is_key=True) for name in ("feed", "tenant"))
TIME = Column("time", Kind.TIMESTAMPTZ, "timestamp with time zone")
POSITION = Target("etl_feed_position", (*_STREAM, Column("sequence", Kind.BIGINT, "bigint"), TIME))
# It has no key, which could be too long for the smallest pages of Db2 and ASE.
DIFFERENCE = Target(
    "etl_feed_difference",
    (
        *(Column(name, Kind.TEXT, "varchar(100)", length=100) for name in ("feed", "tenant")),
        Column("table_name", Kind.TEXT, "varchar(200)", length=200),
        *(Column(name, Kind.BIGINT, "bigint") for name in ("expected", "actual")),
    ),
)


@dataclass(frozen=True)
class Number:
    """A part of a sentence that the receiver works out."""

    sql: str


@dataclass(frozen=True)
class Notice:
    """A sentence for the person who loads the file. It holds if its query gives a row."""

    text: str  # an SQL expression
    source: str
    condition: str

    @property
    def query(self) -> str:
        return f"SELECT {self.text} AS etl_feed FROM {self.source} WHERE {self.condition}"

    @property
    def holds(self) -> str:
        return f"EXISTS (SELECT 1 FROM {self.source} WHERE {self.condition})"


def counted(sql: "ScriptWriter[Any]", table: str) -> str:
    return f"(SELECT {sql.count_rows} AS n FROM {sql.table(table)}) p"


def differs(sql: "ScriptWriter[Any]", table: str, total: int, source: str, condition: str) -> Notice:
    """`source` gives the receiver's number of rows as `n`."""
    text = sql.sentence(f"The table {table} differs: it has ", Number("n"), f" rows, and the sender counts {total}.")
    return Notice(text, source, condition)


class Bookkeeper:
    """Spells the rule of `Turn` for one script."""

    def __init__(self, sql: "ScriptWriter[Any]", turn: Turn) -> None:
        self._sql, self._file = sql, turn
        self._table, self._differences = sql.table(POSITION.name), sql.table(DIFFERENCE.name)
        self._feed, self._tenant, self._sequence, self._time = (sql.name(c.name) for c in POSITION.columns)
        self._ids = f"{sql.text(turn.feed)}, {sql.text(turn.tenant)}"
        self._this_feed = f"{self._feed} = {sql.text(turn.feed)}"
        self._this_tenant = f"{self._tenant} = {sql.text(turn.tenant)}"
        self._ours = f"{self._this_feed} AND {self._this_tenant}"
        self._title = f"Sequence {turn.sequence} of {turn.feed}"
        # Always one row. Both values are NULL where no file has been loaded.
        self._loaded = (
            f"(SELECT max({self._sequence}) AS n, max({self._time}) AS t FROM {self._table}"
            f" WHERE {self._ours} AND {self._time} IS NOT NULL) p"
        )

    def foreign(self) -> Notice:
        file = self._file
        text = self._sql.sentence(
            f"This file is for the tenant {file.tenant}, and this database holds another. If both are yours, run: "
            f"INSERT INTO {self._table} ({self._feed}, {self._tenant}) VALUES ({self._ids})"
        )
        unknown = f"n > 0 AND NOT EXISTS (SELECT 1 FROM {self._table} WHERE {self._this_tenant})"
        return Notice(text, counted(self._sql, POSITION.name), unknown)

    def early(self) -> list[Notice]:
        if (base := self._file.follows) is None:
            return []
        due = f"CASE WHEN n >= {base.sequence} THEN {base.sequence} WHEN n > 0 THEN n + 1 ELSE {base.first} END"
        if not self._file.whole:
            due = f"CASE WHEN n < {base.first} THEN {base.first} ELSE {due} END" if base.first > 1 else due
        text = self._sql.sentence(
            f"{self._title} comes too early. Sequence ", Number(due), " is due, or the file that replaces it."
        )
        behind = f"t < {self._sql.moment(base.time)}"
        return [Notice(text, self._loaded, behind if self._file.whole else f"(t IS NULL OR {behind})")]

    def old(self) -> Notice:
        text = self._sql.sentence(
            f"{self._title} is skipped: this database is already at sequence ", Number("n"), ". Nothing has changed."
        )
        return Notice(text, self._loaded, f"t >= {self._sql.moment(self._file.time)}")

    def would_empty_another(self, target: Target) -> Notice:
        text = self._sql.sentence(
            f"This file would empty {target.name}, which may hold the rows of another tenant too. "
            f"{self._sql.keeping_apart}"
        )
        return Notice(text, self._table, f"{self._this_feed} AND NOT ({self._this_tenant})")

    def register(self) -> str:
        absent = f"(SELECT count(*) AS n FROM {self._table} WHERE {self._ours}) p WHERE n = 0"
        return f"INSERT INTO {self._table} ({self._feed}, {self._tenant}) SELECT {self._ids} FROM {absent}"

    def move(self) -> str:
        values = f"{self._sequence} = {self._file.sequence}, {self._time} = {self._sql.moment(self._file.time)}"
        return f"UPDATE {self._table} SET {values} WHERE {self._sql.if_due(self._ours)}"

    def forget_differences(self) -> str:
        return f"DELETE FROM {self._differences} WHERE {self._sql.if_due(self._ours)}"

    def record_difference(self, table: str, total: int) -> str:
        sql = self._sql
        return (
            f"INSERT INTO {self._differences} ({sql.names(DIFFERENCE.columns)}) "
            f"SELECT {self._ids}, {sql.text(table[:200])}, {total}, n FROM {counted(sql, table)} "
            f"WHERE {sql.if_due(f'n <> {total}')}"
        )

    def difference(self, table: str, total: int) -> Notice:
        sql = self._sql
        this_table = f"{self._ours} AND {sql.name('table_name')} = {sql.text(table[:200])}"
        recorded = f"(SELECT {sql.name('actual')} AS n FROM {self._differences} WHERE {this_table}) p"
        return differs(sql, table, total, recorded, f"n <> {total}")
