"""Refusing a tenant that has another customer's rows, folder, prefix or mailbox."""

from collections.abc import Callable, Iterable, Iterator, Mapping

from etl_feed.engine.database import Database
from etl_feed.engine.ledger import legs
from etl_feed.engine.ledger.addresses import recent_addresses, store_addresses
from etl_feed.engine.ledger.runs import find_stream
from etl_feed.engine.model.buckets import BucketUrl, overlap
from etl_feed.engine.model.contents import Contents
from etl_feed.engine.model.errors import EtlFeedError, PermanentError
from etl_feed.engine.model.places import database_url
from etl_feed.engine.run.work import Access
from etl_feed.engine.source.tenant_value import is_read_as_text

_MOST_NAMED = 5
_ONE_CUSTOMER = "If they are one customer, give one `same_customer_as` with the other's id"


def mix_ups(access: Access, ledger: Database) -> Iterator[PermanentError]:
    feed, neighbours = access.feed, access.feed.neighbours()

    def source(conn_id: str) -> str:
        keywords = access.connections.postgres(conn_id)
        return f"{keywords.get('user', '')}@{database_url(keywords)}"

    def login(conn_id: str) -> str:
        return access.connections.server(conn_id).login.casefold()

    def store(conn_id: str) -> str:
        return access.connections.store(conn_id, BucketUrl.parse(feed.destination or "").scheme).service

    twins = _on_same_address(ledger, feed.feed, feed.source_conn_id, neighbours.same_rows, source)
    if neighbours.respelled.intersection(twins) and _compares_text(access):
        twins = [tenant for tenant in twins if tenant not in neighbours.respelled]
    if twins:
        yield PermanentError(
            f"Tenant {feed.tenant} has the same {neighbours.alike_in} and source as {_some(twins)}, so they would get "
            f"the same rows. Correct the {neighbours.to_correct}. {_ONE_CUSTOMER}.",
            code="same_rows",
        )
    sharing = _on_same_address(ledger, feed.feed, feed.sftp_conn_id or "", neighbours.same_path, login)
    in_bucket = _on_same_address(ledger, feed.feed, feed.destination_conn_id or "", neighbours.same_prefix, store)
    for others, place, setting in (
        (in_bucket, f"{feed.destination}, or a prefix above or below it,", "`destination`"),
        (sharing, f"the folder {feed.remote_dir} of one login", "`sftp_conn_id` or `remote_dir`"),
        (neighbours.same_mailbox, f"the mailbox {_some(neighbours.same_mailbox.values())}", "`email`"),
    ):
        if others:
            yield PermanentError(
                f"Tenant {feed.tenant} shares {place} with {_some(others)}, so each could read the other's files. "
                f"Correct {setting}. {_ONE_CUSTOMER}; if the place is your own, give both `shared_destination: true`.",
                code="same_place",
            )
    if strangers := _strangers_from_other_feeds(access, ledger):
        yield PermanentError(
            f"Tenant {feed.tenant} would share its destination with {_some(strangers)}, which gets the same tables "
            "for another `value`, so each could read the other's files. Correct the destination or the `value`. "
            "If this is meant, set `shared_destination: true`; if that tenant is gone, `forget` it.",
            code="same_place",
        )


def _strangers_from_other_feeds(access: Access, ledger: Database) -> list[str]:
    """Other feeds are known only by what they send. So the latecomer is refused, and the first goes on."""
    feed = access.feed
    if feed.local_only or feed.shared_destination or not legs.has_other_feeds(ledger, feed.feed):
        return []
    try:
        ours = access.contents()
    except EtlFeedError:  # a broken connection is reported where it is used
        return []
    places = set(ours.made_for or ())
    for last in legs.legs_of(ledger, find_stream(ledger, feed.feed, feed.tenant))[-1:]:
        if last.contents.is_of(feed.value, feed.source_schema):
            places -= set(places if last.places is None else last.places)
    strangers = []
    taken = legs.places_of_other_feeds(ledger, feed.feed) if places else []
    for place in sorted(other for other in taken if any(overlap(own, other) for own in places)):
        found = legs.sending_to(ledger, place)
        # One customer may have several values. Whether ours may share a place is decided within each feed.
        friends = {feed.value} | {
            theirs.value for name, tenant, theirs in found if name == feed.feed and tenant != feed.tenant
        }
        friendly = {feed.feed} | {name for name, _, theirs in found if theirs.value in friends}
        strangers += [
            f"tenant {tenant} of the feed {name}"
            for name, tenant, theirs in found
            if name not in friendly and _divides_alike(ours, theirs)
        ]
    return strangers


def _divides_alike(ours: Contents, theirs: Contents) -> bool:
    """Whether both pick rows of one table by the same test, so that two values mean two customers."""

    def tenant_tests(contents: Contents) -> set[tuple[str, ...]]:
        tables = contents.tables.values()
        return {(*(table.name or ()), test) for table in tables for test in table.tests or () if ":tenant" in test}

    same_source = (ours.source, ours.source_schema) == (theirs.source, theirs.source_schema)
    return same_source and bool(tenant_tests(ours) & tenant_tests(theirs))


def _compares_text(access: Access) -> bool:
    with access.source() as (source, _):
        return is_read_as_text(source, access.feed)


def _on_same_address(
    ledger: Database, feed: str, own: str, others: Mapping[str, str], look_up: Callable[[str], str]
) -> list[str]:
    """Those of the `others` whose connection leads where ours does.

    A thousand tenants with a folder `inbox` must not look up a thousand connections each, so the ledger keeps the
    answers for a while. They serve only as long as our own connection is unchanged, and never as grounds to refuse.
    """

    def address(conn_id: str) -> str:
        try:
            return look_up(conn_id)
        except EtlFeedError:  # nothing goes through it, and its own tenant is told why
            return ""

    same, conn_ids = {own}, {*others.values()} - {own}
    if conn_ids and (ours := address(own)):
        known = recent_addresses(ledger, feed, {own, *conn_ids})
        if known.get(own) != ours:
            known = {}
        fresh = {conn_id: address(conn_id) for conn_id in conn_ids if known.get(conn_id, ours) == ours}
        if fresh:
            store_addresses(ledger, feed, {**fresh, own: ours})
        same |= {conn_id for conn_id, found in fresh.items() if found == ours}
    return [tenant for tenant, conn_id in others.items() if conn_id in same]


def _some(names: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(names))
    more = f" and {len(distinct) - _MOST_NAMED:,} more" if len(distinct) > _MOST_NAMED else ""
    return ", ".join(distinct[:_MOST_NAMED]) + more
