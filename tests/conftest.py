"""Real servers for the tests. Each pytest worker starts its own, when a test first asks."""

import os
from contextlib import closing

import pytest

from sandbox import folders, tools
from sandbox.airflow import Airflow
from sandbox.azurite import Azurite
from sandbox.postgres import Postgres
from sandbox.s3 import S3Server
from sandbox.sftp import Sshd
from sandbox.smtp import MailSink
from tests.keyring import Keyring
from tests.support import Rig
from tests.tiers import mark_heavy

# Before any test imports Airflow, which would otherwise read and write the developer's own installation.
for name in [name for name in os.environ if name.startswith("AIRFLOW")]:
    del os.environ[name]
os.environ["AIRFLOW_HOME"] = str(folders.scratch("airflow-home"))
os.environ["AIRFLOW__CORE__LOAD_EXAMPLES"] = "false"


def pytest_addoption(parser):
    parser.addoption("--postgres", default="postgres", help="the group of sandbox/tools.toml that runs the databases")


@pytest.hookimpl(tryfirst=True)  # before -m chooses
def pytest_collection_modifyitems(items):
    mark_heavy(items)


@pytest.fixture(scope="session")
def postgres(pytestconfig):
    # Autovacuum would add sessions, locks and transactions at moments that no test chose.
    with Postgres(release=pytestconfig.getoption("postgres"), settings={"autovacuum": False}) as server:
        yield server


@pytest.fixture(scope="session")
def sshd():
    with Sshd() as server:
        yield server


@pytest.fixture(scope="session")
def s3():
    with S3Server() as server:
        yield server


@pytest.fixture(scope="session")
def azurite():
    with Azurite() as server:
        yield server


@pytest.fixture(scope="session")
def smtp():
    with MailSink() as server:
        yield server


@pytest.fixture(scope="session")
def keyring():
    with closing(Keyring()) as ring:
        yield ring


@pytest.fixture
def gpg_on_path(monkeypatch):
    monkeypatch.setenv("PATH", f"{tools.prefix('gnupg') / 'bin'}:{os.environ['PATH']}")


@pytest.fixture
def database(postgres):
    """Makes empty databases, which are dropped after the test."""
    made = []

    def create(**options):
        made.append(postgres.create_database(**options))
        return made[-1]

    yield create
    for each in made:
        postgres.drop_database(each)


@pytest.fixture
def rig(database, sshd, tmp_path, monkeypatch):
    return Rig(database, sshd, tmp_path, monkeypatch)


@pytest.fixture(scope="session")
def new_airflow(postgres):
    """Makes Airflows, not yet started, from `Airflow`'s arguments but the first. They share one migration."""
    template = postgres.create_database()
    Airflow(template, folders.scratch("no-dags")).migrate()
    return lambda dags_folder, **options: Airflow(postgres.create_database(template=template), dags_folder, **options)
