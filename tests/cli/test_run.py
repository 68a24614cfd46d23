import os
import signal
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from etl_feed.cli import progress
from etl_feed.engine.run.pipeline import Pipeline
from sandbox.processes import wait_until


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_failing_tenant_stops_no_other_and_alerts_once(cli, rig, smtp, jobs):
    address = f"on-call-{jobs}@sender.example"
    rig.connect("smtp_default", smtp.airflow_connection())
    rig.configure(alert_email=address)
    rig.settings["tenants"].insert(0, {"id": "initech", "value": 3, "sftp_conn_id": "absent", "remote_dir": "/in"})

    ended = cli("run", rig.feed_file(), "--jobs", jobs, status=1)

    *lines, total = ended.out.splitlines()
    acme, globex, initech = sorted(lines)
    assert acme == f"acme: OK. Delivered {rig.on_server()[0]} as sequence 1: 2 rows."
    assert globex.endswith("as sequence 1: 1 row.")
    assert initech.startswith("initech: FAILED at preflight: Airflow has no connection 'absent'")
    assert total == "1 of 3 tenants failed: initech"
    assert ended.err == ""
    rig.assert_equal("item", where="tenant_id = 1")
    [alert] = smtp.messages_to(address)
    assert "initech: FAILED at preflight" in alert.get_content()


def test_flags_override_the_feed_for_one_run(cli, rig):
    dates = ["--start-date", "2025-01-01", "--end-date", "2025-02-01"]
    others = ["--zip", "--to-file", "january.sql", "--db-type", "MSSQL", "--sql-end-delimiter", "GO"]

    ended = cli("run", rig.feed_file(), "--tenant", "acme", *dates, *others, "--output", "json", "--verbose")

    assert list(ended.tenants) == ["acme"]
    assert [ended.tenants["acme"]["manifest"]] == rig.manifests()
    zeros = dict.fromkeys(["deleted", "rejected", "deletes_waiting", "references_nulled"], 0)
    assert ended.tenants["acme"]["tables"] == [{"name": "item", "rows": 1, **zeros, "replaced": False, "held": 1}]
    assert b"\nGO" in zipfile.ZipFile(rig.inbox / "january.zip").read("january.sql")
    assert "acme: Scan passed" in ended.err
    assert rig.watermark() is None


def test_negated_flags_switch_settings_off(cli, rig):
    rig.configure(zip=True)
    ended = cli("run", rig.feed_file(), "--tenant", "globex", "--no-zip", "--no-incremental", "--output", "json")
    manifest = ended.tenants["globex"]["manifest"]
    assert (manifest["window"]["kind"], manifest["files"][0]["name"][-4:]) == ("full", ".txt")


def test_a_dry_run_counts_and_changes_nothing(cli, rig):
    ended = cli("run", rig.feed_file(), "--dry-run")

    assert "acme: OK. Would send 2 rows. Window: incremental, from the beginning to 20" in ended.out
    assert "\n  item  1 row\n" in ended.out
    assert (rig.on_server(), list(rig.exports.iterdir())) == ([], [])
    assert rig.ledger.query("SELECT FROM pg_namespace WHERE nspname = 'etl_feed'") == []


def test_bad_usage_is_named_and_runs_nothing(cli, rig):
    for flags, message in [
        (["--tenant", "acne"], "did you mean"),
        (["--tenant", ""], "--tenant is blank"),
        (["--tenant", "acme,"], "--tenant is blank"),
        (["--start-date", "03/04/2026"], "--start-date: "),
        (["--start-date", "2026-02-01", "--end-date", "2026-01-01"], "end_date"),
        (["--to-file", "../up.sql"], "--to-file: "),
        (["--db-type", "access"], "--db-type: "),
    ]:
        ended = cli("run", rig.feed_file(), *flags, "--output", "json", status=2)
        assert ended.json == {"ok": False, "error": ended.err.strip()}
        assert message in ended.err
    assert "absent.yaml: cannot read" in cli("run", "absent.yaml", status=2).err
    assert "--jobs" in cli("run", rig.feed_file(), "--jobs", 0, status=2).err
    assert list(rig.exports.iterdir()) == []


def test_a_claimed_tenant_is_refused_until_forced(cli, rig):
    rig.tasks("scheduled", "preflight", "window")

    ended = cli("run", rig.feed_file(), "--tenant", "acme", status=1)
    assert "claimed by run 1 (DAG run scheduled of expenses" in ended.out
    assert "--force-restart" in ended.out

    cli("run", rig.feed_file(), "--tenant", "acme", "--force-restart")
    assert rig.statuses() == ["ERROR", "OK"]


def test_a_hanging_tenant_delays_only_itself_and_shows_progress(cli, rig, gate, monkeypatch):
    monkeypatch.setattr(progress, "LINE_EVERY_SECONDS", 0)
    rig.settings["tenants"] += [{"id": f"t{number}", "value": 3 + number, "local_only": True} for number in range(2)]

    def open_after_the_others():
        wait_until(lambda: len(list(rig.exports.glob("*/etl/*.manifest.json"))) == 3, "the other tenants")
        wait_until(lambda: rig.statuses().count("OK") == 3, "their runs to close")
        gate.wait()
        gate.open()

    with ThreadPoolExecutor() as threads:
        opened = threads.submit(open_after_the_others)
        ended = cli("run", rig.feed_file(), "--jobs", 2)
    opened.result()

    assert [line.split(":")[0] for line in ended.out.splitlines()] == [
        "globex",
        "t0",
        "t1",
        "acme",
        "All 4 tenants are OK.",
    ]
    assert "0/4 done  acme: " in ended.err


def test_a_killed_process_or_a_bug_fails_one_tenant(cli, rig, monkeypatch):
    real = Pipeline.run

    def run(pipeline):
        os.write(1, b"A library's chatter\n")
        if pipeline.feed.tenant == "acme":
            os.kill(os.getpid(), signal.SIGKILL)
        return {}["bug"] if pipeline.feed.tenant == "globex" else real(pipeline)

    monkeypatch.setattr(Pipeline, "run", run)
    rig.settings["tenants"].append({"id": "initech", "value": 3, "local_only": True})

    ended = cli("run", rig.feed_file(), "--jobs", 2, "--output", "json", status=1)

    assert "killed by signal 9" in ended.tenants["acme"]["message"]
    assert ended.tenants["globex"]["message"] == "KeyError: 'bug'"
    assert "Traceback" in ended.err
    assert "A library's chatter" in ended.err
    assert ended.tenants["initech"]["ok"]


def test_check_says_once_what_tenants_share_and_lists_all_problems(cli, rig):
    rig.settings["tenants"] += [{"id": f"t{number}", "value": 3 + number, "local_only": True} for number in range(6)]
    rig.settings["tables"][0]["expressions"] = {"loaded_at": "now()"}

    good = cli("check", rig.feed_file(), "--jobs", 2).out
    assert good.startswith("Guarantees for all 8 tenants:\n  item: every committed change, found by reading")
    assert good.count("may differ in every run") == 1

    rig.configure("itme", "absent")
    rig.settings["tenants"][0]["sftp_conn_id"] = "nowhere"
    bad = cli("check", rig.feed_file(), status=1).out
    assert (bad.count("Did you mean item?"), bad.count("Table absent is not in")) == (1, 1)
    assert "Problems for acme:\n  - Airflow has no connection 'nowhere'" in bad
    found = cli("check", rig.feed_file(), "--tenant", "acme", "--output", "json", status=1).tenants
    assert len(found["acme"]["problems"]) == 3
    assert rig.ledger.query("SELECT FROM pg_namespace WHERE nspname = 'etl_feed'") == []
