"""`resend`, which works under the claim like any run."""

from etl_feed.engine.destinations.base import Destination
from etl_feed.engine.ledger import deliveries, legs
from etl_feed.engine.ledger.requests import note_resend
from etl_feed.engine.ledger.runs import get_run
from etl_feed.engine.ledger.watermarks import forget_unsent
from etl_feed.engine.model.delivery import Delivery
from etl_feed.engine.model.errors import REWIND_ALL, PermanentError, raise_all
from etl_feed.engine.parcel.files import is_whole
from etl_feed.engine.run.apart import mix_ups
from etl_feed.engine.run.deliver import settle
from etl_feed.engine.run.guards import Withheld, why_kept_back
from etl_feed.engine.run.reach import reach_of
from etl_feed.engine.run.work import Work

_MOST_NOTES, _MOST_NAMED = 10, 3


def resend(work: Work, first: int) -> str:
    """Send `first` through the latest again. If this is cut short, the next run finishes it before all else."""
    session, stream_id = work.session, work.session.run.stream_id
    if work.feed.local_only:
        raise PermanentError(
            f"Tenant {work.feed.tenant} is local_only, so there is nowhere to send to. Use `download`."
        )
    latest = deliveries.next_sequence(session.ledger, stream_id) - 1
    if not 1 <= first <= latest:
        have = f"has had sequences 1 to {latest}" if latest else "has had no delivery"
        raise PermanentError(f"There is no sequence {first}: tenant {work.feed.tenant} {have}.")
    raise_all(mix_ups(work, session.ledger))
    settle(work)
    known = deliveries.from_sequence(session.ledger, stream_id, first)
    wanted = [delivery for delivery in known if delivery.state == "delivered"]
    lost = {*range(first, latest + 1)} - {delivery.sequence for delivery in known}
    lost |= {delivery.sequence for delivery in wanted if not is_whole(delivery.file)}
    if lost or not wanted:
        others = f", and so are those of {len(lost) - 1} earlier sequence(s)" if len(lost) > 1 else ""
        raise PermanentError(
            f"Nothing was sent: the file of sequence {max(lost, default=first)} is pruned, changed or not on "
            f"this host{others}. Rewind the tenant to the beginning (`rewind --all`). "
            "The next run's file then takes the place of all earlier ones, which the tenant should remove.",
            code="file_lost",
            remedy=REWIND_ALL,
        )
    for delivery in wanted:
        if why := why_kept_back(work, session.ledger, get_run(session.ledger, delivery.run_id), delivery.file):
            raise Withheld(delivery.file, why, was_delivered=True)
    still_there = [_still_there(destination, wanted) for destination in work.destinations()]
    places, today = work.places(), work.contents()
    with session.fenced() as ledger:
        if reach_of(ledger, stream_id, today).deleted_from == 1:  # else the move is still to be acted on
            legs.redirect(ledger, stream_id, first, places)
        for delivery in wanted:
            deliveries.advance(ledger, delivery, "queued")
        forget_unsent(ledger, stream_id, first)
        note_resend(ledger, session.run.id, [delivery.sequence for delivery in wanted])
    noted_before = len(work.notes)
    settle(work)
    notes = work.notes[noted_before:][:_MOST_NOTES]  # a login that may not look learns only now what is still there
    span = f"sequence {wanted[0].sequence}{f' to {wanted[-1].sequence}' if len(wanted) > 1 else ''}"
    files = sum(len(delivery.files) for delivery in wanted)
    went, on_server = files - min(map(len, still_there)), max(still_there, key=len)
    some = "" if went == files else f"the {went} missing file(s) of "
    sent = f"Sent {some}{span} again." if went else f"No file of {span} was missing."
    left = f" Still on the server, and left as they are: {_few(on_server)}. To replace one, have it removed first."
    return " ".join([sent + left * bool(on_server), *notes])


def finish_resend(work: Work) -> str:
    """For a task that is retried or cleared after its resend has begun."""
    settle(work)
    return "The resend that this DAG run began earlier is complete. It is not repeated."


def _few(names: list[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")


def _still_there(destination: Destination, wanted: list[Delivery]) -> list[str]:
    """Looked at first: a resend that has begun holds up every later run until it can end."""
    sizes = {file.name: file.size for delivery in wanted for file in delivery.files}
    present = destination.holds(list(sizes))
    for name, size in present.items():
        if size not in (None, sizes[name]):
            raise PermanentError(
                f"Nothing was sent: the server has a {name} of another size, and no file is ever overwritten. "
                "Have the tenant remove it."
            )
    return list(present)
