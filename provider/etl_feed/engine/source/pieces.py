"""Cutting a table's rows into statements: batches by key, or page ranges for parallel readers."""

from collections.abc import Iterator
from dataclasses import dataclass

from etl_feed.engine.database import Database
from etl_feed.engine.model.sqltext import all_of, literal
from etl_feed.engine.source.plan import TablePlan

Key = list[str]

_PAGES_PER_PIECE = 4096  # 32 MB
_FEWEST_ROWS_TO_SPLIT = 200_000
_SAMPLE = 5000  # rows


@dataclass(frozen=True)
class Batch:
    number: int
    first_key: Key | None  # none if it is empty
    last_key: Key | None
    next_key: Key | None  # where the next one starts, if there is one


@dataclass(frozen=True)
class Piece:
    condition: str
    batch: Batch | None = None


def key_bound(plan: TablePlan, operator: str, key: Key | None) -> str:
    if key is None:
        return "true"
    return f"({', '.join(plan.key_values)}) {operator} ({', '.join(map(literal, key))})"


def estimate_rows(source: Database, plan: TablePlan, condition: str) -> int:
    [explained] = source.value(f"EXPLAIN (FORMAT json) {plan.query([], condition)}")
    return int(explained["Plan"]["Plan Rows"])


def batches(source: Database, plan: TablePlan, rows: str, size: int, after: Batch | None) -> Iterator[Piece]:
    """Key ranges of `size` of those rows. None of their key columns may be NULL."""
    names = [f"etl_key_{position}" for position in range(len(plan.key_values))]
    outputs = [f"{value} AS {name}" for value, name in zip(plan.key_values, names, strict=True)]
    start, number = (after.next_key, after.number) if after else (None, 0)

    def keys(limit: int, direction: str) -> list[tuple[Key, int]]:
        ahead = plan.query(outputs, rows, key_bound(plan, ">=", start))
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
        condition = all_of(rows, key_bound(plan, ">=", start), key_bound(plan, "<", following))
        yield Piece(condition, Batch(number, first, tail[0][0] if tail else None, following))
        if following is None:
            return
        start = first = following


def page_ranges(source: Database, plan: TablePlan, rows: str) -> Iterator[Piece]:
    relation, pages = plan.relation, 0
    if relation.has_transaction_ids and estimate_rows(source, plan, rows) >= _FEWEST_ROWS_TO_SPLIT:
        pages = source.value(
            "SELECT max(pg_relation_size(oid)) / current_setting('block_size')::integer FROM unnest(%s::oid[]) oid",
            [list(relation.family)],
        )
    start = "true"
    for page in range(_PAGES_PER_PIECE, pages, _PAGES_PER_PIECE):
        yield Piece(all_of(rows, start, f"ctid < '({page},0)'"))
        start = f"ctid >= '({page},0)'"
    yield Piece(all_of(rows, start))


def share_written_since(source: Database, plan: TablePlan, xid: int, rows: int) -> float:
    """A guess from some thousands of the tenant's rows, of which it has about that many."""
    return float(
        source.value(
            f"""SELECT coalesce(avg((age(xmin) <= age('{xid % (1 << 32)}'::xid))::integer), 0)
                FROM {plan.relation.sql} TABLESAMPLE SYSTEM ({min(100, 100 * _SAMPLE / rows)}) WHERE {plan.scope}"""
        )
    )
