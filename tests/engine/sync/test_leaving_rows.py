"""Rows that the tenant loses: `deletes` and `max_deletes`."""

import pytest

from tests.engine.sync.observing import assert_stops_for_accept, ids, moved


@pytest.fixture
def rig(rig):
    rig.source.execute(
        """CREATE TABLE expense (id int PRIMARY KEY, tenant_id int, gone bool, at timestamptz DEFAULT '2026-01-10Z');
           INSERT INTO expense VALUES (1, 1, false), (2, 1, false), (3, 2, false)"""
    )
    rig.configure({"name": "expense", "where": "NOT gone", "cursor": "at"}, tenant_column="tenant_id")
    return rig


@pytest.mark.parametrize("incremental", [True, False])
@pytest.mark.parametrize(
    "change", ["DELETE FROM expense", "UPDATE expense SET tenant_id = 2", "UPDATE expense SET gone = true"]
)
def test_a_row_that_leaves_is_deleted_once(rig, change, incremental):
    rig.configure(incremental=incremental)
    rig.run()
    rig.source.execute(f"{change} WHERE id = 1")
    kept = 0 if incremental else 1
    assert [moved(rig), moved(rig)] == [(kept, 1), (kept, 0)]
    assert ids(rig) == [2]


def test_a_row_that_returns_unchanged_is_sent_again(rig):
    rig.run()
    for gone, expected in (True, [2]), (False, [1, 2]):
        rig.source.execute("UPDATE expense SET gone = %s WHERE id = 1", [gone])
        rig.run()
        assert ids(rig) == expected


def test_one_full_run_of_an_incremental_feed_deletes_too(rig):
    rig.run()
    rig.source.execute("DELETE FROM expense WHERE id = 1")
    assert moved(rig, incremental=False) == (1, 1)
    assert moved(rig) == (0, 0)
    assert ids(rig) == [2]


def test_a_dated_run_leaves_the_delete_to_the_next_live_run(rig):
    rig.run()
    rig.source.execute("DELETE FROM expense WHERE id = 1")
    assert moved(rig, start_date="2026-01-01", end_date="2026-02-01") == (1, 0)
    assert moved(rig) == (0, 1)
    assert ids(rig) == [2]


def test_a_row_that_was_never_sent_is_not_deleted(rig):
    rig.source.execute("UPDATE expense SET at = '2020-01-01Z' WHERE id = 1")
    rig.configure(start_date="2026-01-01")
    assert moved(rig) == (1, 0)
    rig.source.execute("DELETE FROM expense WHERE id IN (1, 3)")
    assert moved(rig) == (0, 0)


@pytest.mark.parametrize(
    ("top", "tenant", "table", "expected"),
    [
        ("ignore", None, None, [1, 2]),
        (None, "ignore", None, [1, 2]),
        (None, None, "ignore", [1, 2]),
        ("ignore", "mirror", None, [2]),
        ("ignore", None, "mirror", [2]),
        ("mirror", "mirror", "ignore", [1, 2]),
    ],
)
def test_the_nearest_deletes_setting_counts(rig, top, tenant, table, expected):
    settings = rig.settings
    for place, deletes in (settings, top), (settings["tenants"][0], tenant), (settings["tables"][0], table):
        place.update({"deletes": deletes} if deletes else {})
    rig.run()
    rig.source.execute("DELETE FROM expense WHERE id = 1")
    rig.run()
    assert ids(rig) == expected
    rig.run(incremental=False)
    assert ids(rig) == expected


def test_rows_that_were_kept_go_once_deletes_are_mirrored(rig):
    rig.settings["tables"][0]["deletes"] = "ignore"
    rig.run()
    rig.source.execute("DELETE FROM expense WHERE id = 1")
    rig.run()
    del rig.settings["tables"][0]["deletes"]
    assert moved(rig) == (0, 1)
    assert ids(rig) == [2]


def deliver_tables(rig, **sizes):
    """The table `rate` is shared."""
    for name, size in sizes.items():
        rig.source.execute(
            f"""CREATE TABLE {name} (id int PRIMARY KEY, tenant_id int DEFAULT 1);
                INSERT INTO {name} SELECT generate_series(1, {size})"""
        )
    rig.configure(*({"name": name, "shared": name == "rate"} for name in sizes))
    rig.run()


def test_a_purged_tenant_stops_however_small_its_tables_and_large_the_shared_ones(rig):
    deliver_tables(rig, trip=90, leg=95, stay=115, rate=900)
    rig.source.execute("TRUNCATE trip, leg, stay; INSERT INTO rate SELECT generate_series(901, 917)")
    for _ in range(2):
        assert "max_deletes" in assert_stops_for_accept(rig, rows=17, deletes=300)
    assert moved(rig, accept=True) == (17, 300)
    rig.assert_equal("trip", "leg", "stay", "rate")


@pytest.mark.parametrize(("rows", "deletes", "stops"), [(99, 99, False), (100, 50, False), (100, 51, True)])
def test_max_deletes_counts_from_a_hundred_rows_up(rig, rows, deletes, stops):
    deliver_tables(rig, trip=rows)
    rig.source.execute("DELETE FROM trip WHERE id <= %s", [deletes])
    if stops:
        assert "max_deletes" in rig.fail().message
        rig.configure(max_deletes="100%")
    assert moved(rig) == (0, deletes)
    rig.assert_equal("trip")


def test_a_small_table_may_be_emptied_but_not_a_large_one(rig):
    deliver_tables(rig, trip=3000, leg=1000, stay=200)
    rig.source.execute("TRUNCATE stay")
    assert moved(rig) == (0, 200)
    rig.source.execute("TRUNCATE leg; INSERT INTO stay SELECT generate_series(1, 17)")
    assert_stops_for_accept(rig, rows=17, deletes=1000)


@pytest.mark.parametrize("incremental", [True, False])
def test_accept_holds_for_one_run(rig, incremental):
    rig.configure(incremental=incremental)
    deliver_tables(rig, trip=400)
    rig.source.execute("DELETE FROM trip WHERE id > 150")
    assert moved(rig, accept=True)[1] == 250
    rig.source.execute("TRUNCATE trip")
    assert "max_deletes" in rig.fail().message
    assert len(ids(rig, "trip")) == 150
