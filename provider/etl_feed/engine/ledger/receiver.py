"""What the ledger knows of the receiver: the shapes of its tables, and the rows that it still lacks."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import astuple, dataclass
from itertools import islice
from typing import Literal

from etl_feed.engine.database import Database, as_json
from etl_feed.engine.ledger.runs import Run
from etl_feed.engine.model.records import Shape

IN_DOUBT = "in_doubt"  # the code of a reference that may or may not be NULL at the receiver
_ROWS_A_STATEMENT = 2000


@dataclass(frozen=True, slots=True)
class Reject:
    target: str
    key: str
    column: str
    code: str
    message: str
    refused: bool = True  # false: the row goes, with NULL in this column
    receiver_has: Literal["none", "same", "older"] = "none"  # which version of a refused row
    place: str = ""  # where the source stores a row that has no key


def shapes(ledger: Database, stream_id: int | None) -> dict[str, Shape]:
    rows = ledger.rows("SELECT target, shape FROM etl_feed.shape WHERE stream_id = %s", [stream_id])
    return {target: Shape.model_validate(shape) for target, shape in rows}


def store_shapes(ledger: Database, stream_id: int, new: Mapping[str, Shape], *, replace: bool) -> None:
    ledger.execute(
        """INSERT INTO etl_feed.shape SELECT %s, key, value FROM jsonb_each(%s)
           ON CONFLICT (stream_id, target) DO UPDATE SET shape = excluded.shape
           WHERE %s AND shape.shape <> excluded.shape""",
        [stream_id, as_json({target: shape.model_dump() for target, shape in new.items()}), replace],
    )


def repeat_alterations(ledger: Database, stream_id: int) -> None:
    ledger.execute(
        """UPDATE etl_feed.shape SET shape = shape || '{"rewound": true}' WHERE stream_id = %s""", [stream_id]
    )


def open_rejects(ledger: Database, stream_id: int | None) -> defaultdict[str, list[Reject]]:
    """Rejects repeat a few names and messages, of which one copy is kept."""
    by_target: defaultdict[str, list[Reject]] = defaultdict(list)
    for keys, places, target, column, code, message, refused, version in ledger.rows(
        """SELECT array_agg(key), array_agg(place), target, column_name, error_code, message, refused, receiver_has
           FROM etl_feed.reject WHERE stream_id = %s AND open GROUP BY 3, 4, 5, 6, 7, 8""",
        [stream_id],
    ):
        by_target[target] += [
            Reject(target, key, column, code, message, refused, version, place)
            for key, place in zip(keys, places, strict=True)
        ]
    return by_target


def record_rejects(ledger: Database, run: Run, rejects: Iterable[Reject]) -> None:
    ledger.execute("DELETE FROM etl_feed.reject WHERE run_id = %s", [run.id])
    rows = map(astuple, rejects)
    while columns := [list(column) for column in zip(*islice(rows, _ROWS_A_STATEMENT), strict=True)]:
        ledger.execute(
            """INSERT INTO etl_feed.reject
                   (run_id, stream_id, target, key, column_name, error_code, message, refused, receiver_has, place)
               SELECT %s, %s, * FROM unnest(%s, %s, %s, %s, %s, %s, %s, %s)""",
            [run.id, run.stream_id, *columns],
        )


def doubt_references(ledger: Database, run: Run) -> None:
    """After a file that may have arrived, or a rewind: the next sends all rows that had, or were to get, a NULL."""
    ledger.execute(
        """UPDATE etl_feed.reject SET open = true, error_code = %s
           WHERE stream_id = %s AND NOT refused AND (open OR run_id = %s)""",
        [IN_DOUBT, run.stream_id, run.id],
    )


def settle_rejects(ledger: Database, run: Run) -> None:
    """A delivered run has tried every open reject again, so its own are now the open ones."""
    # Only a run that moves the watermark looks at all the references set to NULL, and only the next needs to know.
    ledger.execute(
        """DELETE FROM etl_feed.reject WHERE stream_id = %(stream)s AND open AND NOT refused AND (
               %(live)s OR NOT EXISTS (SELECT FROM etl_feed.watermark WHERE stream_id = %(stream)s AND active)
           );
           DELETE FROM etl_feed.reject old USING etl_feed.reject new
           WHERE old.stream_id = %(stream)s AND old.open AND NOT old.refused AND new.run_id = %(run)s AND NOT new.open
           AND NOT new.refused AND (old.target, old.key, old.column_name) = (new.target, new.key, new.column_name)""",
        {"stream": run.stream_id, "run": run.id, "live": run.moves_watermark},
    )
    ledger.execute("UPDATE etl_feed.reject SET open = false WHERE stream_id = %s AND open AND refused", [run.stream_id])
    ledger.execute("UPDATE etl_feed.reject SET open = true WHERE run_id = %s", [run.id])
