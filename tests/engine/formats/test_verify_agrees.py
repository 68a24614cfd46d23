"""`verify --after` names the files that the scripts themselves then load."""

import pytest

from etl_feed.engine.commands.verify import verify
from etl_feed.engine.model.errors import FeedError
from tests.engine.formats.turns import (
    assert_equal,
    next_file,
    with_items_and_events,  # noqa: F401
)
from tests.receivers.base import LoadError
from tests.receivers.fixtures import only

pytestmark = only("sqlite")


def listed(verdict):
    return [load.file for chain in verdict.chains for load in chain.load]


def loaded(tenant, paths):
    names = []
    for path in paths:
        try:
            names += [path.name] * ("is skipped" not in tenant.receiver.load(path))
        except LoadError as error:
            if "comes too early" not in str(error):
                raise
    return names


def withhold(tenant, path):
    for name in path.name, f"{path.name}.manifest.json":
        (tenant.rig.inbox / name).unlink()


@pytest.mark.parametrize("keeps_old_files", [True, False])
@pytest.mark.parametrize("has_gap", [True, False])
def test_after_a_lost_ledger(tenant, keeps_old_files, has_gap):
    rig = tenant.rig
    old = [tenant.sync() for _ in range(3)]
    [(time,)] = tenant.held("etl_feed_position", "time")
    if not keeps_old_files:
        rig.empty_inbox()
    rig.ledger.execute("DROP SCHEMA etl_feed CASCADE")
    rig.pipeline().rewind(None, replace=True)
    new = [next_file(tenant) for _ in range(2)]
    if has_gap:
        withhold(tenant, new.pop(0))
    verdict = verify(rig.inbox, time)
    assert listed(verdict) == loaded(tenant, old * keeps_old_files + new) == [path.name for path in new if not has_gap]
    assert bool(verdict.faults) == has_gap
    if keeps_old_files:
        assert listed(verify(rig.inbox, 3)) == listed(verdict)
    with pytest.raises(FeedError, match="Give --after the `time`"):
        verify(rig.inbox, 2 if keeps_old_files else 3)


def test_an_empty_receiver_starts_at_a_file_that_holds_every_row(tenant):
    withhold(tenant, next_file(tenant))
    files = [next_file(tenant), next_file(tenant, incremental=False), next_file(tenant)]
    verdict = verify(tenant.rig.inbox, 0)
    assert listed(verdict) == loaded(tenant, files) == [path.name for path in files[1:]]
    assert not verdict.faults
    assert_equal(tenant)


def test_a_file_for_another_database_is_left_out(tenant):
    tenant.sync()
    files = []
    for _ in range(2):
        files.append(next_file(tenant))
        next_file(tenant, db_type="mysql")
    verdict = verify(tenant.rig.inbox, 1)
    assert listed(verdict) == loaded(tenant, files) == [path.name for path in files]
    assert not verdict.faults
    assert sum("is for mysql, not sqlite" in note for note in verdict.notes) == 2
    assert any("pass for loaded" in note for note in verdict.notes)
