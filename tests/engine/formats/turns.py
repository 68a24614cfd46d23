"""A small feed with a keyed and a keyless table, for the tests of the order of files."""

import pytest

from etl_feed.engine.destinations.sftp.folder import SftpFolder
from tests.receivers.base import LoadError

TABLES = ("item", "event")


@pytest.fixture(name="tenant")
def with_items_and_events(tenant):
    tenant.create(
        "item",
        "id int PRIMARY KEY, v int, at date DEFAULT '2026-01-01'",
        [(1, 0), (2, 0)],
        cursor="at",
    )
    tenant.create("event", "v int", [(0,)], append_only=True)
    return tenant


def next_file(tenant, **overrides):
    """Changes a row, replaces another, and adds an event."""
    tenant.source.execute("""
        UPDATE item SET v = v + 1 WHERE id = 1; UPDATE item SET id = id + 1 WHERE id > 1;
        INSERT INTO event SELECT v FROM item WHERE id = 1
    """)
    tenant.rig.run(**overrides)
    return newest(tenant)


def newest(tenant):
    return max(path for path in tenant.rig.inbox.iterdir() if path.suffix == ".txt")


def in_doubt(tenant, monkeypatch):
    """A file that got its name on the server, though the sender never heard of it, and then lost its copy."""
    rig, rename = tenant.rig, SftpFolder.rename

    def cut(folder, *names):
        rename(folder, *names)
        raise ConnectionError

    with monkeypatch.context() as patch:
        patch.setattr(SftpFolder, "rename", cut)
        with pytest.raises(AssertionError, match="FAILED at deliver"):
            next_file(tenant)
    arrived = newest(tenant)
    rig.local_files()[-1].unlink()
    return arrived.rename(rig.folder / arrived.name)


def state(tenant):
    return [tenant.held(table) for table in (*TABLES, "etl_feed_position")]


def assert_equal(tenant):
    for table in TABLES:
        tenant.assert_equal(table)


def assert_refused(tenant, path, reason):
    before = state(tenant)
    with pytest.raises(LoadError, match=reason) as refusal:
        tenant.receiver.load(path)
    assert state(tenant) == before
    return str(refusal.value)


def assert_skipped(tenant, path):
    before = state(tenant)
    assert tenant.receiver.load(path).count("is skipped: this database is already at sequence") == 1
    assert state(tenant) == before


def empty(tenant):
    tenant.make(*(f"DROP TABLE <{table}>" for table in (*TABLES, "etl_feed_position")))
