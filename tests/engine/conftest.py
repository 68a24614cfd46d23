import threading

import pytest


@pytest.fixture
def interrupt(monkeypatch):
    """Runs `action` once, just before or after a call on the tenant's server whose last argument ends in `suffix`."""
    from etl_feed.engine.destinations.sftp.folder import SftpFolder

    def arm(method, suffix, action, *, after=False):
        original, fired = getattr(SftpFolder, method), threading.Event()

        def call(folder, *arguments):
            if fired.is_set() or not arguments[-1].endswith(suffix):
                return original(folder, *arguments)
            fired.set()
            result = original(folder, *arguments) if after else None
            action()
            return result if after else original(folder, *arguments)

        monkeypatch.setattr(SftpFolder, method, call)

    return arm
