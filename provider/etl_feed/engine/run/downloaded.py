"""An export that was downloaded, and never delivered, may have been loaded by hand."""

from etl_feed.engine.ledger import deliveries, record
from etl_feed.engine.ledger.runs import newest_export
from etl_feed.engine.run.deliver import new_delivery
from etl_feed.engine.run.guards import why_withheld
from etl_feed.engine.run.work import Work


def cover_download(work: Work) -> None:
    """Before a new export takes its place, it becomes a delivery that may have arrived. So the new one covers it."""
    session, ledger = work.session, work.session.ledger
    run = newest_export(ledger, session.run.stream_id)
    if not (run and run.export and run.export.file and run.export.was_downloaded and record.has_journal(ledger, run)):
        return
    # What today's feed would withhold was a slip, and its keys must not go to the tenant as deletes.
    if deliveries.of_run(ledger, run) or why_withheld(work, ledger, run):
        return
    delivery = new_delivery(work, run, run.parcel or run.export.file)
    with session.fenced():
        deliveries.advance(ledger, delivery, "announced")
        deliveries.give_up(ledger, run, delivery)
        deliveries.outdate_other_runs(ledger, run.stream_id, session.run.id)
    work.note(f"{delivery.file} was downloaded, and counts as sequence {delivery.sequence}. This file replaces it.")
