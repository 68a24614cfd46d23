import pickle
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from etl_feed.engine.feed import Feed, Overrides, Table, Tenant, TenantFeed, parse_overrides
from etl_feed.engine.model.errors import FeedError
from tests.engine.feed.samples import SFTP, VALUES, feed, refusal

JOB = {"command": "export"}


def with_tenant(top, own):
    return feed(**top, tenants=[{"id": "acme", **own}])


def test_a_tenant_overrides_only_what_it_sets():
    top = {"zip": True, "incremental": True, "keywords": "a", "keep_for": "1 day", "layer": "gold"}
    part = with_tenant(top, {**SFTP, "zip": False, "keywords": "b", "keep_for": None}).for_tenant("acme")
    assert (part.zip, part.incremental, part.keywords, part.keep_for) == (False, True, ["b"], None)
    assert (part.feed, part.tenant, part.value, part.layer) == ("expenses", "acme", "acme", "gold")


def test_numbers_as_id_and_value():
    part = feed(tenants=Tenant(id=42, value=0, local_only=True)).for_tenant("42")
    assert (part.tenant, part.value) == ("42", "0")


def test_old_spellings():
    old = {"startDate": "2026-01-01", "endDate": "2026-02-01", "toFile": "a.sql", "checkReqd": "N"}
    new = {"start_date": "2026-01-01", "end_date": "2026-02-01", "to_file": "a.sql", "scan_log": False}
    old |= {"exportFileLocation": "/old", "xmdbtool.etKeyWord": "full", "e-mail": "a@acme.example"}
    new |= {"export_location": "/old", "keywords": ["full"], "email": ["a@acme.example"]}
    assert with_tenant({}, SFTP | old).for_tenant("acme") == feed(**new).for_tenant("acme")
    assert parse_overrides({"toFile": "a.sql", "endDate": "2026-02-01"}) == Overrides(
        to_file="a.sql", end_date="2026-02-01"
    )


@pytest.mark.parametrize(
    ("top", "own", "run", "expected"),
    [
        ({}, {}, {}, ("mssql", "GO", False)),
        ({"sql_end_delimiter": "GO"}, {"db_type": "oracle"}, {}, ("oracle", ";", False)),
        ({"sql_end_delimiter": "RUN"}, {"db_type": "mssql"}, {}, ("mssql", "RUN", False)),
        ({"db_type": "oracle"}, {"db_type": ""}, {}, ("mssql", "GO", False)),
        ({"sql_end_delimiter": "GO"}, {}, {"db_type": "postgres"}, ("postgres", ";", True)),
        ({"sql_end_delimiter": "RUN"}, {}, {"db_type": "MSSQL"}, ("mssql", "RUN", False)),
        ({}, {}, {"sql_end_delimiter": "GO"}, ("mssql", "GO", False)),
        ({}, {"db_type": "oracle"}, {"sql_end_delimiter": "/"}, ("oracle", "/", True)),
        ({}, {"db_type": "oracle"}, {"db_type": "mssql"}, ("mssql", "GO", True)),
        ({}, {"db_type": "oracle"}, {"db_type": " "}, ("oracle", ";", False)),
    ],
)
def test_dialect(top, own, run, expected):
    part = with_tenant(top, SFTP | own).for_tenant("acme", parse_overrides(run))
    assert (part.db_type, part.sql_end_delimiter, part.dialect_overridden) == expected


def test_any_date_of_a_run_counts_and_is_in_the_tenants_zone():
    dated = with_tenant({"start_date": "2026-01-01"}, {**SFTP, "timezone": "Asia/Tokyo"})
    usual, again = dated.for_tenant("acme"), dated.for_tenant("acme", Overrides(start_date="2026-01-01"))
    assert usual.start_date == again.start_date == datetime(2025, 12, 31, 15, tzinfo=UTC)
    assert (usual.dates_overridden, again.dates_overridden) == (False, True)


def test_false_is_an_override_and_a_blank_is_not():
    run = parse_overrides({"zip": "false", "incremental": "", "force_restart": None, "tenants": None})
    part = feed(zip=True, incremental=True).for_tenant("acme", run)
    assert (part.zip, part.incremental, run.force_restart) == (False, True, False)
    assert (part.accept, feed().for_tenant("acme", parse_overrides({"accept": "yes"})).accept) == (False, True)


@pytest.mark.parametrize(
    ("top", "run", "says"),
    [
        ({"start_date": "2026-02-01"}, {"end_date": "2026-01-01"}, "must be after `start_date`"),
        ({}, {"db_type": "oracle", "sql_end_delimiter": "GO"}, "cannot end a statement"),
        ({"format": "csv"}, {"db_type": "oracle"}, "db_type: has no effect"),
        ({"job": JOB}, {"sql_end_delimiter": ";"}, "sql_end_delimiter: has no effect"),
        ({}, {"start_dat": None}, "did you mean `start_date`?"),
        ({}, {"remote_dir": "/elsewhere"}, "only in the feed file"),
        ({}, {"to_file": "../x"}, "bare file name"),
    ],
)
def test_bad_overrides(top, run, says):
    assert says in refusal(lambda: feed(**top).for_tenant("acme", parse_overrides(run)))


def test_selected_tenants():
    three = feed(local_only=True, tenants=[{"id": "acme"}, {"id": "globex"}, {"id": 7}])
    assert three.selected_tenants() == three.selected_tenants(Overrides()) == ["acme", "globex", "7"]
    assert three.selected_tenants(Overrides(tenants=[7, "acme, acme"])) == ["acme", "7"]
    assert "did you mean `globex`?" in refusal(three.selected_tenants, Overrides(tenants="globx"))
    assert "has no tenant ','" in refusal(three.selected_tenants, Overrides(tenants=","))
    assert "it has acme, globex, 7" in refusal(three.for_tenant, "initech")


@pytest.mark.parametrize(
    ("top", "own", "says"),
    [
        ({}, {}, "tenants[0]: needs a destination"),
        ({}, {"sftp_conn_id": "x"}, "tenants[0].sftp_conn_id: needs `remote_dir`"),
        ({}, {"email_file": True, "email": "a@acme.example", "remote_dir": "/in"}, "remote_dir: has no effect"),
        ({}, {"email_file": True}, "needs `email`"),
        ({}, {**SFTP, "local_only": True}, "contradicts `sftp_conn_id`"),
        ({"local_only": True}, SFTP, "set `local_only: false`"),
        ({"source_conn_id": None}, SFTP, ": source_conn_id: is required, at the top or on every tenant"),
        ({"export_location": None}, SFTP, ": export_location: is required"),
        ({"start_date": "2026-01-01"}, {**SFTP, "end_date": "2026-01-01"}, "tenants[0].end_date: "),
        ({"manifest": False}, {**SFTP, "upload": "direct"}, "needs `manifest: true`"),
        ({"pgp_signing_conn_id": "x"}, SFTP, "needs `pgp_public_key`"),
        ({"db_type": "postgres"}, {**SFTP, "sql_end_delimiter": "GO"}, "cannot end a statement with 'GO'"),
        ({"for_spreadsheet": True}, SFTP, "for_spreadsheet: has no effect unless `format` is csv"),
        ({"max_file_size": 500}, SFTP, "must be at least 20 kB"),
        ({"format": "parquet", "manifest": False}, SFTP, "must be true for a delivery of several files"),
        ({"format": "csv", "csv_null": "a,b"}, SFTP, "must not hold the `csv_delimiter`"),
        ({"to_file": "daily.ZIP"}, SFTP, "to_file: ends in .zip, but the script would not be zipped"),
        ({"tables": []}, SFTP, "tables: must list at least one table"),
        ({}, {**SFTP, "tables": []}, "move it to the top"),
        ({}, {**SFTP, "name": "x"}, "did you mean `id`?"),
        ({"job": {}}, SFTP, "exactly one of `command` and `class`"),
        ({"job": {**JOB, "class": "a.B"}}, SFTP, "exactly one of"),
        ({"job": {"class": "B"}}, SFTP, "import path"),
        ({"job": {"command": []}}, SFTP, "must be a command line"),
        ({"job": {"class": "a.B", "env": {"A": "b"}}}, SFTP, "job.env: works only with `command`"),
        ({"job": {"class": "a.B", "arguments": {"a": object()}}}, SFTP, "only what JSON can"),
        ({"job": {**JOB, "arguments": {"a": 1}}}, SFTP, "works only with `class`"),
        ({"job": {**JOB, "env": {"A=B": "c"}}}, SFTP, "environment variable"),
        ({"job": JOB, "db_type": "oracle"}, SFTP, ": db_type: has no effect on a `job`"),
        ({"job": JOB}, {**SFTP, "max_rejects": 5}, "tenants[0].max_rejects: has no effect on a `job`"),
    ],
)
def test_rules_between_settings(top, own, says):
    message = refusal(with_tenant, top, own)
    assert says in message
    assert "\n" not in message


def test_tenant_lists():
    assert "at least one tenant" in refusal(feed, tenants=[])
    assert "tenants[1].id: 'ACME' is used twice" in refusal(feed, **SFTP, tenants=[{"id": "acme"}, {"id": "ACME"}])


def test_a_setting_at_the_top_needs_only_one_tenant_that_uses_it():
    tenants = [{"id": "a", "job": JOB}, {"id": "b", "format": "csv"}, {"id": "c"}]
    mixed = feed(db_type="oracle", csv_header=False, local_only=True, tenants=tenants)
    assert (mixed.for_tenant("b").csv_header, mixed.for_tenant("c").db_type) == (False, "oracle")


def test_an_inherited_problem_is_told_once_and_a_long_list_is_cut():
    many = [{"id": f"t{number}"} for number in range(60)]
    assert "\n" not in refusal(feed, source_conn_id=None, local_only=True, tenants=many)
    assert refusal(feed, tenants=many).endswith("\n- and 10 more")


def test_local_only_drops_an_inherited_destination():
    top = {**SFTP, "email_file": True, "email": "a@acme.example"}
    part = with_tenant(top, {"local_only": True}).for_tenant("acme")
    assert (part.sftp_conn_id, part.remote_dir, part.email_file) == (None, None, False)


def test_the_default_mail_connection():
    assert feed().for_tenant("acme").smtp_conn_id is None
    assert feed(alert_email="ops@acme.example").for_tenant("acme").smtp_conn_id == "smtp_default"
    assert feed(email="a@acme.example", smtp_conn_id="relay").for_tenant("acme").smtp_conn_id == "relay"


def test_a_job_needs_no_tables():
    assert feed(job={"class": "a.B"}, tables=[]).for_tenant("acme").job.class_path == "a.B"


def test_python_users_get_one_readable_error_that_pickles():
    with pytest.raises(FeedError) as caught:
        Table(name="report", curser="a", deletes="miror")
    assert str(pickle.loads(pickle.dumps(caught.value))).splitlines() == [
        "Table 'report' has 2 problems:",
        "- curser: unknown key; did you mean `cursor`?",
        "- deletes: 'miror' is not one of ignore, mirror; did you mean `mirror`?",
    ]


@settings(derandomize=True, max_examples=30, deadline=None)
@given(
    span=st.timedeltas(timedelta(microseconds=1), timedelta(days=36_500)),
    start=st.datetimes(
        datetime(1000, 1, 1), datetime(9000, 1, 1), timezones=st.sampled_from([None, ZoneInfo("Europe/Berlin")])
    ),
    value=st.text(" 0'\"\\\nü😀").filter(str.strip),
)
def test_json_keeps_the_meaning(span, start, value):
    table = {
        "name": 'S."a.b"',
        "cursor": "at",
        "max_lateness": span,
        "references": {"columns": "p", "table": 'S."a.b"'},
    }
    tenants = [
        {"id": "a", "value": value, "db_type": "oracle", "keep_for": None, "format": "csv", "csv_delimiter": "tab"},
        {"id": "b", "zip": False, "job": {"class": "a.B", "arguments": {"n": [1, None]}}, "timezone": "Etc/GMT-3"},
    ]
    original = feed(**SFTP, zip=True, keep_for=span, start_date=start, max_rejects="1%", tables=table, tenants=tenants)
    copy = Feed.model_validate_json(original.model_dump_json())
    assert copy.keep_for == span
    for tenant in "ab":
        part = original.for_tenant(tenant)
        assert copy.for_tenant(tenant) == part == TenantFeed.model_validate_json(part.model_dump_json())


@pytest.mark.parametrize("junk", [None, "", " ", 1.5, True, b"\xff", [[]], [None], {1: 2}, {"a": []}, "\0", "\ud800"])
def test_junk_in_any_field_is_accepted_or_a_feed_error(junk):
    refused = 0
    cases = [{name: junk} for name in Feed.model_fields]
    cases += [{"tables": {"name": "t", name: junk}} for name in Table.model_fields]
    for case in cases:
        try:
            Feed(**VALUES | case).for_tenant("acme").model_dump_json()
        except FeedError:
            refused += 1
    assert refused > 10
