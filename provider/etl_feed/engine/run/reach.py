"""Which of the keys that a tenant was ever sent may go to today's destination as deletes.

A delete shows its key. So a key from before the destination changed may go there only if it is surely the tenant's own:
the same receiver may be behind the new address, and needs that delete.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from etl_feed.engine.database import Database
from etl_feed.engine.feed.allowance import foreign_rows
from etl_feed.engine.ledger.deliveries import next_sequence
from etl_feed.engine.ledger.legs import Leg, legs_of
from etl_feed.engine.model.contents import Contents


@dataclass(frozen=True)
class Reach:
    arrived_at: int = 1  # the sequence from which on deliveries have gone to today's destination
    held_from: int = 1  # a key that was last sent in an earlier sequence must be forgotten, not deleted
    deleted_from: int = 1  # a delete that went in an earlier sequence must not be repeated
    corrected_in: int = 1  # keys from before it may be a wrong filter's, until a run has deleted all that left
    is_new: bool = False  # no delivery has gone there yet with today's value


def reach_of(ledger: Database, stream_id: int, today: Contents) -> Reach:
    """`today` is from `Access.contents`."""
    return _reach(legs_of(ledger, stream_id), next_sequence(ledger, stream_id), today)


def reach_by_table(ledger: Database, stream_id: int) -> Callable[[Contents, str], Reach]:
    """By today's contents and a target: one table's changed filter casts no doubt on the keys of another."""
    return partial(_reach, legs_of(ledger, stream_id), next_sequence(ledger, stream_id))


def _reach(legs: Sequence[Leg], upcoming: int, today: Contents, target: str | None = None) -> Reach:
    def has_same_value(leg: Leg) -> bool:
        return leg.contents.is_of(today.value, today.source_schema)

    def is_here(leg: Leg) -> bool:
        if leg.places is None:  # as `legs.extend` will assume
            return legs[-1].places is None and has_same_value(legs[-1])
        return set(today.made_for or ()) <= set(leg.places)

    elsewhere = [position for position, leg in enumerate(legs) if not is_here(leg)]
    if not elsewhere:
        return Reach(is_new=not (legs and has_same_value(legs[-1])))
    left, here = legs[elsewhere[-1]], legs[elsewhere[-1] + 1 :]
    arrived_at, on_arrival = (here[0].first_sequence, here[0].contents) if here else (upcoming, today)
    if target is not None:  # it may have been out of the feed at the time of the move
        left = next((legs[each] for each in reversed(elsewhere) if target in legs[each].contents.tables), left)
        first = next((leg.contents for leg in here if target in leg.contents.tables), today)
        on_arrival = first.model_copy(update={"tables": {target: first.tables[target]}})
    addresses = _addresses(on_arrival, [*(leg.contents for leg in legs), today])
    aliases = [on_arrival.model_copy(update={"source": address}) for address in addresses]

    def is_foreign(leg: Leg) -> bool:
        return all(any(foreign_rows(leg.contents, alias)) for alias in aliases)

    strangers = [position for position in elsewhere if not has_same_value(legs[position])]
    if elsewhere[-1] in strangers or not has_same_value(left) or is_foreign(left):
        held_from = arrived_at
    else:
        held_from = legs[strangers[-1] + 1].first_sequence if strangers else 1
    foreign = [position for position in elsewhere if is_foreign(legs[position])]
    corrected_in = next((leg.first_sequence for leg in legs[foreign[-1] + 1 :]), upcoming) if foreign else 1
    return Reach(
        arrived_at=arrived_at,
        held_from=held_from,
        deleted_from=arrived_at if strangers or foreign else 1,
        corrected_in=corrected_in,
        is_new=not (here and has_same_value(here[-1])),
    )


def _addresses(contents: Contents, known: Sequence[Contents]) -> set[str | None]:
    """All that its source has had. A failover or a pooler brings another address, and no other customer's rows."""
    sightings = {(each.source, each.source_identity) for each in known if each.source_identity}
    found, more = set[str | None](), {contents.source}
    while more:
        found |= more
        identities = {identity for address, identity in sightings if address in more}
        more = {address for address, identity in sightings if identity in identities} - found
    return found
