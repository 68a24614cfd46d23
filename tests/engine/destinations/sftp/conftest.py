from contextlib import ExitStack
from datetime import timedelta

import pytest

from etl_feed.engine.destinations.sftp import SshServer
from etl_feed.engine.model.cancellation import Cancellation
from sandbox.sftp import Sshd


@pytest.fixture
def running():
    """Starts a server, and stops it after the test."""
    with ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture
def connect():
    """Opens a folder on a test server, with the right login unless `settings` say otherwise."""

    def open_folder(server, path="/inbox", timeout=60, cancellation=None, **settings):
        secret = {"key_file": str(server.key_file)} if isinstance(server, Sshd) else {"password": server.password}
        login = {"host": server.host, "port": server.port, "username": server.user, "host_key": server.host_key}
        return SshServer(conn_id="acme_sftp", **login | secret | settings).folder(
            str(path), timedelta(seconds=timeout), cancellation or Cancellation()
        )

    return open_folder
