"""The tenants of DAGs that learn them only as they run. The ledger has the newest list."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from etl_feed.engine.commands.listing import expected_in_ledger
from etl_feed.engine.commands.status import STAND_INS, Expected
from etl_feed.engine.model.errors import EtlFeedError
from etl_feed.page.ledgers import reading
from etl_feed.page.tenants import Watched


def with_listed_tenants(watched: Sequence[Watched]) -> list[Watched]:
    """A stand-in stays for as long as its list is unknown, so that its feed does not vanish from the page."""
    named = [one for one in watched if not one.expected.is_list]
    stand_ins = [one for one in watched if one.expected.is_list]
    with ThreadPoolExecutor(16) as pool:  # so that the waits for dead ledgers do not add up
        return named + [one for found in pool.map(_tenants_of, dict.fromkeys(stand_ins)) for one in found]


def _tenants_of(stand_in: Watched) -> list[Watched]:
    served_by = stand_in.dag_id if stand_in.expected.tenant == STAND_INS["served"] else None
    found: list[Expected] = []
    try:
        with reading(*stand_in.ledger) as ledger:
            found = expected_in_ledger(ledger, stand_in.expected, served_by)
    except EtlFeedError:  # the overview meets it again, and tells of it
        return [stand_in]
    return [replace(stand_in, expected=expected, is_listed=True) for expected in found] or [stand_in]
