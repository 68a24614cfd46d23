"""No file leaves that today's feed would withhold, by any way out."""

import shutil

import pytest

from etl_feed.engine.model.errors import EtlFeedError, PermanentError
from sandbox.releases import run_released
from tests.engine.guards.slips import bytes_in, change_table, download, drop_connection, move, try_locally
from tests.support import STEPS

# Each keeps card-2 from the tenant.
NARROWINGS = {
    "exclude": {"exclude": ["CARD"]},
    "columns": {"columns": ["email", "tenant_id"]},
    "mask": {"expressions": {"card": "left(card, 4)"}},
    "where": {"where": "email <> 'bob@acme'"},
}
narrowings = pytest.mark.parametrize("narrowing", NARROWINGS.values(), ids=NARROWINGS)


def assert_stays(rig, sequence=1):
    rig.empty_inbox()
    with pytest.raises(PermanentError, match=r"may not leave.*rewind"):
        rig.pipeline().resend(sequence)
    with pytest.raises(PermanentError, match=r"may not leave.*rewind"):
        download(rig, sequence)
    assert bytes_in(rig.inbox) + bytes_in(rig.folder / "copies") == b""


def assert_goes_again(rig):
    sent = rig.delivered()[0].read_bytes()
    rig.empty_inbox()
    rig.pipeline().resend(1)
    assert rig.delivered()[0].read_bytes() == sent == download(rig, 1).file.read_bytes()
    shutil.rmtree(rig.folder / "copies")


def test_a_local_trial_with_a_wrong_value_is_not_resent(rig):
    try_locally(rig, value=2)
    assert "resend" in rig.fail().message
    assert_stays(rig)
    rig.pipeline().rewind(None)
    rig.run()
    assert b"stranger" not in bytes_in(rig.inbox)
    rig.assert_equal("person", where="tenant_id = 1")


@narrowings
def test_resend_and_download_refuse_what_the_feed_now_withholds(rig, narrowing):
    rig.run()
    assert b"card-2" in bytes_in(rig.inbox)
    change_table(rig, **narrowing)
    assert_stays(rig)
    rig.pipeline().rewind(None)
    rig.run()
    assert b"ann@acme" in bytes_in(rig.inbox)
    assert b"card-2" not in bytes_in(rig.inbox)


def test_so_they_do_a_table_that_was_taken_out_or_another_source(rig, database):
    rig.source.execute("CREATE TABLE note (id int PRIMARY KEY, tenant_id int)")
    rig.configure("person", "note")
    rig.run()
    rig.configure("note")
    assert_stays(rig)
    rig.configure("person", "note")
    rig.connect("source", database().airflow_connection())
    assert_stays(rig)


def test_a_feed_that_has_only_gained_holds_nothing_back(rig):
    rig.source.execute("CREATE TABLE note (id int PRIMARY KEY, tenant_id int)")
    change_table(rig, exclude=["card"], where="email <> 'bob@acme'")
    rig.run()
    rig.configure({"name": "person", "expressions": {"domain": "split_part(email, '@', 2)"}}, "note", zip=True)
    assert_goes_again(rig)


@narrowings
def test_a_retry_of_deliver_refuses_and_generate_makes_the_file_again(rig, narrowing):
    rig.tasks("daily", *STEPS[: STEPS.index("deliver")])
    change_table(rig, **narrowing)
    with pytest.raises(PermanentError, match=r"may not leave.*generate"):
        rig.tasks("daily", "deliver")
    with pytest.raises(PermanentError, match="may not leave"):
        download(rig)
    assert rig.on_server() == []
    rig.tasks("daily", *STEPS[STEPS.index("generate") :])
    assert b"ann@acme" in bytes_in(rig.inbox)
    assert b"card-2" not in bytes_in(rig.inbox)


@pytest.mark.parametrize("same_run", [False, True])
def test_a_delivery_in_doubt_is_given_up(rig, interrupt, same_run):
    interrupt("rename", ".txt", drop_connection)
    with pytest.raises(EtlFeedError, match="dropped"):
        rig.tasks("daily", *STEPS)
    change_table(rig, exclude=["card"])
    if same_run:
        rig.tasks("daily", *STEPS[STEPS.index("generate") :])
    else:
        rig.tasks("daily", "report")
        rig.run()
    assert b"card-" not in bytes_in(rig.inbox)
    assert rig.received("SELECT email FROM person ORDER BY 1") == ["ann@acme", "bob@acme"]


def test_a_resend_that_was_cut_short_does_not_go_on(rig, interrupt):
    rig.run()
    rig.empty_inbox()
    interrupt("rename", ".txt", drop_connection)
    with pytest.raises(EtlFeedError, match="dropped"):
        rig.pipeline().resend(1)
    change_table(rig, exclude=["card"])
    assert "rewind" in rig.fail().message
    rig.pipeline().rewind(None)
    rig.run()
    assert b"ann@acme" in bytes_in(rig.inbox)
    assert b"card-" not in bytes_in(rig.inbox)


def test_a_manifest_does_not_follow_its_file_into_another_folder(rig, interrupt):
    interrupt("rename", ".json", drop_connection)
    assert not rig.pipeline().run().ok
    move(rig)
    assert rig.run() == {"person": 2}
    [manifest] = rig.manifests()
    assert rig.on_server() == [name := manifest["files"][0]["name"], f"{name}.manifest.json"]
    assert b"ann@acme" in bytes_in(rig.inbox)


def test_files_of_the_earlier_release_are_judged_by_what_its_ledger_has(rig):
    table = {"name": "person", "where": "email <> ''", "expressions": {"domain": "split_part(email, '@', 2)"}}
    rig.configure(table)
    run_released(rig.feed_file(), "acme")
    assert_goes_again(rig)
    for narrowing in NARROWINGS.values():
        expressions = table["expressions"] | narrowing.get("expressions", {})
        rig.configure({**table, **narrowing, "expressions": expressions})
        assert_stays(rig)
    rig.configure(table)
    rig.acme["value"] = 2
    assert_stays(rig)
    assert "--accept" in rig.fail().message


def test_a_full_file_of_the_earlier_release_goes_again_unless_a_filter_is_in_question(rig):
    rig.configure({"name": "person"}, incremental=False)
    run_released(rig.feed_file(), "acme")
    assert_goes_again(rig)
    for narrowing in NARROWINGS.values():
        rig.configure({"name": "person", **narrowing})
        assert_stays(rig)


def test_a_local_trial_of_the_earlier_release_reaches_no_server(rig):
    rig.configure(tenants=[{"id": "acme", "value": 2, "local_only": True}])
    run_released(rig.feed_file(), "acme")
    rig.configure(tenants=[rig.acme])
    assert_stays(rig)
    rig.pipeline().rewind(None)
    rig.run()
    assert b"stranger" not in bytes_in(rig.inbox)
    rig.assert_equal("person", where="tenant_id = 1")
