"""Deliveries, from the moment the tenant may have one to the moment the watermark moves."""

from typing import Any

from etl_feed.engine.database import Database
from etl_feed.engine.ledger import bases, inheritance, legs, record
from etl_feed.engine.ledger.rejects import settle_rejects
from etl_feed.engine.ledger.requests import note_granted
from etl_feed.engine.ledger.runs import Run, now, update_run
from etl_feed.engine.ledger.shapes import store_shapes
from etl_feed.engine.ledger.watermarks import Watermark, set_watermark
from etl_feed.engine.model.delivery import Delivery, Stage


def _find(ledger: Database, stream_id: int | None, condition: str, *arguments: Any) -> list[Delivery]:
    rows = ledger.records(
        f"SELECT * FROM etl_feed.delivery WHERE stream_id = %s AND {condition}", [stream_id, *arguments]
    )
    return [Delivery.model_validate(row) for row in rows]


def last_delivery(ledger: Database, stream_id: int | None) -> Delivery | None:
    return next(iter(_find(ledger, stream_id, "state = 'delivered' ORDER BY sequence DESC LIMIT 1")), None)


def delivery_of(ledger: Database, run: Run) -> Delivery | None:
    return next(iter(_find(ledger, run.stream_id, "run_id = %s AND state = 'delivered'", run.id)), None)


def of_run(ledger: Database, run: Run) -> list[Delivery]:
    """Also those that were given up, in order."""
    return _find(ledger, run.stream_id, "run_id = %s ORDER BY sequence", run.id)


def resent_by(ledger: Database, run: Run) -> list[Delivery]:
    resent = "sequence IN (SELECT unnest(resent) FROM etl_feed.run WHERE id = %s) ORDER BY sequence"
    return _find(ledger, run.stream_id, resent, run.id)


def numbered(ledger: Database, stream_id: int | None, sequence: int) -> Delivery | None:
    return next(iter(_find(ledger, stream_id, "sequence = %s", sequence)), None)


def from_sequence(ledger: Database, stream_id: int, first: int) -> list[Delivery]:
    return _find(ledger, stream_id, "sequence >= %s ORDER BY sequence", first)


def unfinished(ledger: Database, stream_id: int) -> list[Delivery]:
    """One in doubt, or those that a resend has still to send, in order."""
    return _find(ledger, stream_id, "stage <> 'done' ORDER BY sequence")


def has_own_name(ledger: Database, delivery: Delivery) -> bool:
    same_name = "jsonb_path_query_array(file, 'strict $.**.path') ?| %s AND sequence <> %s LIMIT 1"
    paths = [str(file.path) for file in delivery.files]
    return not _find(ledger, delivery.stream_id, same_name, paths, delivery.sequence)


def next_sequence(ledger: Database, stream_id: int) -> int:
    return int(ledger.value("SELECT last_sequence + 1 FROM etl_feed.stream WHERE id = %s", [stream_id]))


def advance(ledger: Database, delivery: Delivery, stage: Stage) -> None:
    """Record progress. The first record puts the delivery in doubt, and uses up its sequence number."""
    if delivery.state == "new":
        outdate_other_runs(ledger, delivery.stream_id, delivery.run_id)
        ledger.execute(
            """UPDATE etl_feed.stream SET last_sequence = %(sequence)s WHERE id = %(stream_id)s;
               INSERT INTO etl_feed.delivery (stream_id, sequence, run_id, state, stage, file, manifest)
               VALUES (%(stream_id)s, %(sequence)s, %(run_id)s, 'in_doubt', %(stage)s, %(file)s, %(manifest)s)""",
            {**dict(delivery), "file": delivery.file.model_dump_json()},
        )
        delivery.state = "in_doubt"
        legs.extend(ledger, delivery.run_id, delivery.sequence, delivery.places)
    delivery.stage = stage
    _store(ledger, delivery)


def withdraw(ledger: Database, delivery: Delivery) -> None:
    """Take back an announcement whose file provably never got its name."""
    if delivery.state == "delivered":
        advance(ledger, delivery, "queued")
        return
    ledger.execute(
        """UPDATE etl_feed.stream SET last_sequence = %(sequence)s - 1 WHERE id = %(stream_id)s;
           DELETE FROM etl_feed.delivery WHERE stream_id = %(stream_id)s AND sequence = %(sequence)s""",
        dict(delivery),
    )
    legs.take_back(ledger, delivery.stream_id, delivery.run_id, delivery.sequence)


def complete(ledger: Database, run: Run, delivery: Delivery | None) -> None:
    """Count the run's export as received, and move all state on. Without a delivery it had nothing to send."""
    assert run.export
    note_granted(ledger, run.id)
    if delivery:
        delivery.state, delivery.stage = "delivered", "done"
        _store(ledger, delivery)
        store_shapes(ledger, run.stream_id, run.export.shapes, replace=True)
        if not run.export.is_stray:
            bases.note_delivered(ledger, run.stream_id, delivery.sequence, run.export.turn)
    else:
        outdate_other_runs(ledger, run.stream_id, run.id)
        legs.extend(ledger, run.id, next_sequence(ledger, run.stream_id))
    _apply_journal(ledger, run, delivery, is_sure=not run.export.is_stray)
    if run.moves_watermark:
        set_watermark(ledger, run.stream_id, Watermark(run.export.next_start, run.export.state))
        if run.export.state.recorded:
            inheritance.forget_old_spans(ledger, run.stream_id)
    if run.export.settles_rejects:
        settle_rejects(ledger, run)
    # These have their own tables now, and would make a year of runs heavy to read.
    slim = run.export.model_dump_json(exclude={"state", "position", "heads", "shapes", "layouts"})
    update_run(ledger, run.id, delivered_at=now(ledger), export=slim)


def give_up(ledger: Database, run: Run, delivery: Delivery) -> None:
    """A delivery in doubt cannot be finished. What it held becomes maybe held, so the next file covers it."""
    assert run.export
    delivery.state, delivery.stage = "possibly_received", "done"
    _store(ledger, delivery)
    store_shapes(ledger, run.stream_id, run.export.shapes, replace=False)
    _apply_journal(ledger, run, delivery, is_sure=False)
    update_run(ledger, run.id, export=None, parcel=None, scan_passed=None)
    if run.holds_claim:  # it goes on to make new files, which are named by this time and must not take the old names
        update_run(ledger, run.id, claimed_at=now(ledger))


def _apply_journal(ledger: Database, run: Run, delivery: Delivery | None, *, is_sure: bool) -> None:
    assert run.export
    record.apply_journal(ledger, run, run.export.heads)
    if run.export.position:
        record.store_position(ledger, run.stream_id, run.export.position)
    if delivery:
        record.note_milestone(ledger, run.stream_id, delivery.sequence, run.export.next_start)
    if delivery and run.job_file:
        record.note_overtaken(ledger, run.stream_id)
    if delivery and run.export.heads and not is_sure:
        record.doubt_sequences(ledger, run.stream_id, delivery.sequence - 1, delivery.sequence)


def outdate_other_runs(ledger: Database, stream_id: int, run_id: int) -> None:
    version = ledger.value(
        "UPDATE etl_feed.stream SET version = version + 1 WHERE id = %s RETURNING version", [stream_id]
    )
    update_run(ledger, run_id, base_version=version)


def _store(ledger: Database, delivery: Delivery) -> None:
    ledger.execute(
        """UPDATE etl_feed.delivery SET state = %(state)s, stage = %(stage)s, places = %(places)s,
                                        files_sent = %(files_sent)s
           WHERE stream_id = %(stream_id)s AND sequence = %(sequence)s""",
        dict(delivery),
    )


def remember_temporary(ledger: Database, stream_id: int, name: str) -> None:
    ledger.execute("INSERT INTO etl_feed.remote_temporary (stream_id, name) VALUES (%s, %s)", [stream_id, name])


def forget_temporary(ledger: Database, stream_id: int, name: str) -> None:
    ledger.execute("DELETE FROM etl_feed.remote_temporary WHERE stream_id = %s AND name = %s", [stream_id, name])


def temporaries(ledger: Database, stream_id: int) -> list[tuple[str, bool]]:
    """Each name, and whether it is so old that no stalled process will still create the file."""
    return ledger.rows(
        "SELECT name, recorded_at < now() - interval '7 days' FROM etl_feed.remote_temporary WHERE stream_id = %s",
        [stream_id],
    )
