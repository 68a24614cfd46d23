from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from tests.engine.feed.samples import SFTP, feed, refusal

KEY = "-----BEGIN PGP PUBLIC KEY BLOCK-----\n\nabc\n-----END PGP PUBLIC KEY BLOCK-----\n"


@pytest.mark.parametrize(
    ("key", "written", "meant"),
    [
        ("db_type", "MSSQL", "mssql"),
        ("db_type", " Oracle ", "oracle"),
        ("db_type", "", "mssql"),
        ("db_type", None, "mssql"),
        ("zip", "true", True),
        ("scan_log", "N", False),
        ("hang_after", "30 min", timedelta(minutes=30)),
        ("hang_after", "2H", timedelta(hours=2)),
        ("hang_after", "1 day", timedelta(days=1)),
        ("hang_after", "1h 30m", timedelta(minutes=90)),
        ("hang_after", "1.5 days", timedelta(hours=36)),
        ("hang_after", "P1DT2M1.125S", timedelta(days=1, minutes=2, seconds=1.125)),
        ("retry_delay", "0s", timedelta(0)),
        ("max_mail_size", "10 MB", 10_000_000),
        ("max_mail_size", "1.5kib", 1536),
        ("max_mail_size", 2048, 2048),
        ("max_rejects", "10", 10),
        ("max_rejects", "0.5 %", "0.5%"),
        ("batch_size", "100_000", 100_000),
        ("keywords", "ORA-00001, again", ["ORA-00001, again"]),
        ("keywords", None, []),
        ("email", "a@acme.example; o'b+x@acme.example, ", ["a@acme.example", "o'b+x@acme.example"]),
        ("schedule", "@Daily", "@daily"),
        ("schedule", "0  2 * * MON-FRI", "0 2 * * MON-FRI"),
        ("schedule", "", None),
        ("timezone", "utc", "UTC"),
        ("to_file", "{feed} für {tenant}.{sequence}.sql", "{feed} für {tenant}.{sequence}.sql"),
        ("pgp_public_key", Path("/keys/acme.asc"), "/keys/acme.asc"),
        ("pgp_public_key", KEY, KEY),
    ],
)
def test_values_as_people_write_them(key, written, meant):
    assert getattr(feed(**{key: written}), key) == meant


@pytest.mark.parametrize(
    ("key", "written", "says"),
    [
        ("db_type", "postgresql", "did you mean `postgres`?"),
        ("zip", "maybe", "must be true or false"),
        ("zip", None, "is blank"),
        ("hang_after", 30, "has no unit"),
        ("hang_after", "3M", "minutes or months"),
        ("hang_after", "0 min", "longer than zero"),
        ("hang_after", timedelta(seconds=-1), "must lie between"),
        ("hang_after", "999999999999999 weeks", "must lie between"),
        *(
            ("keep_for", text, "is not a duration")
            for text in ("1 month", "P1M", "P", "1:30", "-5 min", "1,5 h", "5 ms")
        ),
        ("max_mail_size", "1.500 MB", "thousands separator"),
        ("max_mail_size", "10,5 MB", "is not a size"),
        ("max_mail_size", "10.5", "is not a size"),
        ("max_mail_size", 0, "at least one byte"),
        ("max_rejects", 0.5, "neither a count"),
        ("max_rejects", -1, "neither a count"),
        ("max_deletes", "50", "not a percentage"),
        ("max_deletes", "101%", "not a percentage"),
        ("batch_size", "10.000", "digits alone"),
        ("batch_size", True, "digits alone"),
        ("parallelism", 33, "less than or equal to 32"),
        ("keywords", ["full", " "], "is blank"),
        ("schedule", "daily", "five cron fields"),
        ("schedule", "0 0 2 * * *", "five cron fields"),
        ("schedule", "0 25 * * *", "ever comes due"),
        ("schedule", "0 0 30 2 *", "ever comes due"),
        ("timezone", "Europe/Berlim", "did you mean `Europe/Berlin`?"),
        *(("timezone", text, "is not a time zone") for text in ("Europe", "../zone", "+01:00", "localtime")),
        *(("start_date", text, "ISO 8601") for text in ("03/04/2026", "03-04-26", "2026-01-01+02:00", 1767225600)),
        ("start_date", "2026-02-30", "day is out of range"),
        ("start_date", "0001-01-01T00:00+01:00", "outside the years"),
        *(("name", text, "is not a feed name") for text in ("..", "a/b", "a..b", "a b", "a\n", "-a", "a" * 101)),
        *(("to_file", text, "bare file name") for text in ("../x.sql", "/x.sql", "a\\b")),
        *(("to_file", text, "must not") for text in ("..", "-rf", "a{", "{tenant}}", "c:x", "a.manifest.json")),
        *(("to_file", text, "not a placeholder") for text in ("{tenant.__class__}", "{}", "{sequence:09}")),
        ("to_file", "{tennant}.sql", "did you mean `{tenant}`?"),
        ("to_file", "a\nb", "one line"),
        ("to_file", "{timestamp}" * 9, "more than 180 bytes"),
        ("export_location", "exports", "absolute path"),
        ("email", "a@acme.example\r\nBcc: b@globex.example", "mail address"),
        ("alert_email", "Data <a@acme.example>", "mail address"),
        ("email", "=?utf-8?q?b=40globex.example=2C?=@acme.example", "mail address"),
        ("pgp_public_key", "keys/acme.asc", "absolute path"),
        ("pgp_public_key", KEY.replace("\n", " "), "line breaks"),
        ("csv_delimiter", "||", "one ASCII character"),
        ("csv_null", '"', "double quote"),
    ],
)
def test_bad_values_are_refused_with_the_way_out(key, written, says):
    message = refusal(feed, **{key: written})
    assert f": {key}" in message
    assert says in message


@pytest.mark.parametrize("written", ["tab", "\\t", "\t"])
def test_a_tab_between_cells(written):
    assert feed(format="CSV", csv_delimiter=written).csv_delimiter == "\t"


@pytest.mark.parametrize("tenant", ["..", "a/b", "a.b", "a b", "", "-a", "a\n", "Roll_Up", "a" * 101, True, 1.5])
def test_bad_tenant_ids(tenant):
    assert "tenants[0].id: " in refusal(feed, tenants=[{"id": tenant, **SFTP}])


def test_secrets_pasted_by_mistake_are_not_repeated():
    message = refusal(
        feed,
        source_conn_id="postgresql://etl:hunter2@db.acme.example/x",
        pgp_public_key=KEY.replace("PUBLIC", "PRIVATE").replace("abc", "hunter2"),
        password="hunter2",
    )
    assert "has 3 problems" in message
    assert "hunter2" not in message


@pytest.mark.parametrize(
    ("zone", "written", "utc"),
    [
        ("UTC", "2026-01-01 00:00", "2026-01-01 00:00"),
        ("Europe/Berlin", "2026-07-01", "2026-06-30 22:00"),
        ("Europe/Berlin", date(2026, 1, 1), "2025-12-31 23:00"),
        ("Europe/Berlin", "20260101T120000z", "2026-01-01 12:00"),
        ("Europe/Berlin", "2026-01-01 12:00 UTC", "2026-01-01 12:00"),
        ("Europe/Berlin", "2026-01-01 12:00:00.5 -05", "2026-01-01 17:00:00.5"),
        ("Europe/Berlin", "2026-10-25T02:30+01:00", "2026-10-25 01:30"),
        ("UTC", datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin")), "2026-10-25 01:30"),
        ("America/Santiago", "2026-09-06", "2026-09-06 04:00"),  # this day has no midnight
        ("America/Havana", "2026-11-01", "2026-11-01 04:00"),  # this one has two
    ],
)
def test_dates(zone, written, utc):
    start = feed(timezone=zone, start_date=written).for_tenant("acme").start_date
    assert start == datetime.fromisoformat(utc).replace(tzinfo=UTC)


@pytest.mark.parametrize(("written", "says"), [("2026-03-29 02:30", "is skipped"), ("2026-10-25 02:30", "comes twice")])
def test_times_at_a_change_of_clocks_need_an_offset(written, says):
    message = refusal(feed, timezone="Europe/Berlin", end_date=written)
    assert says in message
    assert "02:30:00+01:00" in message
    assert "02:30:00+02:00" in message
