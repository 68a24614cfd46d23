import pytest

from etl_feed.engine.commands.preview import check


@pytest.fixture
def running(rig):
    """A feed that has sent the second of its two rows."""
    rig.source.execute("ALTER TABLE expense ADD at date; UPDATE expense SET at = make_date(2026, id, 15)")
    rig.configure({"name": "expense", "cursor": "at"}, start_date="2026-02-01")
    assert check(rig.access()).is_first_run
    assert rig.run() == {"expense": 1}
    findings = check(rig.access())
    assert (findings.is_first_run, findings.warnings) == (False, [])
    return rig


@pytest.mark.parametrize("start_date", ["2026-01-01", None])
def test_an_earlier_start_date_sends_its_rows(running, start_date):
    running.configure(start_date=start_date)
    assert [running.run(), running.run()] == [{"expense": 1}, {"expense": 0}]
    running.assert_equal("expense")


def test_a_later_start_date_is_no_news(running):
    running.configure(start_date="2026-03-01")
    assert check(running.access()).warnings == []


def test_another_format_is_warned_of_once(running):
    running.configure(db_type="mysql")
    [warning] = check(running.access()).warnings
    assert warning.startswith("Its last delivery was postgres, and the next is mysql.")
    running.run()
    assert check(running.access()).warnings == []


def test_a_format_for_one_run_is_warned_of_as_a_stranger_in_the_sequence(running):
    [warning] = check(running.access(db_type="mysql")).warnings
    assert warning.startswith("This one file is for another database")


def test_another_timezone_is_warned_of_where_it_can_leave_rows_out_and_a_rewind_brings_them(rig):
    rig.source.execute("ALTER TABLE expense ADD at timestamp DEFAULT timezone('UTC', now())")
    rig.configure({"name": "expense", "cursor": "at"})
    rig.run()
    before = rig.watermark()
    rig.configure(timezone="Asia/Tokyo")
    assert check(rig.access()).warnings == []
    rig.configure({"name": "expense", "cursor": "at", "max_lateness": "1h"})
    [warning] = check(rig.access()).warnings
    assert warning.startswith("`timezone` was UTC, and is Asia/Tokyo. Unless the cursor of expense")

    rig.source.execute("UPDATE expense SET note = 'changed', at = DEFAULT")
    assert rig.run() == {"expense": 0}
    rig.configure(timezone="UTC")
    rig.pipeline().rewind(before)
    rig.run()
    rig.assert_equal("expense")
