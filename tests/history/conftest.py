import logging

import pytest

from tests.engine.conftest import interrupt  # noqa: F401
from tests.support import Rig


@pytest.fixture(scope="module")
def databases(postgres):
    """A source, a ledger and a receiver for all histories: new ones would cost as much as several runs."""
    made = [postgres.create_database() for _ in range(3)]
    yield made
    for each in made:
        postgres.drop_database(each)


@pytest.fixture
def rig(databases, sshd, tmp_path, monkeypatch):
    return Rig(iter(databases).__next__, sshd, tmp_path, monkeypatch)


@pytest.fixture(autouse=True)
def quiet():
    """The runs' logs would bury the story of a failure. They are still in the export folder."""
    logging.disable()
    yield
    logging.disable(logging.NOTSET)
