import subprocess
import sys

import pytest

from etl_feed.engine.feed import Job
from etl_feed.engine.jobs import CommandJob, job_for
from etl_feed.engine.model.errors import PermanentError

COMMAND_JOB = "etl_feed.engine.jobs.CommandJob"


@pytest.mark.parametrize("by_class", [False, True])
def test_the_job_gets_its_settings(by_class):
    settings = {"command": ["export", "--all"], "ssh_conn_id": "engine", "env": {"MODE": "full"}}
    job = job_for(Job(class_path=COMMAND_JOB, arguments=settings) if by_class else Job(**settings))
    assert type(job) is CommandJob
    assert settings.items() <= vars(job).items()


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("absent.Job", "Cannot import"),
        ("os.Absent", "Cannot import"),
        ("os.getcwd", "not a subclass"),
        ("pathlib.Path", "not a subclass"),
        (COMMAND_JOB, "Correct `arguments`"),
    ],
)
def test_an_unusable_class_is_named(path, message):
    with pytest.raises(PermanentError, match=message):
        job_for(Job(class_path=path))


def test_slow_libraries_wait_until_they_are_used():
    code = "import sys, etl_feed.engine.jobs, etl_feed.hooks; print(*{'asyncssh', 'airflow'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
