"""A delete shows its key, so only keys that may have reached this destination go as deletes."""

import pytest

from etl_feed.engine.commands.preview import check
from sandbox.proxy import Proxy
from tests.engine.guards.slips import bytes_in, change_table, drop_connection, move, try_locally
from tests.engine.sync.observing import read_from
from tests.support import STEPS


def assert_only_its_own(rig):
    assert b"ann@acme" in bytes_in(rig.inbox)
    assert b"stranger" not in bytes_in(rig.inbox)
    rig.assert_equal("person", where="tenant_id = 1")


@pytest.mark.parametrize("pruned", [False, True])
def test_keys_of_a_file_that_never_left_are_not_deleted(rig, pruned):
    rig.acme["value"] = 2
    rig.tasks("slip", *STEPS[: STEPS.index("deliver")], "report")
    rig.acme["value"] = 1
    if pruned:
        rig.tasks("newer", "preflight", "report")  # the newest run is never pruned
        assert rig.prune_all().runs == 1
    rig.run()
    assert_only_its_own(rig)


def test_nor_when_the_same_run_exports_again(rig):
    rig.acme["value"] = 2
    rig.tasks("daily", *STEPS[:3])
    rig.acme["value"] = 1
    rig.tasks("daily", *STEPS[2:])
    assert_only_its_own(rig)


@pytest.mark.parametrize("pruned", [False, True])
def test_keys_of_a_local_trial_are_not_deleted_at_the_server(rig, pruned):
    try_locally(rig, value=2)
    if pruned:
        try_locally(rig, value=2)
        assert rig.prune_all().runs == 1
    rig.pipeline().rewind(None)
    rig.run()
    assert_only_its_own(rig)


@pytest.mark.parametrize("slip", ["value", "where"])
@pytest.mark.parametrize("corrected_first", [False, True])
def test_a_wrong_filter_together_with_a_wrong_place(rig, slip, corrected_first):
    rig.configure(tenant_column=None)
    change_table(rig, where="tenant_id = :tenant" if slip == "value" else "tenant_id <> :tenant")
    rig.acme["value"] = 2 if slip == "value" else 1
    rig.run()
    rig.acme["value"] = 1
    change_table(rig, where="tenant_id = :tenant")
    if corrected_first:
        rig.run(accept=True)
        rig.prune_all()
    assert b"eve@stranger" in bytes_in(move(rig))
    rig.pipeline().rewind(None)
    rig.run(accept=True)
    rig.pipeline().rewind(None)
    rig.run()
    assert_only_its_own(rig)


def test_a_wrong_value_that_may_have_arrived_is_deleted_there(rig, interrupt):
    rig.acme["value"] = 2
    interrupt("rename", ".txt", drop_connection, after=True)
    assert not rig.pipeline().run().ok
    [stray] = rig.inbox.iterdir()
    rig.receiver.psql("-f", stray)
    rig.acme["value"] = 1
    rig.run(accept=True)
    assert b"eve@stranger" in rig.delivered()[-1].read_bytes()


@pytest.mark.parametrize("once_wrong", [False, True])
def test_a_tenants_own_deletes_follow_it_to_a_new_folder(rig, once_wrong):
    if once_wrong:
        rig.acme["value"] = 2
        rig.run()
        rig.acme["value"] = 1
    rig.run(accept=True)
    rig.collect()
    move(rig)
    rig.source.execute("DELETE FROM person WHERE email = 'bob@acme'")
    assert rig.run() == {"person": 0}
    rig.assert_equal("person", where="tenant_id = 1")


def test_a_filter_changed_with_the_folder_touches_no_other_table_and_doubles_no_row(rig):
    rig.source.execute("CREATE TABLE visit AS SELECT 1 AS tenant_id, generate_series(1, 2) AS n")
    log = {"name": "visit", "target": "log", "append_only": True}
    rig.configure("person", "visit", log)
    rig.run()
    rig.collect()
    move(rig)
    rig.configure("person", {"name": "visit", "where": "n > 1"}, log)
    rig.source.execute("DELETE FROM person WHERE email = 'bob@acme'")
    assert rig.run() == {"person": 0, "visit": 1, "log": 0}
    rig.assert_equal("person", where="tenant_id = 1")
    rig.assert_equal("visit", where="n > 1")


def test_a_table_that_was_out_of_the_feed_at_the_move_brings_no_foreign_key_back(rig):
    rig.source.execute("CREATE TABLE other (tenant_id int)")
    rig.configure({"name": "person", "shared": True}, "other")
    rig.run()
    move(rig)
    rig.pipeline().rewind(None)  # the database behind the new place is empty
    rig.configure("other")
    rig.run()
    rig.configure("person", "other")
    rig.run()
    assert_only_its_own(rig)


def test_a_changed_value_stops_until_it_is_accepted_once(rig):
    rig.run()
    rig.run()
    rig.prune_all()
    rig.acme["value"] = 2
    assert "--accept" in rig.fail().message
    assert "--accept" in str(*check(rig.access()).problems)
    rig.pipeline().rewind(None)
    assert "--accept" in rig.fail().message
    assert b"stranger" not in bytes_in(rig.inbox)
    rig.run(accept=True)
    rig.run()
    rig.assert_equal("person", where="tenant_id = 2")


def test_so_it_does_in_a_feed_that_is_not_incremental(rig):
    rig.configure({"name": "person"}, incremental=False)
    rig.run()
    rig.acme["value"] = 2
    assert "--accept" in rig.fail().message


@pytest.mark.parametrize("second_trial", ["dated", "ignoring deletes"])
def test_keys_of_a_wrong_filter_stay_behind_if_its_correction_deleted_nothing(rig, second_trial):
    change_table(rig, shared=True)
    try_locally(rig, value=1)
    rig.configure({"name": "person"}, tenants=[{"id": "acme", "value": 1, "local_only": True}])
    if second_trial == "dated":
        rig.run(start_date="2020-01-01")
    else:
        change_table(rig, deletes="ignore")
        rig.run()
    rig.configure("person", tenants=[rig.acme])
    rig.pipeline().rewind(None)
    rig.run()
    assert_only_its_own(rig)


def test_but_own_deletes_follow_the_tenant_once_a_corrected_filter_has_been_applied(rig):
    change_table(rig, shared=True)
    rig.run()
    change_table(rig, shared=False)
    rig.run()
    rig.collect()
    move(rig)
    rig.source.execute("DELETE FROM person WHERE email = 'bob@acme'")
    assert rig.run() == {"person": 0}
    rig.assert_equal("person", where="tenant_id = 1")


def move_both(rig, source):
    """The source's address and the folder change in one run, and Bob has left meanwhile."""
    rig.collect()
    move(rig)
    read_from(rig, source)
    rig.source.execute("DELETE FROM person WHERE email = 'bob@acme'")


@pytest.mark.parametrize("shared", [False, True], ids=["by value", "a database of its own"])
def test_deletes_follow_when_the_same_server_gets_another_address_with_the_folder(rig, postgres, shared):
    rig.source.execute(
        """CREATE TABLE badge (email text PRIMARY KEY REFERENCES person ON DELETE CASCADE, tenant_id int);
           INSERT INTO badge VALUES ('bob@acme', 1); DELETE FROM person WHERE tenant_id = 2"""
    )
    rig.configure("person", "badge", {"name": "person", "target": "log", "append_only": True})
    rig.configure(tenant_column=None if shared else "tenant_id")
    rig.run()
    with Proxy(postgres.port) as proxy:
        move_both(rig, rig.source.at(proxy.port))
        assert rig.run() == {"person": 0, "badge": 0, "log": 0}
        rig.assert_equal("person", "badge")


def test_a_rewind_repeats_the_deletes_from_before_such_a_move(rig, postgres):
    rig.run()
    rig.collect()
    with Proxy(postgres.port) as proxy:
        rig.connect("source", rig.source.at(proxy.port).airflow_connection())
        rig.source.execute("DELETE FROM person WHERE email = 'bob@acme'")
        rig.run()
    rig.connect("source", rig.source.airflow_connection())
    rig.run()
    move(rig)
    rig.pipeline().rewind(None)
    rig.run()
    rig.assert_equal("person", where="tenant_id = 1")


def test_deletes_follow_a_failover_that_comes_with_a_new_folder(rig, postgres):
    rig.run()
    with postgres.standby() as standby:
        standby.catch_up_with(postgres)
        standby.promote()
        move_both(rig, rig.source.at(standby.port))
        assert rig.run() == {"person": 0}
        rig.assert_equal("person", where="tenant_id = 1")


def test_a_copy_of_the_cluster_may_be_another_customers_if_no_value_picks_the_rows(rig, postgres):
    rig.configure(tenant_column=None)
    rig.run()
    with postgres.standby() as copy:
        copy.catch_up_with(postgres)
        copy.promote()
        move(rig)
        read_from(rig, rig.source.at(copy.port))
        rig.source.execute("DELETE FROM person WHERE tenant_id = 2")
        rig.run()
        assert rig.ledger.query("SELECT FROM etl_feed.audit WHERE message LIKE '1 row(s) of person went to a former%'")
        assert b"ann@acme" in bytes_in(rig.inbox)
        assert b"stranger" not in bytes_in(rig.inbox)


def test_keys_of_another_database_stay_behind_and_the_stop_says_how_to_delete_them(rig, database):
    rig.run()
    other = database()
    other.execute("CREATE TABLE person (email text PRIMARY KEY, tenant_id int, card text)")
    other.execute("INSERT INTO person VALUES ('ann@acme', 1)")
    move_both(rig, other)
    assert "--all --replace --table person" in rig.fail().message
    rig.pipeline().rewind(None, tables=["person"], replace=True)
    rig.run(accept=True)
    assert b"bob@acme" not in bytes_in(rig.inbox)
    rig.assert_equal("person")
