"""Plans that need not be made again: most tenants of a feed differ in nothing that a table's plan depends on."""

from collections.abc import Collection, Hashable
from dataclasses import replace

from etl_feed.engine.feed import Table, TenantFeed
from etl_feed.engine.model.records import Shape
from etl_feed.engine.source.catalog import Relation
from etl_feed.engine.source.plan import TablePlan

_MOST = 2000
# Any setting that is not named here keeps two tenants' plans apart.
_OF_NO_ACCOUNT = {
    *("tenant", "value", "tables", "source_conn_id", "source_schema", "only_tables", "skip_tables"),
    *("sftp_conn_id", "remote_dir", "destination", "destination_conn_id", "email", "pgp_public_key"),
    *("send_every", "late_after"),
}

_plans: dict[Hashable, TablePlan] = {}


class KnownPlans:
    """Of this process, for one tenant."""

    def __init__(self, feed: TenantFeed) -> None:
        self._feed, self._settings = feed, feed.model_dump_json(exclude=_OF_NO_ACCOUNT)

    def key(self, table: Table, relation: Relation, shape: Shape | None, ruled_on: Collection[str] | None) -> Hashable:
        """The catalog gives the same object for as long as it says the same, and a stored plan keeps both ids taken."""
        named = any(self._feed.tenant in types for types in table.target_types.values() if not isinstance(types, str))
        ruled = None if ruled_on is None else frozenset(ruled_on)
        return (
            id(table),
            id(relation),
            shape and shape.model_dump_json(),
            ruled,
            named and self._feed.tenant,
            self._settings,
            len(self._feed.receiver_schema or ""),  # the tenant's id can make it too long
        )

    @staticmethod
    def get(key: Hashable, scope: str) -> TablePlan | None:
        plan = _plans.get(key)
        return plan and _copy(plan, scope)

    @staticmethod
    def add(key: Hashable, plan: TablePlan) -> None:
        if len(_plans) >= _MOST:
            _plans.clear()
        _plans[key] = _copy(plan, "false")


def _copy(plan: TablePlan, scope: str) -> TablePlan:
    """Its links and its shape's types are changed in place once all tables are planned."""
    types = {name: dict(columns) for name, columns in plan.shape.types.items()}
    shape = plan.shape.model_copy(update={"types": types, "widened": dict(plan.shape.widened)})
    return replace(plan, scope=scope, links=[], shape=shape)
