from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest

from sandbox.processes import wait_until


@pytest.fixture
def rig(rig):
    rig.source.execute(
        "CREATE TABLE expense (id int PRIMARY KEY, note text); INSERT INTO expense VALUES (1, 'a'), (2, 'b')"
    )
    rig.configure("expense")
    return rig


@pytest.fixture
def in_background():
    with ThreadPoolExecutor() as threads:
        yield threads.submit


@pytest.fixture
def export_held(rig, in_background):
    """Starts some work, and holds its export in the middle of the COPY until the block ends."""
    rig.configure({"name": "expense", "where": "pg_advisory_xact_lock_shared(1) IS NOT NULL"})

    @contextmanager
    def hold(work):
        with closing(rig.source.connect(autocommit=True)) as gate:
            gate.cursor().execute("SELECT pg_advisory_lock(1)")
            started = in_background(work)
            wait_until(rig.waiting_exports)
            yield started

    rig.waiting_exports = lambda: rig.source.query(
        "SELECT pid FROM pg_stat_activity WHERE wait_event = 'advisory' AND datname = current_database()"
    )
    return hold
