"""What stands between a slip in the feed and the tenant: a file leaves only if today's feed would allow it."""

from collections.abc import Iterator, Mapping

from etl_feed.engine.database import Database
from etl_feed.engine.feed import TenantFeed
from etl_feed.engine.feed.allowance import excess
from etl_feed.engine.ledger import legs
from etl_feed.engine.ledger.runs import Run
from etl_feed.engine.model.errors import ACCEPT, IF_MEANT, REWIND_ALL, RUN_AGAIN, PermanentError
from etl_feed.engine.model.places import LOCAL
from etl_feed.engine.model.records import Parcel, Position, Shape
from etl_feed.engine.parcel.files import locate
from etl_feed.engine.run.apart import mix_ups
from etl_feed.engine.run.old_files import with_filters
from etl_feed.engine.run.reach import reach_of
from etl_feed.engine.run.work import Access, Work

NEW_VALUE = "The tenant's `source_schema` or `value` has changed since its last delivery. If by a slip, put it back."
_MOST_REASONS = 3


class Withheld(PermanentError):
    """A file that holds more than the tenant may have today."""

    code = "withheld"

    def __init__(self, file: Parcel, why: str, *, was_delivered: bool) -> None:
        rewind = "Rewind the tenant to the beginning (`rewind --all`), and the next run takes its place."
        way_on = rewind if was_delivered else "Run the tenant again, or clear its task `generate`."
        super().__init__(
            f"{file} may not leave under today's feed: {why}. {way_on}",
            remedy=REWIND_ALL if was_delivered else RUN_AGAIN,
        )


def slips(access: Access, ledger: Database, stream_id: int) -> Iterator[PermanentError]:
    """The reasons to make no file for this tenant."""
    yield from mix_ups(access, ledger)
    if access.feed.job:  # the built-in export stops once it has counted what it would send
        yield from unaccepted_value(access.feed, ledger, stream_id)


def unaccepted_value(feed: TenantFeed, ledger: Database, stream_id: int) -> Iterator[PermanentError]:
    if has_new_value(feed, ledger, stream_id) and not feed.accept:
        yield PermanentError(f"{NEW_VALUE} {IF_MEANT}", code="value_changed", remedy=ACCEPT)


def has_new_value(feed: TenantFeed, ledger: Database, stream_id: int) -> bool:
    """A trial that stayed local is no delivery to a tenant that has a destination."""
    delivered = [leg for leg in legs.legs_of(ledger, stream_id) if feed.local_only or leg.places != [LOCAL]]
    return bool(delivered) and not delivered[-1].contents.is_of(feed.value, feed.source_schema)


def remember_contents(work: Work, shapes: Mapping[str, Shape], position: Position | None = None) -> None:
    """Every export must call this, with the shape of each of its tables: no file of unknown contents leaves."""
    contents, run = work.contents(shapes, position), work.session.run
    with work.session.fenced() as ledger:
        legs.store_contents(ledger, run.stream_id, run.id, contents)


def why_withheld(access: Access, ledger: Database, run: Run) -> str | None:
    """Why the run's export may not leave today."""
    file, today = legs.contents_of_run(ledger, run.id), access.contents()
    if file is None:
        return "the ledger does not know what it holds"
    reasons = list(excess(with_filters(access, file, today), today, access.feed))
    adding = [today.tables.get(name, table) for name, table in file.tables.items() if table.takes_new_columns]
    stopped = (file.takes_new_columns and not today.takes_new_columns) or not all(t.takes_new_columns for t in adding)
    if stopped and not run.delivered_at:
        reasons.append("it may hold new columns, which on_schema_change no longer adds")
    moved = not set(today.made_for or ()) <= set(file.made_for or ())
    # One that was not delivered may as well be made again, which also has the earlier keys forgotten.
    suspect = moved and (not run.delivered_at or (run.export and run.export.total.deleted))
    if suspect and reach_of(ledger, run.stream_id, today).deleted_from > 1:
        reasons.append("it was made for another place, and may delete keys that are not this tenant's")
    return "; ".join(reasons[:_MOST_REASONS]) or None


def why_unprotected(feed: TenantFeed, file: Parcel) -> str | None:
    """Why the file may not leave as it is packed."""
    if not feed.pgp_public_key:
        return None
    from etl_feed.engine.parcel.encryption import is_only_for

    if not file.name.endswith(".pgp"):
        return "it is from before the tenant had a pgp_public_key, and may not leave unencrypted"
    # All parts are encrypted alike. If none is left, whoever needs their bytes will say so.
    sample = next((path for path in map(locate, file.parts) if path.exists()), None)
    if sample and not is_only_for(sample, feed.pgp_public_key):  # a key that was replaced may have been stolen
        return "it is encrypted to a key that pgp_public_key no longer holds"
    return None


def why_kept_back(access: Access, ledger: Database, run: Run, file: Parcel) -> str | None:
    """The test on every way out. `file` is the run's export, as it is packed."""
    return why_withheld(access, ledger, run) or why_unprotected(access.feed, file)
