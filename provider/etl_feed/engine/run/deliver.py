"""Delivery: to each destination in turn, and only then the watermark."""

import logging

from etl_feed.engine.destinations.base import DeadEnd
from etl_feed.engine.ledger import bases, deliveries
from etl_feed.engine.ledger.runs import Run, get_run, update_run
from etl_feed.engine.ledger.watermarks import note_unsent
from etl_feed.engine.model.delivery import Delivery
from etl_feed.engine.model.errors import REWIND_ALL, NameTaken, PermanentError, raise_all
from etl_feed.engine.model.manifest import ListedFile, Manifest, ManifestWindow
from etl_feed.engine.model.records import Export, Parcel
from etl_feed.engine.parcel.files import locate
from etl_feed.engine.run.apart import mix_ups
from etl_feed.engine.run.attempt import RunAttempt
from etl_feed.engine.run.guards import Withheld, why_kept_back
from etl_feed.engine.run.packing import missing_file, needs_packing, scanned_export
from etl_feed.engine.run.window import iso
from etl_feed.engine.run.work import Work


def deliver(work: Work) -> None:
    session = work.session
    settle(work)
    if session.run.delivered_at:
        return
    export = scanned_export(work)
    if export.file is None:
        with session.fenced() as ledger:
            deliveries.complete(ledger, session.run, None)
        work.log.note("Nothing to deliver, and send_empty is off")
        return
    parcel = session.run.parcel if needs_packing(work, export) else export.file
    if parcel is None:
        raise PermanentError("The file has not been zipped or encrypted as the feed asks. Run the step zip first.")
    for part in parcel.parts:
        if not locate(part).exists():
            raise missing_file(export, part)
    if why := why_kept_back(work, session.ledger, session.run, parcel):
        raise Withheld(parcel, why, was_delivered=False)
    _send(work, new_delivery(work, session.run, parcel))


def settle(work: Work) -> None:
    """Finish what earlier attempts left open, in order, so that no new file can overtake an old one."""
    session, stream_id = work.session, work.session.run.stream_id
    for destination in work.destinations():
        destination.clear_up(RunAttempt(work))
    for delivery in deliveries.unfinished(session.ledger, stream_id):
        try:
            _resume(work, delivery)
        except NameTaken as taken:  # only a resend waits for a name, which a new to_file would not change
            raise PermanentError(
                f"The resend is not finished. Sequence {delivery.sequence} of "
                f"{deliveries.next_sequence(session.ledger, stream_id) - 1} has to wait: {taken.cause} "
                "Have the tenant collect it, and then `run` the tenant, which goes on with the resend before all else."
            ) from None
        except DeadEnd as loss:
            if delivery.state == "delivered":
                raise PermanentError(
                    f"The resend cannot go on with sequence {delivery.sequence}: {loss} Restore it, or rewind the "
                    "tenant to the beginning (`rewind --all`).",
                    code="file_lost",
                    remedy=REWIND_ALL,
                ) from None
            owner = get_run(session.ledger, delivery.run_id)
            with session.fenced() as ledger:
                deliveries.give_up(ledger, owner, delivery)
            cover = "The next incremental file covers its rows." if owner.moves_watermark else "Repeat its run."
            work.note(f"Sequence {delivery.sequence} may or may not have arrived, and {loss.reason}. {cover}")


class _Overtaken(DeadEnd):
    """A delivery in doubt that today's feed does not let go on."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


def _resume(work: Work, delivery: Delivery) -> None:
    ledger, destinations = work.session.ledger, work.destinations()
    if delivery.stage == "manifest_sent" and all(destination.resumes for destination in destinations):
        _conclude(work, delivery)  # all of it has gone, wherever that was
        return
    if why := why_kept_back(work, ledger, get_run(ledger, delivery.run_id), delivery.file):
        if delivery.state == "delivered":
            raise Withheld(delivery.file, why, was_delivered=True)
        # Only for the operators: the tenant may read the log.
        work.notes.append(f"{delivery.file} is not sent again: {why}. If it has arrived, have it removed.")
        raise _Overtaken("the feed has changed since")
    # How far it has come is known only of the folder that it went to.
    resumed_at = {place for destination in destinations if destination.resumes for place in destination.places()}
    if delivery.places and not resumed_at <= set(delivery.places):
        if delivery.state != "delivered":
            raise _Overtaken("the destination has changed since")
        delivery.stage = "queued"
    elif delivery.places is None and delivery.stage == "file_sent":  # by release 0.1.0, to a folder unknown
        delivery.stage = "announced"
    _send(work, delivery)


def new_delivery(work: Work, run: Run, parcel: Parcel) -> Delivery:
    ledger, export = work.session.ledger, run.export
    assert export
    layouts = {name: layout.model_dump() for name, layout in export.layouts.items()}
    sequence, previous = (
        deliveries.next_sequence(ledger, run.stream_id),
        deliveries.last_delivery(ledger, run.stream_id),
    )
    turn = export.turn
    manifest = Manifest(
        feed=run.feed,
        tenant=run.tenant,
        sequence=sequence,
        previous=previous.manifest_name if previous else None,
        after=bases.last_needed(ledger, run.stream_id),
        format=turn.dialect if turn else None,
        one_off=export.is_stray,
        time=turn.time if turn else None,
        after_time=bases.time_needed(ledger, run.stream_id),
        whole=_is_whole(export),
        position=iso(turn.time) if turn and turn.is_tracked else None,
        window=ManifestWindow(start=iso(run.window_start), end=iso(run.window_end), kind=run.window_kind),
        files=[ListedFile(name=part.name, **part.model_dump(exclude={"path"})) for part in parcel.parts],
        tables=[table.for_tenant() | layouts.get(table.name, {}) for table in export.tables],
        schema_changes=export.schema_changes,
    )
    return Delivery(
        stream_id=run.stream_id,
        sequence=sequence,
        run_id=run.id,
        state="new",
        stage="queued",
        file=parcel,
        manifest=manifest.text(),
    )


def _is_whole(export: Export) -> bool:
    """A script that follows another has decided that before its rows were counted."""
    if not (turn := export.turn):
        return False
    return turn.whole or (not turn.follows and all(table.rows == table.held for table in export.tables))


def _send(work: Work, delivery: Delivery) -> None:
    raise_all(mix_ups(work, work.session.ledger))
    delivery.places = work.places()
    if delivery.stage == "queued":
        delivery.files_sent = 0
    in_doubt = delivery.state == "in_doubt"
    try:
        for destination in work.destinations():
            destination.send(delivery, RunAttempt(work))
    except NameTaken as error:
        if in_doubt:  # waiting for the name would hold up every later run
            raise DeadEnd(str(error)) from None
        raise
    _conclude(work, delivery)


def _conclude(work: Work, delivery: Delivery) -> None:
    session, feed = work.session, work.feed
    is_left_over = delivery.state != "delivered" and delivery.run_id != session.run.id
    again = delivery.state == "delivered" or is_left_over
    with session.fenced() as ledger:
        if delivery.state == "delivered":
            deliveries.advance(ledger, delivery, "done")
        else:
            owner = get_run(ledger, delivery.run_id)
            deliveries.complete(ledger, owner, delivery)
            if feed.local_only and owner.moves_watermark:
                note_unsent(ledger, delivery.stream_id, delivery.sequence)
            if is_left_over:
                update_run(ledger, owner.id, message=f"{owner.message} Run {session.run.id} finished its delivery.")
    work.log.note(f"Delivered {delivery.file} as sequence {delivery.sequence}{' (made earlier)' if again else ''}")
    if is_left_over:  # the run's result tells only of its own file
        work.log.note(f"An earlier run left sequence {delivery.sequence} unfinished. It is now sent.", logging.WARNING)
