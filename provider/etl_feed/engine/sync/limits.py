"""The stops that keep a surprising file from leaving: too many rejects, too many deletes, another source."""

from collections.abc import Iterator, Sequence

from etl_feed.engine.feed import TenantFeed
from etl_feed.engine.ledger.rejects import Reject
from etl_feed.engine.model.errors import ACCEPT, IF_MEANT, PermanentError
from etl_feed.engine.model.records import TableCount
from etl_feed.engine.source import keys
from etl_feed.engine.source.plan import TablePlan
from etl_feed.engine.sync.compare import MOST_REJECTS, Fault
from etl_feed.engine.sync.table import Difference

ORPHAN = "orphan"
_OF_A_NARROW_TYPE = ("not_finite", "out_of_range", "too_precise", "not_a_list")
_SMALLEST_GUARDED_TABLE, _SMALLEST_GUARDED_TENANT = 1000, 100


def too_many(plan: TablePlan, key: bytes, fault: Fault) -> PermanentError:
    return _too_many(plan, Reject(plan.name, keys.readable(plan, key), *fault))


def _too_many(plan: TablePlan, example: Reject) -> PermanentError:
    return PermanentError(
        f"More than {MOST_REJECTS:,} rows of {plan.table.name} do not fit the receiver, which is more than a "
        f"feed keeps track of. One is {_describe(plan, example)}. "
        "Mend the column under `expressions`, or leave such rows out with `where`.",
        code="too_many_rejects",
    )


def check_room(table: Difference) -> None:
    if max(len(table.rejects), len(table.changes.faults)) > MOST_REJECTS:
        raise _too_many(table.plan, table.rejects[0])


def check_max_rejects(feed: TenantFeed, tables: Sequence[Difference]) -> None:
    new, limit = [], feed.max_rejects
    for table in tables:
        known = {reject.key for reject in table.comparer.open_rejects if reject.refused}
        found = [(table.plan, reject) for reject in table.rejects if reject.refused and reject.key not in known]
        # Without a key, a reject that has changed looks like one that has ended and one that is new.
        new += found if table.plan.target.key else found[len(table.mended()) :]
    total = TableCount.total([table.count for table in tables])
    if len(new) > (limit if isinstance(limit, int) else (total.rows + total.rejected) * _share(limit)):
        is_dated = feed.start_date and any(reject.code == ORPHAN for _, reject in new)
        hint = " For a parent from before start_date, send its dates first." if is_dated else ""
        if any(reject.code in _OF_A_NARROW_TYPE for _, reject in new):
            hint += " If the values are right, declare a type that holds them in target_types."
        raise PermanentError(
            f"{len(new):,} new row(s) were rejected, and max_rejects is {limit}: "
            f"{'; '.join(_describe(*example) for example in new[:3])}{'; ...' if len(new) > 3 else ''}. "
            f"The view etl_feed.etl_reject lists all. Mend them in the source, or raise max_rejects.{hint}",
            code="max_rejects",
        )


def _describe(plan: TablePlan, reject: Reject) -> str:
    return (
        f"table {plan.table.name}, key {keys.shown(plan, reject.key)}, column {reject.column}: "
        f"{reject.message.rstrip('.')} ({reject.code})"
    )


def _share(percentage: str) -> float:
    return float(percentage.rstrip("%")) / 100


def mass_deletes(feed: TenantFeed, tables: Sequence[Difference]) -> Iterator[str]:
    own = [table for table in tables if table.plan.is_the_tenants_own]
    guarded = [(f"rows of {table.plan.table.name}", [table], _SMALLEST_GUARDED_TABLE) for table in tables]
    for what, group, smallest in [*guarded, ("own rows", own, _SMALLEST_GUARDED_TENANT)]:
        lost, held = sum(map(_lost, group)), sum(table.changes.count["held_before"] for table in group)
        if held >= smallest and lost > held * _share(feed.max_deletes):
            yield f"The tenant would lose {lost:,} of its {held:,} {what}, and max_deletes is {feed.max_deletes}."
            return


def _lost(table: Difference) -> int:
    """A changed row without a key looks like one that is gone and one that is new."""
    count = table.changes.count
    if not table.changes.rules.replaces:
        return count["newly_deleted"]
    return count["gone"] if table.plan.target.key else max(0, count["gone"] - count["new"])


def undeleted(tables: Sequence[Difference]) -> Iterator[str]:
    """A word on the keys that today's destination must not see, since they may be another customer's."""
    for table in tables:
        rules, name = table.changes.rules, table.plan.name
        if (count := table.changes.count["gone_elsewhere"]) and rules.deletes and not rules.replaces:
            yield (
                f"{count:,} row(s) of {name} went to a former destination, from another source or filter, so their "
                "deletes are left out. If the same database is behind today's, rewind with "
                f"--all --replace --table {name}."
            )


def needs_acceptance(surprises: Sequence[str], tables: Sequence[Difference]) -> PermanentError:
    counted = [table.counted() for table in tables]
    rows = sum(table.count.rows for table in counted)
    deletes = sum(_lost(table) if table.count.replaced else table.count.deleted for table in counted)
    return PermanentError(
        f"{' '.join(surprises)} This run would send {rows:,} row(s) and delete {deletes:,}. {IF_MEANT}"
        + "".join(f" {word}" for word in undeleted(counted)),
        code="needs_acceptance",
        remedy=ACCEPT,
    )
