import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

import asyncssh
import pytest

from etl_feed.engine.destinations.sftp import SshServer
from etl_feed.engine.jobs import CommandJob, JobContext, JobStatus
from etl_feed.engine.model.cancellation import Cancellation
from etl_feed.engine.model.errors import EtlFeedError, PermanentError
from sandbox import folders
from sandbox.processes import wait_until
from sandbox.sftp import Sshd

NOW = datetime(2026, 1, 2, 3, 4, 5, tzinfo=UTC)
AWKWARD = "a 'b' \"c\" $(touch pwned) `d` \\ \n} é"
# Counts its starts, tells its process group, and waits for the test's word.
WAITING = """
echo run >> runs; cut -d' ' -f5 /proc/$$/stat > group.part; mv group.part group
until [ -e go ]; do sleep 0.05; done; echo rows > "$ETL_OUTPUT_FILE"
"""
everywhere = pytest.mark.parametrize("host", ["local", "ssh"], indirect=True)


def living_members(group):
    members = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            state, _, its_group = path.read_text().rpartition(")")[2].split()[:3]
            members += [path] * (int(its_group) == group and state != "Z")
    return members


class Host:
    """Where the command runs: `home` is its working folder."""

    def __init__(self, home, export, sshd=None):
        server = sshd and SshServer(
            host=sshd.host, port=sshd.port, username=sshd.user, key_file=str(sshd.key_file), host_key=sshd.host_key
        )
        self.home, self.server = home, server
        files = {"output_file": export / "etl $x.txt", "log_file": export / "job.log"}
        self.context = JobContext(key="run-1", connections=SimpleNamespace(server=lambda conn_id: server), **files)

    def job(self, command, env=None, **context):
        job = CommandJob(command, self.server and "engine_ssh", env)
        job.context, job.poll_seconds = replace(self.context, **context), 0.05
        return job

    def runs(self):
        return len((self.home / "runs").read_text().split())

    def group(self):
        wait_until((self.home / "group").exists)
        return int((self.home / "group").read_text())

    def go(self):
        (self.home / "go").touch()

    def state(self):
        return self.context.log_file.parent / ".jobs" / self.context.key


@pytest.fixture
def host(request, tmp_path, monkeypatch):
    home = folders.give_to_server(folders.scratch("home"))
    monkeypatch.setenv("HOME", str(home))
    if getattr(request, "param", "local") == "local":
        yield Host(home, tmp_path)
    else:
        chatty = f'echo Welcome; HOME={home} exec sh -c "$SSH_ORIGINAL_COMMAND"'
        with Sshd(settings={"ForceCommand": chatty}) as sshd:
            yield Host(home, tmp_path, sshd)
    (home / "go").touch()


@everywhere
def test_the_command_gets_its_work_and_reports_back(host, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_SOURCE", "postgres://user:secret@db")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
    command = """
        env -0 > "$ETL_OUTPUT_FILE"; echo out; echo err >&2; echo own >> "$ETL_LOG_FILE"; sleep 0.1
        printf 'rows_read=10\\r\\nrows_written = 8\\nrows_failed=2\\nrows_succeeded=many' > "$ETL_COUNTS_FILE"
    """
    work = {"feed": "expenses", "tenant": "acme", "tenant_value": AWKWARD, "window_end": NOW, "window_kind": "dated"}
    job = host.job(command, {"MODE": AWKWARD, "log": "mine"}, **work)
    assert job.poll() is job.attach(NOW) is None

    result = job.execute()

    assert (result.error_code, result.status) == (0, JobStatus.FINISHED)
    assert (result.rows_read, result.rows_written, result.rows_failed, result.rows_succeeded) == (10, 8, 2, None)
    assert 0 < result.write_rows_per_second < result.read_rows_per_second <= 110
    assert host.context.log_file.read_text() == "out\nerr\nown\n"
    output = host.context.output_file
    seen = dict(entry.split("=", 1) for entry in output.read_text().split("\0")[:-1])
    expected = {"MODE": AWKWARD, "log": "mine", "ETL_TENANT_VALUE": AWKWARD, "ETL_TENANT": "acme"}
    expected |= {"ETL_WINDOW_START": "", "ETL_WINDOW_END": "2026-01-02T03:04:05+00:00", "ETL_WINDOW_KIND": "dated"}
    assert expected.items() <= seen.items()
    assert Path(seen["ETL_OUTPUT_FILE"]).name == output.name
    assert "secret" not in output.read_text()
    assert output.stat().st_mode & 0o007 == 0


@everywhere
def test_arguments_stay_text(host):
    assert host.job(["printf", "%s", AWKWARD]).execute().error_code == 0
    assert host.context.log_file.read_text() == AWKWARD


@everywhere
def test_racing_and_repeated_submits_run_it_once(host):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: host.job(WAITING).submit(), range(4)))
    job = host.job(WAITING)
    assert job.poll().status == JobStatus.RUNNING
    host.go()
    assert job.attach(NOW).error_code == job.execute().error_code == 0
    assert not job.attach(NOW).was_running
    assert host.runs() == 1
    assert host.context.output_file.read_text() == "rows\n"


@pytest.mark.parametrize("delay", [0.002, 0.01, 0.03, 0.2])
def test_a_worker_killed_during_or_after_submit_runs_it_once(host, delay):
    worker = f"""
import os, pathlib, threading
from etl_feed.engine.jobs import CommandJob, JobContext
job = CommandJob({WAITING!r})
files = dict(output_file=pathlib.Path({str(host.context.output_file)!r}))
job.context = JobContext(key="run-1", connections=None, **files)
threading.Timer({delay}, os.killpg, [0, 9]).start()
job.execute()
"""
    assert subprocess.run([sys.executable], input=worker, text=True, process_group=0).returncode == -signal.SIGKILL
    retry = host.job(WAITING)
    retry.submit()
    host.go()
    assert retry.attach(NOW).error_code == 0
    assert host.runs() == 1


@everywhere
def test_a_failed_attempt_is_followed_by_a_clean_one(host):
    job = host.job('[ -e go ] && echo good >> "$ETL_OUTPUT_FILE" && exit; echo bad | tee "$ETL_OUTPUT_FILE"; exit 3')
    failed = job.execute()
    assert (failed.error_code, failed.status) == (3, JobStatus.FAILED)
    assert host.context.log_file.read_text() == "bad\n"
    host.go()
    assert job.execute().error_code == 0
    assert (host.context.output_file.read_text(), host.context.log_file.read_text()) == ("good\n", "")


@everywhere
def test_a_killed_job_has_died_and_can_be_submitted_again(host):
    job = host.job(WAITING)
    job.submit()
    os.killpg(host.group(), signal.SIGKILL)
    died = job.attach(NOW)
    assert (died.error_code, died.status) == (-1, JobStatus.FAILED)
    assert "died" in died.description
    host.go()
    assert job.execute().error_code == 0
    assert host.runs() == 2


def test_a_command_that_outlives_its_supervisor_is_not_run_twice(host):
    job = host.job(WAITING)
    job.submit()
    os.kill(host.group(), signal.SIGKILL)
    job.submit()
    assert job.poll().status == JobStatus.RUNNING
    job.cancel()
    wait_until(lambda: not living_members(host.group()))
    assert host.runs() == 1


@everywhere
def test_a_lost_output_is_made_again(host):
    host.go()
    host.job(WAITING).execute()
    host.context.output_file.unlink()
    host.job(WAITING).execute()
    assert (host.runs(), host.context.output_file.read_text()) == (2, "rows\n")


def test_another_hosts_job_lives_while_its_heartbeat_is_fresh(host):
    job = host.job(WAITING)
    job.submit()
    os.utime(host.state() / "alive", (0, 0))
    wait_until(lambda: (host.state() / "alive").stat().st_mtime)
    os.killpg(host.group(), signal.SIGKILL)  # from here, the lock is as invisible as another host's may be
    wait_until(lambda: job.poll().status == JobStatus.FAILED)
    (host.state() / "started").write_text("another-boot 1.0 worker-2\n")
    assert job.poll().description == "the command is running on worker-2"
    os.utime(host.state() / "alive", (0, time.time() - 16 * 60))
    assert job.poll().status == JobStatus.FAILED


def test_a_restart_of_this_host_ends_the_job(host):
    job = host.job("true")
    job.execute()
    (host.state() / "ended").unlink()
    (host.state() / "started").write_text(f"earlier-boot 1.0 {os.uname().nodename}\n")
    wait_until(lambda: job.poll().error_code == -1)


@pytest.mark.parametrize(
    ("host", "trap"), [("local", "'exit 0'"), ("local", "''"), ("ssh", "-")], indirect=["host"], ids=str
)
def test_cancel_ends_the_whole_process_group(host, trap):
    job = host.job(f"trap {trap} TERM; sleep 600 & {WAITING}")
    job.submit()
    group = host.group()
    job.context.cancellation.cancel()
    job.cancel()
    job.context = replace(job.context, cancellation=Cancellation())
    assert job.poll().status == JobStatus.FAILED
    wait_until(lambda: not living_members(group))


def test_background_processes_end_with_the_command(host):
    host.go()
    assert host.job(f"sleep 600 & {WAITING}").execute().error_code == 0
    wait_until(lambda: not living_members(host.group()))


@pytest.mark.parametrize("host", ["ssh"], indirect=True)
def test_collecting_moves_the_files_off_the_host_once(host):
    job = host.job('head -c 5000000 /dev/urandom | tee copy > "$ETL_OUTPUT_FILE"; echo done')
    job.execute()
    job.collect()
    assert host.context.output_file.read_bytes() == (host.home / "copy").read_bytes()
    assert host.context.log_file.read_text() == "done\n"
    assert sum(path.stat().st_size for path in (host.home / ".local").rglob("*") if path.is_file()) < 200
    assert sorted(host.context.log_file.parent.iterdir()) == [host.context.output_file, host.context.log_file]


@everywhere
def test_without_a_feed_the_state_is_private_and_a_failure_quotes_the_log(host):
    result = host.job(["no-such-program"], output_file=None, log_file=None).execute()
    assert result.error_code == 127
    assert "no-such-program" in result.description
    assert (host.home / ".local/state/etl-feed/jobs/run-1").stat().st_mode & 0o077 == 0


def test_old_state_is_forgotten(host):
    for key in "old", "recent":
        host.job("true", key=key).execute()
    os.utime(host.state().parent / "old/alive", (0, 0))
    host.job("true").execute()
    assert sorted(path.name for path in host.state().parent.iterdir()) == ["recent", "run-1"]


def test_a_state_folder_that_cannot_be_made_is_an_error(host):
    host.state().parent.touch()
    with pytest.raises(EtlFeedError, match="Cannot manage the job"):
        host.job("true").submit()


@pytest.mark.parametrize("server_hangs_up_first", [False, True])
def test_an_sftp_only_account_cannot_run_a_job(tmp_path, monkeypatch, server_hangs_up_first):
    create_session = asyncssh.SSHClientConnection.create_session

    async def late(*arguments, **options):
        channel, session = await create_session(*arguments, **options)
        await channel.wait_closed()
        return channel, session

    if server_hangs_up_first:
        monkeypatch.setattr(asyncssh.SSHClientConnection, "create_session", late)
    with Sshd(settings={"ForceCommand": "internal-sftp"}) as sshd:
        job = Host(tmp_path, tmp_path, sshd).job("true")
        with pytest.raises(EtlFeedError, match="needs a POSIX shell"):
            job.submit()


@pytest.mark.parametrize(
    ("command", "env", "key"),
    [(" ", {}, "key"), ([], {}, "key"), ("true", {"A;B": ""}, "key"), ("a\0", {}, "key"), ("true", {}, "../key")],
)
def test_what_a_shell_cannot_take_is_refused(host, command, env, key):
    with pytest.raises(PermanentError):
        host.job(command, env, key=key).submit()
