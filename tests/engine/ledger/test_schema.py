import re
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC
from pathlib import Path

import pytest

from etl_feed.engine.ledger.schema import connect_ledger, migrate
from etl_feed.engine.model.errors import PermanentError

MANUAL = Path(__file__).parents[3] / "docs" / "ledger.md"


def migrated(database):
    with connect_ledger("the ledger", database.params) as ledger:
        return migrate(ledger)


def test_many_first_users_migrate_once(database):
    ledger = database()
    with ThreadPoolExecutor(6) as threads:
        applied = list(threads.map(migrated, [ledger] * 6))
    assert sorted(map(bool, applied)) == [False] * 5 + [True]


def test_owning_the_schema_is_enough_and_less_is_explained(database):
    admin = database()
    role = admin.as_new_role()
    with pytest.raises(PermanentError, match="a role that may create the schema etl_feed or owns it"):
        migrated(role)
    admin.execute(f"CREATE SCHEMA etl_feed AUTHORIZATION {role.user}")
    assert migrated(role)


def test_a_ledger_from_a_newer_release_is_refused(database):
    ledger = database()
    migrated(ledger)
    ledger.execute("INSERT INTO etl_feed.migration VALUES ('9999_future.sql')")
    with pytest.raises(PermanentError, match="Upgrade airflow-provider-etl-feed"):
        migrated(ledger)


def test_the_public_views_tell_of_two_runs_in_a_ledger_that_is_the_source(rig):
    rig.ledger = rig.source
    rig.source.execute(
        """CREATE TABLE mine (id int PRIMARY KEY); INSERT INTO mine VALUES (1), (2);
           CREATE TABLE ours (id int PRIMARY KEY); CREATE VIEW seen AS SELECT * FROM mine"""
    )
    rig.configure(
        "mine", {"name": "ours", "shared": True}, {"name": "seen", "key": "id"}, ledger_conn_id="source", layer="gold"
    )
    rig.run()
    rig.run()
    query, end = rig.ledger.query, rig.watermark()
    assert query(
        """SELECT script_type, enddate > startdate, is_active_script, isactive FROM etl_feed.alex_xmdbtool_etl
           WHERE feed = 'expenses' AND tenant = 'acme' ORDER BY 1, startdate"""
    ) == [("DONE", True, 1, 1)] * 2 + [("INCREMENTAL", None, 0, 0), ("INCREMENTAL", None, 1, 1)]
    url = f"postgresql://127.0.0.1:{rig.source.port}/{rig.source.name}"
    assert query(
        "SELECT source, layer, job_name, step_number, affected_rows, duration > 0, status FROM etl_feed.etl_job_status "
        "ORDER BY started_at"
    ) == [(url, "gold", "expenses.acme", 8, rows, True, "OK") for rows in (4, 0)]
    assert query(
        """SELECT process_name, data_source_type, rows_written FROM etl_feed.etl_audit
           WHERE parent_etl_audit_key = 1 AND status = 'FINISHED' AND duration >= 0 ORDER BY etl_audit_key"""
    ) == [
        ("feed", None, 4),
        *((step, None, None) for step in ("preflight", "window", "generate")),
        *[("mine", "task", 2), ("ours", "config", 0), ("seen", "datamart", 2)],
        *((step, None, None) for step in ("wait_done", "scan_log", "zip", "deliver", "report")),
    ]
    assert query(
        """SELECT DISTINCT data_source_name, last_interval_date_key, last_interval_time_key FROM etl_feed.etl_audit
           WHERE run_id = 2"""
    ) == [(url, *map(int, end.astimezone(UTC).strftime("%Y%m%d %H%M").split()))]
    assert query(
        """SELECT DISTINCT step.etl_audit_start_time >= run.etl_audit_start_time,
                  step.etl_audit_finish_time BETWEEN step.etl_audit_start_time AND run.etl_audit_finish_time
           FROM etl_feed.etl_audit step JOIN etl_feed.etl_audit run ON run.etl_audit_key = step.parent_etl_audit_key"""
    ) == [(True, True)]


def test_the_public_views_have_just_the_columns_that_the_manual_names(database):
    ledger = database()
    migrated(ledger)
    sections = re.findall(r"^## `(\w+)`\n(.*?)(?=^## )", MANUAL.read_text(), re.MULTILINE | re.DOTALL)
    assert len(sections) == 4
    for view, text in sections:
        listed = re.findall(r"^\| (`script_type`.*|`[a-z][^|]*)", text, re.MULTILINE)
        columns = ledger.query("SELECT column_name FROM information_schema.columns WHERE table_name = %s", [view])
        assert {name for (name,) in columns} == {"feed", "tenant", *re.findall(r"`(\w+)`", " ".join(listed))}
