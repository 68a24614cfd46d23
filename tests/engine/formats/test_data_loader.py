"""The manual's loader for Parquet and JSON lines, through the sender's repairs."""

from datetime import datetime

import pytest

from tests.receivers.base import LoadError
from tests.receivers.fixtures import only

pytestmark = only("jsonl")


@pytest.fixture
def tenant(tenant):
    tenant.create("item", "id int PRIMARY KEY", [(1,), (2,)])
    tenant.create("tag", "v int", [(0,)])
    return tenant


def next_file(tenant):
    tenant.source.execute("UPDATE item SET id = id + 1 WHERE id > 1; UPDATE tag SET v = v + 1")
    return tenant.export()


def assert_equal(tenant):
    for table in ("item", "tag"):
        tenant.assert_equal(table)


def test_a_rewind_closes_a_gap_and_what_it_replaced_is_skipped(tenant):
    rig = tenant.rig
    tenant.sync()
    lost = next_file(tenant)
    manifest = lost.with_name(f"{lost.name}.manifest.json")
    late = manifest.rename(rig.folder / manifest.name)
    with pytest.raises(LoadError, match="resend from sequence 2"):
        tenant.receiver.load(next_file(tenant))
    rig.pipeline().rewind(datetime.fromisoformat(rig.manifests()[0]["window"]["end"]))
    tenant.receiver.load(next_file(tenant))
    assert_equal(tenant)
    late.rename(manifest)
    tenant.receiver.load(next_file(tenant))
    assert_equal(tenant)


def test_a_damaged_delivery_stops_the_load_until_it_is_replaced(tenant):
    tenant.sync()
    next_file(tenant).write_bytes(b"damaged")
    with pytest.raises(LoadError, match="differs from its checksum"):
        tenant.receiver.load(next_file(tenant))
    tenant.rig.pipeline().rewind(None, replace=True)
    tenant.receiver.load(next_file(tenant))
    assert_equal(tenant)


def test_a_new_database_starts_at_the_first_file_of_a_new_format(tenant):
    tenant.rig.configure(format="csv")
    tenant.export()
    tenant.rig.empty_inbox()
    tenant.rig.configure(format="jsonl")
    tenant.sync()
    tenant.receiver.load(next_file(tenant))
    assert_equal(tenant)


def test_after_a_lost_ledger_a_gap_is_still_seen_and_the_new_numbers_load(tenant):
    rig = tenant.rig
    tenant.receiver.load([next_file(tenant) for _ in range(2)][-1])
    rig.empty_inbox()
    rig.ledger.execute("DROP SCHEMA etl_feed CASCADE")
    rig.pipeline().rewind(None, replace=True)
    files = [next_file(tenant) for _ in range(3)]
    manifests = [path.with_name(f"{path.name}.manifest.json") for path in files[:2]]
    late = [path.rename(rig.folder / path.name) for path in manifests]
    with pytest.raises(LoadError, match="resend from sequence 1"):
        tenant.receiver.load(files[2])
    for path, manifest in zip(late, manifests, strict=True):
        path.rename(manifest)
    tenant.receiver.load(files[2])
    assert_equal(tenant)
