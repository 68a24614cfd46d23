"""An incremental feed remembers what its dated runs delivered from before start_date."""

from datetime import UTC, datetime

import pytest

OPEN = "SELECT row_key FROM etl_feed.etl_reject WHERE is_open ORDER BY 1"
PERSONS = "SELECT id FROM person ORDER BY 1"


@pytest.fixture(params=["ignore", "mirror"])
def rig(rig, request):
    """Person n is of the year 2010 + n, and the feed starts in 2020."""
    rig.source.execute(
        """CREATE TABLE person (id int PRIMARY KEY, at date);
           CREATE TABLE event (id int PRIMARY KEY, person_id int REFERENCES person, at date DEFAULT now());
           INSERT INTO person SELECT n, make_date(2010 + n, 6, 1) FROM generate_series(1, 3) n"""
    )
    rig.receiver.execute(
        """CREATE TABLE person (id int PRIMARY KEY, at date);
           CREATE TABLE event (id int PRIMARY KEY, person_id int REFERENCES person, at date)"""
    )
    tables = [{"name": name, "cursor": "at", "deletes": request.param} for name in ("person", "event")]
    rig.configure(*tables, start_date="2020-01-01", on_orphan="reject", max_rejects=9)
    return rig


def send_year(rig, year, **overrides):
    return rig.run(start_date=f"{year}-01-01", end_date=f"{year + 1}-01-01", **overrides)


@pytest.mark.parametrize("live_first", [False, True])
@pytest.mark.parametrize(("on_orphan", "pointers"), [("reject", [1, 1]), ("set_null", [1, 1, None])])
def test_a_parent_that_a_dated_run_sent_has_arrived(rig, on_orphan, pointers, live_first):
    rig.configure(on_orphan=on_orphan)
    rig.source.execute("INSERT INTO event VALUES (1, 1)")
    if live_first:
        rig.run()
    send_year(rig, 2011)
    rig.prune_all()
    rig.source.execute("INSERT INTO event VALUES (2, 1), (3, 2)")
    rig.run()
    assert rig.received("SELECT person_id FROM event ORDER BY id") == pointers


def test_the_first_live_run_sends_what_changed_in_the_dates_sent_before_it(rig):
    rig.run(start_date="2011-01-01", end_date="2013-01-01")
    rig.source.execute("UPDATE person SET at = at + 1 WHERE id = 1; INSERT INTO event VALUES (1, 1), (2, 2)")
    assert rig.run() == {"person": 1, "event": 2}
    rig.assert_equal("person", "event", where="id < 3")


def test_a_file_for_another_database_brings_no_parent(rig):
    rig.run()
    rig.collect()
    send_year(rig, 2011, db_type="sqlite")
    rig.empty_inbox()
    rig.source.execute("INSERT INTO event VALUES (1, 1)")
    assert rig.run() == {"person": 0, "event": 0}


def test_a_dated_run_holds_back_a_child_whose_parent_never_went(rig):
    rig.source.execute("INSERT INTO event VALUES (1, 1, '2015-06-01'), (2, 2, '2015-06-01')")
    rig.run()
    send_year(rig, 2011)
    send_year(rig, 2015)
    assert (rig.received("SELECT id FROM event"), rig.ledger.query(OPEN)) == ([1], [("2",)])
    send_year(rig, 2012)
    rig.run()
    rig.assert_equal("event")


@pytest.mark.parametrize("live_first", [False, True])
def test_rewinding_all_repeats_the_dated_runs_once(rig, live_first):
    if live_first:
        rig.run()
    send_year(rig, 2011)
    send_year(rig, 2013)
    rig.empty_inbox()
    rig.prune_all()
    rig.pipeline().rewind(None)
    assert [rig.run()["person"], rig.run()["person"]] == [2, 0]
    assert rig.received(PERSONS) == [1, 3]


def test_rewinding_to_a_date_repeats_only_the_later_dated_runs(rig):
    send_year(rig, 2011)
    rig.run()
    rig.collect()
    loaded_until = rig.watermark()
    send_year(rig, 2012)
    for _ in range(2):  # the file that repeats them is lost too, once
        rig.empty_inbox()
        rig.pipeline().rewind(loaded_until)
        assert rig.run()["person"] == 1
    assert rig.received(PERSONS) == [1, 2]


def test_a_lost_dated_run_that_filled_a_gap_after_start_date_goes_again(rig):
    rig.configure({"name": "person", "cursor": "at"}, start_date="2010-01-01")
    rig.pipeline().rewind(datetime(2020, 1, 1, tzinfo=UTC), take_over=True)
    rig.run()
    rig.collect()
    loaded_until = rig.watermark()
    send_year(rig, 2012)
    rig.empty_inbox()
    rig.pipeline().rewind(loaded_until)
    rig.run()
    assert rig.received(PERSONS) == [2]


def test_the_messages_tell_of_parents_from_before_start_date(rig):
    rig.source.execute("INSERT INTO event VALUES (1, 1)")
    assert "from 2020-01-01T00:00:00+00:00 again" in rig.pipeline().rewind(None)
    assert "remove start_date" in rig.pipeline().rewind(datetime(2021, 1, 1, tzinfo=UTC), take_over=True)
    rig.configure(max_rejects=0)
    assert "For a parent from before start_date, send its dates first." in rig.fail().message
    rig.configure(max_rejects=1, send_empty=False)
    assert rig.pipeline().run().message == "Nothing to send, but 1 row(s) are rejected."
    rig.configure(on_orphan="set_null")
    assert "1 row, 1 reference(s) to absent rows left NULL" in rig.pipeline().run().message


@pytest.mark.parametrize("settings", [{}, {"on_orphan": "set_null"}, {"append_only": True, "deletes": "ignore"}])
def test_an_orphan_that_a_lost_file_released_goes_again(rig, settings):
    rig.settings["tables"][1] |= settings
    rig.source.execute("INSERT INTO event VALUES (1, 1, '2021-01-01'), (2, NULL, '2021-01-01')")
    rig.run()
    rig.collect()
    loaded_until = rig.watermark()
    rig.source.execute("UPDATE person SET at = now() WHERE id = 1")
    rig.run()
    rig.empty_inbox()
    rig.pipeline().rewind(loaded_until)
    assert rig.run()["event"] == 1
    rig.assert_equal("event")
