"""Reading one table in the snapshot, into frames."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from etl_feed.engine.database import Database
from etl_feed.engine.formats.base import BlockSink
from etl_feed.engine.formats.binary import with_index
from etl_feed.engine.model.sqltext import all_of
from etl_feed.engine.model.texts import Array, Texts, joined, texts_of
from etl_feed.engine.source import keys, pieces
from etl_feed.engine.source.pieces import Piece
from etl_feed.engine.source.plan import TablePlan
from etl_feed.engine.source.readers import Read, Reader, read_in_order
from etl_feed.engine.source.snapshot import Snapshot
from etl_feed.engine.sync import lines
from etl_feed.engine.sync.frames import Fields, Frame
from etl_feed.engine.sync.statements import Statement, Statements

# What the snapshot has for a key. A stamp of 0 vouches for nothing, and `row` is its number in the spool.
SEEN = np.dtype([("digest", "<u8"), ("stamp", "<u8"), ("row", "<u4"), ("fault", "<u2"), ("due", "?")])
LISTED = np.dtype([("stamp", "<u8"), ("due", "?"), ("late", "?")])

KEYS_A_STATEMENT = 10_000
_XID_MASK = (1 << 32) - 1

# Takes what was seen, and the rows themselves unless they are unfit or were only listed.
Take = Callable[[Frame, Texts | None], None]


@dataclass(frozen=True)
class TableReader:
    source: Database
    snapshot: Snapshot
    statements: Statements
    readers: Sequence[Reader] = ()
    progress: Callable[[int, int], None] | None = None  # is told each block's rows, and how many are expected in all
    fields: Fields = SEEN

    @property
    def plan(self) -> TablePlan:
        return self.statements.plan

    @cached_property
    def basis(self) -> str:
        """All that shapes a row's text beside the row itself. A stamp holds only for as long as this does."""
        plan, relation, statements = self.plan, self.plan.relation, self.statements
        columns = [(relation.columns.get(name), plan.types[name]) for name in plan.values]
        position = self.snapshot.position
        server = ((position.started_at or self.snapshot.taken_at).isoformat(), position.cluster, position.database)
        text = (statements.outputs(), statements.is_unfit, statements.file_format.copy_options, self._salt)
        return f"{lines.digest_of(server, relation.oid, relation.family[relation.oid], columns, text):016x}"

    @cached_property
    def _salt(self) -> np.uint64:
        """The same bytes are another row under other column names."""
        return lines.digest_of(*map(self.plan.shape.at_receiver, (self.plan.values, self.plan.ignored)))

    def list_keys(self, marks: Mapping[str, str], condition: str, take: Callable[[Frame], None]) -> None:
        statement = self.statements.listing(marks, condition)
        self.source.copy_out(statement.sql, lambda block: take(self.parse(statement, block, LISTED)[0]))

    def list_rows(self, marks: Mapping[str, str], condition: str, take: Take) -> None:
        """As `read_rows`, without the values of the rows that fit."""
        statement = self.statements.listing(marks, condition, self.read_unfit(marks, condition, take))
        self.source.copy_out(statement.sql, self.sink(statement, take))

    def read_rows(self, marks: Mapping[str, str], condition: str, take: Take, nulled: Collection[str] = ()) -> None:
        fitting = all_of(condition, self.read_unfit(marks, condition, take) if not nulled else "true")
        parts = pieces.page_ranges(self.source, self.plan, fitting) if self.readers else [Piece(fitting)]
        for _, statement, read in self.start(marks, parts, nulled):
            read(self.sink(statement, take))

    def read_keys(
        self, marks: Mapping[str, str], wanted: Sequence[bytes], take: Take, nulled: Collection[str] = ()
    ) -> None:
        for condition in key_conditions(self.plan, wanted):
            fitting = self.read_unfit(marks, condition, take) if not nulled else "true"
            statement = self.statements.rows(marks, condition, fitting, nulled=nulled)
            self.source.copy_out(statement.sql, self.sink(statement, take))

    def read_unfit(self, marks: Mapping[str, str], condition: str, take: Take) -> str:
        """Returns the condition for the others. Most often that is all, and the checks need not run again."""
        if not self.statements.checks:
            return "true"
        statement = self.statements.unfit_rows(marks, condition)
        return self.statements.fits if self.source.copy_out(statement.sql, self.sink(statement, take)) else "true"

    def read_deleted_keys(self, gone: Collection[bytes], sink: BlockSink) -> None:
        def take(block: bytes) -> None:
            sink(self.as_block(*lines.split_binary(block, [])) if self.statements.is_binary else block)

        self.source.copy_out(self.statements.deleted_keys(gone), take)

    def as_block(self, rows: Texts) -> bytes:
        """As the format's writer takes them."""
        return with_index(rows) if self.statements.is_binary else joined(rows)

    def start(
        self, marks: Mapping[str, str], parts: Iterable[Piece], nulled: Collection[str] = ()
    ) -> Iterator[tuple[Piece, Statement, Read]]:
        """Each part with the way to read it, which must be called before the next is taken."""
        statements = ((part, self.statements.rows(marks, part.condition, nulled=nulled)) for part in parts)
        work = ((each, each[1].sql) for each in statements)
        for (part, statement), read in read_in_order(self.source, self.readers, work):
            yield part, statement, read

    def sink(self, statement: Statement, take: Take) -> BlockSink:
        return partial(self._take_block, statement, take, self._expected_rows if self.progress else 0)

    @cached_property
    def _expected_rows(self) -> int:
        return pieces.estimate_rows(self.source, self.plan, "true")

    def _take_block(self, statement: Statement, take: Take, expected: int, block: bytes) -> None:
        seen, rows = self.parse(statement, block, self.fields)
        take(seen, rows)
        if self.progress:
            self.progress(len(seen), expected)

    def parse(self, statement: Statement, block: bytes, fields: Fields) -> tuple[Frame, Texts | None]:
        cells, rows = statement.split(block)
        columns: dict[str, object] = {"due": True}
        columns |= {name: cells[name] for name in cells.keys() & set(fields.names or ())}
        if "xmin" in cells:
            columns["stamp"] = self._stamps(cells["xmin"], cells.get("member"))
        if "place" in cells:
            columns["stamp"] = cells["place"].view(np.uint64)
        if self.plan.target.key and (content := cells.get("content", rows)) is not None:
            columns["digest"] = lines.digests(content) ^ self._salt
        if rows is not None and statement.is_csv and len(self.plan.values) == 1 and b"\\.\n" in block:
            # Alone on a line, this would end psql's \copy. Postgres quotes it only where it sees one column.
            rows = texts_of(b'"\\."\n' if row == b"\\.\n" else row for row in rows.to_pylist())
        return Frame.of(fields, cells["key"], **columns), rows

    def _stamps(self, xmins: Array, members: Array | None) -> Array:
        """Of the whole transaction id, so that one that comes round again after 2 ** 32 makes another stamp."""
        next_xid = self.snapshot.position.next_xid
        xids = next_xid - ((next_xid - xmins) & _XID_MASK)
        if members is None:
            salts: Array | np.uint64 = lines.digest_of(self.basis)
        else:
            oids, by_member = self._member_salts
            salts = by_member[np.searchsorted(oids, members)]
        # An id that is still open may belong to a row from an earlier round, and may yet write it again.
        return np.where(xids < self.snapshot.position.horizon, xids.view(np.uint64) ^ salts, np.uint64(0))

    @cached_property
    def _member_salts(self) -> tuple[Array, Array]:
        members = sorted(self.plan.relation.family.items())
        return np.array([oid for oid, _ in members]), np.array([lines.digest_of(self.basis, each) for each in members])


def key_conditions(plan: TablePlan, wanted: Sequence[bytes]) -> Iterator[str]:
    for start in range(0, len(wanted), KEYS_A_STATEMENT):
        yield keys.has_key_in(plan, wanted[start : start + KEYS_A_STATEMENT])


def flag(condition: str) -> str:
    """A condition as a cell."""
    return f"(({condition}) IS TRUE)::integer"


def most_keys_to_fetch(plan: TablePlan, rows: int) -> int:
    """Past this, reading all rows is quicker. Without an index, each statement scans the table."""
    return max(KEYS_A_STATEMENT, min(rows // 10, 300_000) if keys.is_found_by_index(plan) else 0)
