"""A tenant never loaded some files, and they cannot be resent. A rewind must repeat all that they held."""

import pytest

from tests.engine.sync.observing import moved


@pytest.fixture
def rig(rig):
    rig.source.execute("ALTER TABLE expense ADD at timestamptz DEFAULT now(), ADD code varchar(2)")
    rig.configure({"name": "expense", "cursor": "at"}, on_schema_change="add")
    return rig


def deliver(rig, change="SELECT"):
    rig.source.execute(change)
    rig.run()
    rig.collect()


def lose(rig, change):
    rig.source.execute(change)
    rig.run()
    rig.empty_inbox()


@pytest.mark.parametrize("start_date", [None, "2020-01-01"])
@pytest.mark.parametrize("everything", [False, True])
def test_deletes_go_again_also_after_a_prune(rig, everything, start_date):
    rig.configure(start_date=start_date)
    deliver(rig, "INSERT INTO expense VALUES (3), (4)")
    deliver(rig, "DELETE FROM expense WHERE id = 4")
    [(loaded,)] = rig.ledger.query("SELECT now()")
    lose(rig, "DELETE FROM expense WHERE id IN (1, 2)")
    lose(rig, "INSERT INTO expense VALUES (2, 'back again')")
    assert rig.prune_all().runs == 3

    rig.pipeline().rewind(None if everything else loaded)
    assert moved(rig) == (1 + everything, 1 + everything)
    rig.collect()
    rig.assert_equal("expense")
    rig.run()
    assert rig.counts(0) == {"expense": (0, 0, 0)}


def test_a_row_that_comes_back_after_the_rewind_is_not_deleted(rig):
    deliver(rig)
    deliver(rig, "DELETE FROM expense")
    rig.pipeline().rewind(None)
    deliver(rig, "INSERT INTO expense VALUES (1, 'back again')")
    assert rig.received("SELECT note FROM expense") == ["back again"]


def test_max_deletes_counts_only_new_deletes(rig):
    deliver(rig, "INSERT INTO expense SELECT generate_series(3, 5000)")
    rig.configure(max_deletes="100%")
    deliver(rig, "DELETE FROM expense WHERE id > 1000")
    rig.configure(max_deletes="50%")
    rig.pipeline().rewind(None)
    deliver(rig)

    rig.pipeline().rewind(None)
    deliver(rig, "INSERT INTO expense SELECT generate_series(1001, 4000)")
    rig.pipeline().rewind(None)
    rig.source.execute("DELETE FROM expense WHERE id > 1000")
    assert "would lose 3,000 of its 4,000 rows" in rig.fail().message


def test_a_delete_is_forgotten_after_a_year(rig):
    deliver(rig)
    deliver(rig, "DELETE FROM expense WHERE id = 1")
    rig.ledger.execute("UPDATE etl_feed.milestone SET noted_at = now() - interval '367 days'")
    deliver(rig, "DELETE FROM expense WHERE id = 2")
    rig.pipeline().rewind(None)
    assert moved(rig) == (0, 1)


def test_columns_are_added_and_widened_again_and_only_once(rig):
    deliver(rig)
    lose(
        rig, "ALTER TABLE expense ADD paid int DEFAULT 7, ALTER code TYPE varchar(9); UPDATE expense SET code = 'long'"
    )
    lose(rig, "SELECT")
    rig.pipeline().rewind(None)
    deliver(rig)
    rig.assert_equal("expense")
    rig.run()
    assert "ALTER TABLE" not in rig.delivered()[0].read_text()


def rewind_to_last_loaded(rig, *changes):
    loaded_until = rig.watermark()
    for change in changes:
        lose(rig, change)
    rig.prune_all()
    rig.pipeline().rewind(loaded_until)
    deliver(rig)


def test_a_prune_hides_no_change_from_a_rewind_to_a_date(rig):
    deliver(rig)
    deliver(rig, "UPDATE expense SET note = 'loaded' WHERE id = 2")
    loaded_until = rig.watermark()
    lose(rig, "UPDATE expense SET note = 'its cursor stays' WHERE id = 1")
    lose(rig, "SELECT")
    rig.prune_all()
    rig.pipeline().rewind(loaded_until)
    assert rig.run() == {"expense": 1}
    rig.assert_equal("expense")


def test_a_row_that_entered_the_filter_without_changing_goes_again(rig):
    rig.source.execute("CREATE TABLE shown AS SELECT 1 AS id")
    rig.configure({"name": "expense", "cursor": "at", "where": "id IN (SELECT id FROM shown)"})
    deliver(rig)
    rewind_to_last_loaded(rig, "INSERT INTO shown VALUES (2)")
    rig.assert_equal("expense")


def test_end_date_does_not_bound_the_run_after_a_rewind(rig):
    rig.source.execute("UPDATE expense SET at = '1960-01-01' WHERE id = 1")
    rig.configure(end_date="2021-01-01")
    lose(rig, "SELECT")
    lose(rig, "SELECT")
    assert (
        rig.pipeline().rewind(None)
        == "The next run sends everything from the beginning again, and repeats the deletes."
    )
    assert [rig.run(), rig.run()] == [{"expense": 2}, {"expense": 0}]
    assert rig.manifests()[0]["window"]["start"] is None


def test_another_source_brings_the_changes_of_rows_before_start_date(rig, database):
    rig.source.execute("UPDATE expense SET at = '2019-01-01'")
    rig.configure(start_date="2020-01-01")
    deliver(rig)
    deliver(rig, "UPDATE expense SET note = 'sent'")
    rig.source = database(template=rig.source)
    rig.connect("source", rig.source.airflow_connection())
    rig.source.execute("UPDATE expense SET note = 'changed at the failover'")
    assert "--accept" in rig.fail().message
    rig.run(accept=True)
    rig.assert_equal("expense")


def test_a_dated_run_does_not_use_up_the_repeated_alterations(rig):
    deliver(rig)
    lose(rig, "ALTER TABLE expense ADD paid int DEFAULT 7")
    rig.pipeline().rewind(None)
    rig.run(start_date="2020-01-01", end_date="2020-02-01")
    rig.run()
    assert ["ADD COLUMN" in path.read_text() for path in rig.delivered()] == [True, True]
    rig.assert_equal("expense")


def test_a_feed_that_is_not_incremental_gets_its_lost_columns_too(rig):
    rig.configure(incremental=False)
    deliver(rig)
    lose(rig, "ALTER TABLE expense ADD paid int DEFAULT 7")
    assert "adds and widens columns again" in rig.pipeline().rewind(None)
    deliver(rig)
    rig.assert_equal("expense")
    rig.run()
    assert "ALTER TABLE" not in rig.delivered()[0].read_text()


def test_a_column_that_is_wide_already_is_left_alone_under_the_tenants_view(rig):
    deliver(rig)
    deliver(rig, "ALTER TABLE expense ALTER code TYPE varchar(9); UPDATE expense SET code = 'long'")
    rig.receiver.execute("CREATE VIEW codes AS SELECT code FROM expense")
    rewind_to_last_loaded(rig, "UPDATE expense SET code = 'longer'")
    rig.assert_equal("expense")


def add_receipts(rig, on_orphan):
    """Receipt 1 points to expense 1, and the receiver enforces that."""
    rig.source.execute("CREATE TABLE receipt (id int PRIMARY KEY, expense_id int, pages bigint, at date DEFAULT now())")
    receipt = {
        "name": "receipt",
        "cursor": "at",
        "references": {"columns": "expense_id", "table": "expense"},
        "target_types": {"pages": "integer"},
    }
    rig.configure(*rig.settings["tables"], receipt, on_orphan=on_orphan, max_rejects=9)
    deliver(rig, "INSERT INTO receipt VALUES (1, 1, 1, '2020-01-01')")
    rig.receiver.execute("ALTER TABLE receipt ADD FOREIGN KEY (expense_id) REFERENCES expense")


@pytest.mark.parametrize("comes_back", ["before", "after"])
def test_a_repeated_delete_waits_for_a_child_that_came_back_as_a_reject(rig, comes_back):
    add_receipts(rig, "reject")
    too_large = "INSERT INTO receipt VALUES (1, 2, 2 ^ 40)"
    lose(rig, "DELETE FROM receipt; DELETE FROM expense WHERE id = 1")
    lose(rig, too_large if comes_back == "before" else "SELECT")
    rig.pipeline().rewind(None)
    deliver(rig, too_large if comes_back == "after" else "SELECT")
    assert rig.received("SELECT id FROM expense ORDER BY 1") == [1, 2]
    deliver(rig, "UPDATE receipt SET pages = 2")
    rig.assert_equal("expense", "receipt")


def test_a_reference_is_set_to_null_again_before_its_parent_is_deleted_again(rig):
    add_receipts(rig, "set_null")
    rewind_to_last_loaded(rig, "DELETE FROM expense WHERE id = 1")
    assert rig.received("SELECT expense_id FROM receipt") == [None]


@pytest.mark.parametrize("on_orphan", ["reject", "set_null"])
@pytest.mark.parametrize("start_date", [None, "2020-01-01"])
def test_an_orphan_whose_parent_arrived_in_a_lost_file_goes_again(rig, on_orphan, start_date):
    rig.configure(start_date=start_date)
    add_receipts(rig, on_orphan)
    deliver(rig, "INSERT INTO receipt VALUES (2, 3, 1, '2019-01-01')")
    rewind_to_last_loaded(rig, "INSERT INTO expense VALUES (3)")
    rig.assert_equal("expense", "receipt")
