"""Tenants that one process serves share their tables' plans, for just as long as these hold for each."""

import pytest

from etl_feed.engine.feed import Feed
from etl_feed.engine.run.pipeline import Pipeline
from etl_feed.engine.sync.planner import TablePlanner
from etl_feed.hooks import AirflowConnections


@pytest.fixture
def serve(rig):
    """Runs a tenant of one reading of the feed, as a shard does, and returns its script or its error."""
    rig.source.execute(
        """CREATE TYPE mood AS ENUM ('glad');
           CREATE TABLE item (id int PRIMARY KEY, tenant_id int, note text, mood mood DEFAULT 'glad');
           INSERT INTO item SELECT n, n, 'of ' || n FROM generate_series(1, 4) n"""
    )
    tenants = [{"id": f"t{value}", "value": value} for value in range(1, 5)]
    tenants[2]["db_type"] = "sqlite"
    table = {"name": "item", "target_types": {"note": {"t4": "varchar(77)"}}}
    rig.configure(table, tenant_column="tenant_id", tenants=tenants, local_only=True)
    feed = Feed.model_validate(rig.settings)

    def run(tenant):
        outcome = Pipeline(feed.for_tenant(tenant), AirflowConnections()).run()
        return rig.delivered(rig.exports / tenant / "etl")[-1].read_text() if outcome.ok else outcome.message

    return run


def test_a_table_is_planned_once_for_tenants_that_are_alike_and_each_gets_its_own_rows(serve, monkeypatch):
    planned, plan = [], TablePlanner.plan
    monkeypatch.setattr(
        TablePlanner, "plan", lambda self, *given: planned.append(self._feed.tenant) or plan(self, *given)
    )
    first = {tenant: serve(tenant) for tenant in ("t1", "t2", "t3", "t4")}
    assert [[value for value in range(1, 5) if f"of {value}" in script] for script in first.values()] == [
        [1],
        [2],
        [3],
        [4],
    ]
    assert ["varchar(77)" in script for script in first.values()] == [False, False, False, True]

    planned.clear()
    for tenant in ("t1", "t2"):
        serve(tenant)
    assert planned == ["t1"]


def test_a_change_of_the_catalog_between_two_tenants_is_seen(rig, serve):
    for tenant in ("t1", "t2", "t1"):
        serve(tenant)
    rig.source.execute("ALTER TYPE mood RENAME VALUE 'glad' TO 'merry'")
    assert "merry" in serve("t2")
    rig.source.execute("ALTER TABLE item ADD salary int")
    assert "salary" in serve("t2")
    assert rig.statuses()[-1] == "ERROR"


def test_a_target_schema_that_is_too_long_for_one_tenant_is_refused_after_another_has_run(rig):
    rig.source.execute("CREATE TABLE item (id int PRIMARY KEY, tenant_id int)")
    tenants = [{"id": "a", "value": 1}, {"id": "b", "value": 2}, {"id": "c" * 40, "value": 3}]
    rig.configure("item", tenant_column="tenant_id", tenants=tenants, local_only=True)
    feed = Feed.model_validate(rig.settings | {"target_schema": "x" * 30 + "_{tenant}"})
    outcomes = [Pipeline(feed.for_tenant(each["id"]), AirflowConnections()).run() for each in tenants]
    assert [outcome.ok for outcome in outcomes] == [True, True, False]
    assert "target_schema" in outcomes[-1].message
