"""The condition of many tenants, from several ledgers."""

from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from etl_feed.engine.commands.status import assess
from etl_feed.engine.ledger.schema import has_tables
from etl_feed.engine.model.errors import EtlFeedError
from etl_feed.page.ledgers import reading
from etl_feed.page.tenants import STATES, Condition, Watched


@dataclass(frozen=True)
class Notice:
    """Something about a whole ledger."""

    text: str
    feeds: list[str]
    hidden_tenants: int = 0


@dataclass
class Overview:
    conditions: list[Condition] = field(default_factory=list)  # problems first
    notices: list[Notice] = field(default_factory=list)

    @property
    def counts(self) -> dict[str, int]:
        return {state: sum(one.health.state == state for one in self.conditions) for state in STATES}

    @property
    def problems(self) -> int:
        return sum(condition.is_problem for condition in self.conditions)

    @property
    def unknown(self) -> int:
        return sum(notice.hidden_tenants for notice in self.notices)


def survey(watched: Iterable[Watched]) -> Overview:
    """A tenant that several DAGs serve counts once, as the first of them declares it."""
    by_ledger: defaultdict[object, dict[tuple[str, str], Watched]] = defaultdict(dict)
    for one in watched:
        by_ledger[one.ledger].setdefault((one.expected.feed, one.expected.tenant), one)
    whole = Overview()
    with ThreadPoolExecutor(16) as pool:  # so that the waits for dead ledgers do not add up
        for part in pool.map(_survey_ledger, (list(tenants.values()) for tenants in by_ledger.values())):
            whole.conditions += part.conditions
            whole.notices += part.notices
    whole.conditions.sort(key=_urgency)
    return whole


def _survey_ledger(watched: list[Watched]) -> Overview:
    feeds = sorted({one.expected.feed for one in watched})
    try:
        with reading(*watched[0].ledger) as ledger:
            empty = Notice(f"Nothing is recorded in {ledger.label} yet. The first run makes its tables.", feeds)
            healths = assess(ledger, [one.expected for one in watched])
            return Overview(list(map(Condition, watched, healths)), [] if has_tables(ledger) else [empty])
    except EtlFeedError as error:
        return Overview(notices=[Notice(str(error), feeds, hidden_tenants=len(watched))])


def _urgency(condition: Condition) -> tuple[object, ...]:
    health = condition.health
    return STATES.index(health.state), not health.late, not health.open_rejects, health.feed, health.tenant
