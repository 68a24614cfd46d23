"""What only a real `airflow` process can show: its streams, its signals, and Airflow's database."""

import json
import os
import pty
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest

from etl_feed.cli.progress import Advance, Display
from sandbox.processes import wait_until


def test_json_is_alone_on_stdout_and_no_airflow_database_is_made(rig, start, tmp_path):
    rig.tasks("scheduled", "preflight", "window")  # so that the command wonders whether this DAG run has ended
    rig.settings["tenants"].append({"id": "initech", "value": 3, "sftp_conn_id": "absent", "remote_dir": "/in"})

    process = start("run", rig.feed_file(), "--output", "json", "--verbose")
    out, err = process.communicate()

    assert process.returncode == 1
    assert [tenant["ok"] for tenant in json.loads(out)["tenants"]] == [False, True, False]
    assert "Traceback" not in err
    assert not list((tmp_path / "airflow").glob("*.db"))


def test_sigterm_closes_the_run_and_stops_its_query(rig, gate, start):
    process = start("run", rig.feed_file())
    gate.wait()

    process.terminate()
    out, err = process.communicate()

    assert (process.returncode, err) == (1, "")
    assert "acme: FAILED at generate: The run was told to stop" in out
    assert "Stopped before the turn of globex." in out
    assert rig.ledger.query("SELECT status, holds_claim FROM etl_feed.run") == [("ERROR", False)]
    wait_until(lambda: not gate.is_reached(), "the query to end")


@pytest.mark.heavy
def test_sigkill_ends_the_parallel_readers_too(rig, gate, start):
    rig.configure(parallelism=2)
    process = start("run", rig.feed_file())
    gate.wait()
    process.kill()
    wait_until(lambda: not gate.is_reached(), "the reader's query to end")


@pytest.mark.heavy
def test_ctrl_c_on_a_terminal_stops_every_job(rig, gate, start):
    rig.settings["tenants"][1].update(value=1, same_customer_as="acme")
    screen, terminal = pty.openpty()
    env = {**os.environ, "TERM": "xterm", "PYTHONDONTWRITEBYTECODE": ""}
    process = start("run", rig.feed_file(), "--jobs", 2, env=env, stderr=terminal, start_new_session=True)
    wait_until(lambda: len(gate.is_reached()) == 2, "both exports")
    shown = b""
    while b"0/2 done  acme: generate; also globex" not in shown:
        shown += os.read(screen, 4096)

    os.killpg(process.pid, signal.SIGINT)
    out, _ = process.communicate()
    os.close(screen), os.close(terminal)

    assert (process.returncode, out.count("The run was told to stop")) == (1, 1)
    assert "globex" in out
    assert rig.ledger.query("SELECT status FROM etl_feed.run") == [("ERROR",), ("ERROR",)]


def test_the_bar_is_the_same_whichever_job_reports_first():
    shown = []
    display = Display(SimpleNamespace(is_terminal=True, show_passing=shown.append), 2)
    for tenant in ("globex", "acme"):
        display.advance(tenant, Advance("generate"))
    display.tick()
    assert shown[0].endswith("0/2 done  acme: generate; also globex")


@pytest.mark.heavy
def test_jobs_stop_when_the_command_is_killed(rig, gate, start):
    process = start("run", rig.feed_file(), "--jobs", 2)
    gate.wait()
    process.kill()
    wait_until(lambda: "RUNNING" not in rig.statuses() and not gate.is_reached(), "the orphan to stop")
    assert rig.on_server() == []


def test_airflows_database_gives_connections_and_the_end_of_a_dag_run(rig, new_airflow, start, tmp_path):
    airflow = new_airflow(tmp_path)
    rig.tasks("over", "preflight", "window")
    rig.configure(source_conn_id="stored")
    airflow.metadata.execute(
        """INSERT INTO connection (conn_id, conn_type, host, port, schema, login, password, is_encrypted,
                                   is_extra_encrypted)
           VALUES ('stored', 'postgres', %(host)s, %(port)s, %(dbname)s, %(user)s, %(password)s, false, false);
           INSERT INTO dag_run (dag_id, run_id, state, run_type, run_after, log_template_id)
           VALUES ('expenses', 'over', 'failed', 'manual', now(), (SELECT max(id) FROM log_template))""",
        rig.source.params,
    )
    env = {**airflow.env, **rig.environment}

    process = start("run", rig.feed_file(), "--jobs", 2, env=env)
    out, err = process.communicate()

    assert process.returncode == 0, (out, err)
    [(message,)] = rig.ledger.query("SELECT message FROM etl_feed.etl_job_status WHERE run_id = 1")
    assert message.startswith("Its DAG run ended")


def test_other_airflow_commands_load_none_of_the_engine():
    script = "import sys, airflow.cli.cli_parser; print(*(name for name in sys.modules if 'etl_feed' in name))"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "etl_feed.cli.definitions" in loaded
    assert [name for name in loaded if name.startswith(("etl_feed.engine", "etl_feed.hooks"))] == []
