"""The condition of many tenants, from several ledgers."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from etl_feed.engine.ledger.schema import has_tables
from etl_feed.engine.model.errors import EtlFeedError
from etl_feed.page.dag_runs import FailedRun
from etl_feed.page.ledgers import reading
from etl_feed.page.omissions import blamed_on_nobody, conditions_of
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
    failed_runs: list[FailedRun] = field(default_factory=list)  # DAG runs whose failure is no one tenant's

    @property
    def counts(self) -> dict[str, int]:
        return {state: sum(one.health.state == state for one in self.conditions) for state in STATES}

    @property
    def problems(self) -> int:
        return sum(condition.is_problem for condition in self.conditions)

    @property
    def alike(self) -> list[list[Condition]]:
        """The groups that one DAG run can repair."""
        groups = defaultdict(list)
        for one in self.conditions:
            if one.needs_a_run:
                groups[one.watched.dag_id, one.health.feed, repr(one.health.repair)].append(one)
        return [group for group in groups.values() if len(group) > 1]

    @property
    def with_rejects(self) -> int:
        return sum(bool(condition.health.open_rejects) for condition in self.conditions)

    @property
    def unknown(self) -> int:
        return sum(notice.hidden_tenants for notice in self.notices)


def survey(watched: Iterable[Watched], failed: Sequence[FailedRun] = ()) -> Overview:
    """A tenant that several DAGs serve counts once, as the first of them declares it."""
    by_ledger: defaultdict[tuple[str, str | None], dict[tuple[str, str], Watched]] = defaultdict(dict)
    dag_ids = defaultdict(set)
    for one in watched:
        dag_ids[one.ledger].add(one.dag_id)
        by_ledger[one.ledger].setdefault((one.expected.feed, one.expected.tenant), one)
    groups = [list(tenants.values()) for tenants in by_ledger.values()]
    failed_in = [[run for run in failed if run.asked.dag_id in dag_ids[key]] for key in by_ledger]
    whole = Overview()
    with ThreadPoolExecutor(16) as pool:  # so that the waits for dead ledgers do not add up
        for part in pool.map(_survey_ledger, groups, failed_in):
            whole.conditions += part.conditions
            whole.notices += part.notices
            whole.failed_runs += part.failed_runs
    whole.conditions.sort(key=_urgency)
    return whole


def _survey_ledger(watched: list[Watched], failed: list[FailedRun]) -> Overview:
    feeds = sorted({one.expected.feed for one in watched})
    try:
        with reading(*watched[0].ledger) as ledger:
            empty = Notice(f"Nothing is recorded in {ledger.label} yet. The first run makes its tables.", feeds)
            conditions = conditions_of(ledger, watched, failed)
            return Overview(conditions, [] if has_tables(ledger) else [empty], blamed_on_nobody(failed, conditions))
    except EtlFeedError as error:
        return Overview(notices=[Notice(str(error), feeds, hidden_tenants=len(watched))])


def _urgency(condition: Condition) -> tuple[object, ...]:
    health = condition.health
    return STATES.index(health.state), not health.late, not health.open_rejects, health.feed, health.tenant
