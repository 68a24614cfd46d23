"""Cutting a table's rows into COPY statements: batches by key, or page ranges for parallel readers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from etl_feed.engine.database import Database
from etl_feed.engine.export.share import Share
from etl_feed.engine.formats.base import Format
from etl_feed.engine.model.columns import INTEGER_KINDS
from etl_feed.engine.model.sqltext import all_of, identifier, literal

Key = list[str]

_PAGES_PER_PIECE = 4096  # 32 MB
_FEWEST_ROWS_TO_SPLIT = 200_000
# Rows with several parents in their own table can form loops, which would be followed for ever.
_WHILE_WITHIN_BOUNDS = "depth < 1000 AND steps < 1000000 + 10 * (SELECT count(*) FROM etl_row)"


@dataclass(frozen=True)
class Piece:
    share: Share
    condition: str = "true"
    is_last: bool = True  # of its table
    next_key: Key | None = None  # where the table's unwritten rows start, unless this is the last piece
    batch: int | None = None
    first_key: Key | None = None
    last_key: Key | None = None

    @property
    def integer_range(self) -> dict[str, int]:
        """For the audit."""
        key = self.share.plan.target.key
        if len(key) != 1 or key[0].kind not in INTEGER_KINDS:
            return {}
        bounds = {"first_key": self.first_key, "last_key": self.last_key, "next_key": self.next_key}
        return {name: int(bound[0]) for name, bound in bounds.items() if bound}


def has_own_order(share: Share) -> bool:
    """Rows that point to rows of their own table go parents first, so they cannot be cut into ranges."""
    return bool(share.plan.target.key) and any(link.parent is share.plan for link in share.plan.links)


def key_bound(share: Share, operator: str, key: Key | None) -> str:
    if key is None:
        return "true"
    return f"({', '.join(share.plan.key_values)}) {operator} ({', '.join(map(literal, key))})"


def estimate_rows(source: Database, share: Share) -> int:
    [explained] = source.value(f"EXPLAIN (FORMAT json) {share.plan.query([], share.selection.rows)}")
    return int(explained["Plan"]["Plan Rows"])


def batches(source: Database, share: Share, size: int, start: Key | None, number: int) -> Iterator[Piece]:
    """Key ranges of `size` rows from `start` on, numbered after `number`."""
    plan = share.plan
    names = [f"etl_key_{position}" for position in range(len(plan.key_values))]
    outputs = [f"{value} AS {name}" for value, name in zip(plan.key_values, names, strict=True)]

    def keys(limit: int, direction: str) -> list[tuple[Key, int]]:
        ahead = plan.query(outputs, share.sent, key_bound(share, ">=", start))
        return source.rows(
            f"""SELECT ARRAY[{", ".join(f"{name}::text" for name in names)}], count(*) OVER ()
                FROM ({ahead} ORDER BY {", ".join(names)} LIMIT {limit}) ahead
                ORDER BY {", ".join(f"{name} {direction}" for name in names)} LIMIT 2"""
        )

    first = next((key for key, _ in keys(1, "ASC")), None)
    while True:
        number += 1
        tail = keys(size + 1, "DESC")
        following = tail.pop(0)[0] if tail and tail[0][1] > size else None
        condition = all_of(key_bound(share, ">=", start), key_bound(share, "<", following))
        yield Piece(share, condition, following is None, following, number, first, tail[0][0] if tail else None)
        if following is None:
            return
        start = first = following


def page_ranges(source: Database, share: Share) -> Iterator[Piece]:
    relation, pages = share.plan.relation, 0
    if relation.has_transaction_ids and estimate_rows(source, share) >= _FEWEST_ROWS_TO_SPLIT:
        pages = source.value(
            "SELECT max(pg_relation_size(oid)) / current_setting('block_size')::integer FROM unnest(%s::oid[]) oid",
            [relation.family],
        )
    start = "true"
    for page in range(_PAGES_PER_PIECE, pages, _PAGES_PER_PIECE):
        yield Piece(share, all_of(start, f"ctid < '({page},0)'"), is_last=False)
        start = f"ctid >= '({page},0)'"
    yield Piece(share, start)


def copy_statement(file_format: Format, piece: Piece) -> str:
    share = piece.share
    outputs = [file_format.select(column, share.value(column.name)) for column in share.plan.target.columns]
    query = share.plan.query(outputs, share.sent, piece.condition)
    if has_own_order(share):
        query = _parents_first(share, outputs, piece.condition)
    return f"COPY ({query}) TO STDOUT WITH ({file_format.copy_options})"


def _parents_first(share: Share, outputs: Sequence[str], condition: str) -> str:
    """Ordered by the longest chain of ancestors that are in this file too. Rows in a loop come last."""
    plan = share.plan
    links = [link for link in plan.links if link.parent is plan]
    pointers = sorted({name for link in links for name in (*link.columns, *link.parent_columns)})
    columns = [f"{identifier(name)} AS p{number}" for number, name in enumerate(pointers)]
    columns += [f"{plan.key_text} AS id", *(f"{output} AS v{number}" for number, output in enumerate(outputs))]
    edges = " UNION ".join(
        "SELECT c.id, p.id FROM etl_row c JOIN etl_row p ON c.id <> p.id"
        + "".join(
            f" AND c.p{pointers.index(child)} = p.p{pointers.index(parent)}"
            for child, parent in zip(link.columns, link.parent_columns, strict=True)
        )
        for link in links
    )
    return f"""
        WITH RECURSIVE etl_row AS MATERIALIZED ({plan.query(columns, share.sent, condition)}),
        etl_edge (child, parent) AS MATERIALIZED ({edges}),
        etl_level (id, depth, steps) AS (
            SELECT id, 0, 0::bigint FROM etl_row WHERE NOT EXISTS (SELECT FROM etl_edge WHERE child = id)
            UNION ALL
            SELECT child, depth + 1, steps + count(*) OVER () FROM (
                SELECT DISTINCT child, depth, steps FROM etl_level JOIN etl_edge ON parent = id
                WHERE {_WHILE_WITHIN_BOUNDS if len(links) > 1 else "true"}
            ) deeper
        )
        SELECT {", ".join(f"v{number}" for number in range(len(outputs)))}
        FROM etl_row LEFT JOIN (SELECT id, max(depth) AS depth FROM etl_level GROUP BY id) deepest USING (id)
        ORDER BY depth NULLS LAST"""
