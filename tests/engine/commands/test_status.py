from datetime import UTC, datetime, timedelta

import pytest

from etl_feed.engine.commands import status as health
from etl_feed.engine.commands.status import Expected, assess
from etl_feed.engine.feed import Feed
from etl_feed.engine.ledger.runs import ensure_stream
from etl_feed.engine.ledger.schema import connect_ledger, migrate
from etl_feed.engine.model.errors import EtlFeedError

LIVE = {"window_kind": "incremental", "moves_watermark": True}
DATED = {"window_kind": "dated", "window_start": "2025-01-01Z"}
BACKFILL = {"window_kind": "backfill", "backfill_start": "2025-01-01Z", "window_start": "2025-01-01Z"}
FAILED, AT_WORK = {"status": "ERROR"}, {"status": "RUNNING", "finished_at": None}
SILENT = AT_WORK | {"heard_at": "2025-01-01Z"}
FOR_MYSQL = {"one_off": True, "options": '{"db_type": "mysql"}'}
WRONG_DATE = {"one_off": True, "error_code": "invalid_overrides"}
OLD = {"finished_at": "2025-01-01Z"}


def days(first, end):
    return BACKFILL | {"window_start": f"2025-01-0{first}Z", "window_end": f"2025-01-0{end}Z"}


@pytest.fixture(scope="module")
def shared_ledger(postgres):
    database = postgres.create_database()
    with connect_ledger("the ledger", database.params) as ledger:
        migrate(ledger)
        yield ledger
    postgres.drop_database(database)


@pytest.fixture
def ledger(shared_ledger):
    shared_ledger.execute("DELETE FROM etl_feed.run")
    return shared_ledger


def add(ledger, **columns):
    """A run that ended well just now, but for `columns`."""
    values = {
        "stream_id": ensure_stream(ledger, "expenses", "acme"),
        "finished_at": "now",
        "purpose": "feed",
        "single_process": False,
        "host": "here",
        "hang_after": "30 min",
        "status": "OK",
        "step": "deliver",
        **columns,
    }
    query = f"INSERT INTO etl_feed.run ({', '.join(values)}) VALUES %s RETURNING id"
    return ledger.value(query, [tuple(values.values())])


def test_an_incremental_tenant_that_never_ran_is_late_even_without_a_schedule(ledger):
    assert [condition(ledger, window=kind).state for kind in ("incremental", "full")] == ["LATE", "NEW"]


def condition(ledger, **expected):
    return assess(ledger, [Expected(feed="expenses", tenant="acme", **expected)])[0]


@pytest.mark.parametrize(
    ("runs", "state", "decider"),
    [
        ([LIVE], "OK", 0),
        ([LIVE | FAILED, LIVE], "OK", 1),
        ([LIVE | FAILED, LIVE | AT_WORK], "RUNNING", 1),
        ([LIVE, FAILED], "ERROR", 1),
        ([LIVE, LIVE | AT_WORK | {"single_process": True}], "ERROR", 1),
        ([LIVE | FAILED, BACKFILL], "ERROR", 0),
        ([LIVE | FAILED, BACKFILL | AT_WORK], "ERROR", 0),
        ([LIVE | FAILED, DATED], "ERROR", 0),
        ([LIVE | FAILED, {"purpose": "resend"}], "ERROR", 0),
        ([LIVE | FAILED, AT_WORK | {"queued": True}], "ERROR", 0),
        ([LIVE | FAILED, LIVE | {"moves_watermark": False}], "ERROR", 0),
        ([LIVE | OLD, BACKFILL, DATED, {"purpose": "resend"}, AT_WORK | {"queued": True}], "LATE", 0),
        ([LIVE | OLD, LIVE | AT_WORK], "RUNNING", 1),
        ([BACKFILL | SILENT, LIVE], "HANGS", 0),
        ([LIVE | SILENT, AT_WORK | {"queued": True}], "HANGS", 0),
        ([LIVE, BACKFILL | AT_WORK], "RUNNING", 1),
        ([LIVE, BACKFILL | FAILED], "ERROR", 1),
        ([LIVE, FAILED | {"purpose": "rewind"}], "OK", 0),
        ([LIVE, days(1, 2) | FAILED, days(2, 3) | FAILED, days(2, 3)], "ERROR", 1),
        ([LIVE, days(1, 2) | FAILED, days(2, 3) | FAILED, days(2, 3), days(1, 2)], "OK", 4),
        ([LIVE, days(1, 2) | FAILED, days(2, 3) | FAILED, days(1, 3)], "OK", 3),
        ([LIVE, days(1, 3) | FAILED, days(1, 2)], "ERROR", 1),
        ([days(1, 2) | FAILED, LIVE], "OK", 1),
        ([days(1, 2) | FAILED, LIVE | {"window_start": "2025-06-01Z"}], "ERROR", 0),
        ([days(1, 2) | FAILED | OLD, LIVE | {"window_start": "2025-06-01Z"}], "OK", 1),
        ([LIVE, FAILED | WRONG_DATE], "ERROR", 1),
        ([LIVE, FAILED | WRONG_DATE, DATED | {"one_off": True, "options": '{"start_date": "2025-01-01"}'}], "OK", 2),
        ([LIVE, days(1, 2) | FAILED, days(1, 2) | FOR_MYSQL], "ERROR", 1),
        ([LIVE, FOR_MYSQL | FAILED, days(1, 2)], "ERROR", 1),
        (
            [LIVE, FOR_MYSQL | FAILED, FOR_MYSQL | {"window_kind": "incremental", "window_start": "2025-01-01Z"}],
            "OK",
            2,
        ),
    ],
)
def test_no_run_masks_another(ledger, runs, state, decider):
    ids = [add(ledger, **run) for run in runs]
    found = condition(ledger, late_after=timedelta(days=1), window="incremental")
    assert (found.state, found.run.id) == (state, ids[decider])
    assert (found.mend is None) == (state in ("OK", "RUNNING"))
    assert [run.id for run in found.recent] == ids[::-1]


def test_a_failed_day_of_a_long_backfill_stays_in_sight(ledger):
    failed = add(ledger, **days(1, 2) | FAILED)
    for _ in range(25):
        add(ledger, **days(2, 3))
    assert (condition(ledger).state, condition(ledger).run.id) == ("ERROR", failed)
    add(ledger, **DATED, one_off=True, window_end="2025-01-02Z")
    assert condition(ledger).state == "OK"


def test_a_retry_that_fails_after_a_manual_run_has_ended_well_is_an_error(rig):
    rig.source.execute("CREATE TABLE t (id int PRIMARY KEY)")
    rig.configure("t")

    def fail_preflight():
        away = rig.inbox.rename(rig.inbox.with_suffix(".away"))
        with pytest.raises(EtlFeedError):
            rig.tasks("nightly", "preflight")
        away.rename(rig.inbox)

    states = []
    with connect_ledger("the ledger", rig.ledger.params) as ledger:
        for event in fail_preflight, rig.run, fail_preflight, lambda: rig.tasks("nightly", "report"), rig.run:
            event()
            states.append(condition(ledger, window="incremental").state)
    assert states == ["ERROR", "OK", "ERROR", "ERROR", "OK"]


@pytest.mark.parametrize(
    ("now", "settings", "late"),
    [
        ("2025-06-02 02:59", {"schedule": "0 2 * * *"}, False),
        ("2025-06-02 03:01", {"schedule": "0 2 * * *"}, True),
        ("2025-06-02 01:01", {"schedule": "0 2 * * *", "timezone": "Europe/Berlin"}, True),
        ("2025-06-30 12:00", {"schedule": "@quarterly"}, False),
        ("2025-07-01 12:00", {"schedule": "@quarterly"}, True),
        ("2025-06-03 02:00", {"schedule": "@hourly", "late_after": timedelta(days=2)}, False),
        ("2025-06-03 02:11", {"late_after": timedelta(days=2)}, True),
        ("2030-01-01 00:00", {}, False),
    ],
)
def test_lateness(ledger, monkeypatch, now, settings, late):
    monkeypatch.setattr(health, "now", lambda _: datetime.fromisoformat(now).replace(tzinfo=UTC))
    assert condition(ledger, **settings).late == bool(settings)  # it has never run
    add(ledger, **LIVE, finished_at="2025-06-01 02:10Z")
    assert condition(ledger, **settings).state == ("LATE" if late else "OK")


@pytest.mark.parametrize(
    ("run", "command"),
    [
        (LIVE, "run"),
        ({"step": "preflight"}, "run"),
        ({"step": "preflight", "backfill_start": "2025-01-01Z"}, "check"),
        ({"message": "No table `airflow etl-feed rewind --all`."}, "run"),
        ({"remedy": '{"action": "rewind"}', "options": '{"zip": true}'}, "rewind --all"),
        ({"remedy": '{"action": "rewind", "to": "2025-01-01T00:00:00Z"}'}, "rewind --to 2025-01-01T00:00:00+00:00"),
        ({"remedy": '{"action": "resend", "from_sequence": 3}'}, "resend --from-sequence 3"),
        ({"remedy": '{"action": "accept"}', "options": '{"zip": false}'}, "run --no-zip --accept"),
        (DATED, "run --start-date 2025-01-01T00:00:00+00:00"),
        (days(1, 2), "run --start-date 2025-01-01T00:00:00+00:00 --end-date 2025-01-02T00:00:00+00:00"),
    ],
)
def test_the_command_that_mends_a_failure(ledger, run, command):
    add(ledger, **run | FAILED)
    name, *flags = command.split()
    expected = " ".join([f"airflow etl-feed {name} 'my feed.yaml' --tenant acme", *flags])
    assert condition(ledger, feed_file="my feed.yaml", window="incremental").mend == expected


@pytest.mark.parametrize("purpose", ["resend", "rewind"])
def test_a_rewind_is_no_longer_advised_once_a_person_has_repaired(ledger, purpose):
    add(ledger, **FAILED, remedy='{"action": "rewind"}')
    add(ledger, purpose=purpose)
    assert condition(ledger).mend == "airflow etl-feed run FEED_FILE --tenant acme"


def test_the_figures_of_a_real_run(rig):
    rig.source.execute("CREATE TABLE t (id int PRIMARY KEY, x float8); INSERT INTO t VALUES (1, 1), (2, 'NaN')")
    rig.configure("t", db_type="mssql", max_rejects=1, schedule="@daily")
    expected = [Expected.of(Feed.model_validate(rig.settings), "acme")]
    with connect_ledger("the ledger", rig.ledger.params) as ledger:
        [before] = assess(ledger, expected)
        rig.run(), rig.run()
        [after] = assess(ledger, expected)
        paused = condition(ledger, paused=True)

    assert (before.state, before.run, before.last_sequence) == ("LATE", None, 0)
    assert (after.state, after.last_sequence, after.open_rejects) == ("OK", 2, 1)
    assert after.watermark == rig.watermark()
    assert (paused.state, paused.watermark, paused.open_rejects) == ("PAUSED", after.watermark, 1)
    assert [run.rows for run in after.recent] == [0, 1]
