"""Each row of the table of windows."""

from datetime import UTC, datetime

import pytest

from etl_feed.engine.ledger.runs import Holder

IDS = "SELECT id FROM expense ORDER BY 1"


def day(number):
    return datetime(2026, 1, number, tzinfo=UTC)


def backfill(start, end):
    return Holder(dag_id="expenses", dag_run_id=f"backfill__{start}", backfill=(start, end))


@pytest.fixture
def rig(rig):
    rig.source.execute(
        """CREATE TABLE expense (id int PRIMARY KEY, at timestamptz);
           INSERT INTO expense VALUES (1, '2026-01-01Z'), (2, '2026-01-02Z'), (3, '2026-01-03Z'), (4, NULL);
           CREATE TABLE currency (code text PRIMARY KEY); INSERT INTO currency VALUES ('EUR')"""
    )
    rig.configure({"name": "expense", "cursor": "at"}, "currency")
    return rig


def test_a_first_run_takes_its_dates_and_the_second_all_after_them(rig):
    rig.configure(start_date="2026-01-02", end_date="2026-01-03")
    assert rig.run() == {"expense": 2, "currency": 1}
    assert rig.received(IDS) == [2, 4]
    assert rig.watermark() == day(3)
    assert [rig.run(), rig.run()] == [{"expense": 1, "currency": 0}, {"expense": 0, "currency": 0}]
    assert rig.received(IDS) == [2, 3, 4]


def test_windows_join_up(rig):
    rig.run()
    rig.run()
    first, second = (manifest["window"] for manifest in rig.manifests())
    assert (first["start"], first["end"]) == (None, second["start"])
    assert datetime.fromisoformat(second["end"]) == rig.watermark()


def test_without_incremental_every_run_sends_all(rig):
    rig.configure(incremental=False)
    assert rig.run() == rig.run() == {"expense": 4, "currency": 1}
    assert rig.manifests()[0]["window"]["kind"] == "full"
    assert rig.watermark() is None


def test_dates_for_one_run_leave_the_watermark_alone(rig):
    rig.run()
    watermark = rig.watermark()
    rig.source.execute("INSERT INTO expense VALUES (5, '2026-01-09Z')")
    assert rig.run(start_date="2026-01-02", end_date="2026-01-03") == {"expense": 1, "currency": 1}
    assert rig.watermark() == watermark
    assert rig.run() == {"expense": 1, "currency": 0}


def test_a_backfill_sends_its_interval(rig):
    rig.run(backfill(day(2), day(3)))
    assert rig.received(IDS) == [2]
    assert rig.manifests()[0]["window"] == {"start": day(2).isoformat(), "end": day(3).isoformat(), "kind": "backfill"}
    assert rig.watermark() is None


def test_a_backfill_without_an_interval_is_refused(rig):
    assert "CronDataIntervalTimetable" in rig.fail(backfill(day(2), day(2))).message


def test_a_run_in_another_dialect_takes_nothing_from_the_next(rig):
    rig.run()
    rig.source.execute("INSERT INTO expense VALUES (5)")
    assert rig.run(db_type="mssql")["expense"] == 5
    assert "\nGO\n" in rig.delivered()[-1].read_text()
    assert rig.run()["expense"] == 1


def test_days_in_the_feeds_zone_meet_across_a_clock_change(rig):
    rig.source.execute(
        """CREATE TABLE shift (id int PRIMARY KEY, at timestamp);
           INSERT INTO shift SELECT i, timestamp '2026-10-24' + i * interval '30 min' FROM generate_series(0, 143) i"""
    )
    rig.configure({"name": "shift", "cursor": "at"}, timezone="Europe/Berlin")
    for number in (24, 25, 26):
        assert rig.run(start_date=f"2026-10-{number}", end_date=f"2026-10-{number + 1}") == {"shift": 48}
    rig.assert_equal("shift")


def test_max_lateness_allows_for_the_hour_that_repeats(rig):
    rig.source.execute("CREATE TABLE shift (id int PRIMARY KEY, at timestamp); INSERT INTO shift VALUES (3)")
    rig.configure(
        {"name": "shift", "cursor": "at", "max_lateness": "5 min"}, deletes="ignore", timezone="Europe/Berlin"
    )
    rig.run()
    rig.ledger.execute("UPDATE etl_feed.watermark SET start_at = '2026-10-25 02:50+02'")
    rig.source.execute("INSERT INTO shift VALUES (1, '2026-10-25 02:10'), (2, '2026-10-25 01:00')")  # 1: 20 min later
    rig.run()
    assert rig.received("SELECT id FROM shift ORDER BY 1") == [1, 3]


def test_a_date_cursor_with_max_lateness_counts_whole_days(rig):
    rig.source.execute("CREATE TABLE shift (id int PRIMARY KEY, day date)")
    rig.configure({"name": "shift", "cursor": "day", "max_lateness": "1 min"})
    rig.run()
    rig.source.execute("INSERT INTO shift VALUES (1, current_date)")
    assert rig.run() == {"shift": 1}


def test_with_send_empty_off_only_the_watermark_moves(rig):
    rig.configure(send_empty=False)
    rig.run()
    files, watermark = rig.on_server(), rig.watermark()
    rig.run()
    assert rig.on_server() == files
    assert rig.watermark() > watermark
    rig.source.execute("INSERT INTO expense VALUES (5)")
    rig.run()
    assert [manifest["sequence"] for manifest in rig.manifests()] == [1, 2]
