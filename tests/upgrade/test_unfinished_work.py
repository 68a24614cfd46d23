"""Rewinds, deliveries and repairs that span an upgrade."""

import shutil
from datetime import UTC, datetime

import pytest

from tests.engine.sync.observing import moved
from tests.support import STEPS
from tests.upgrade.steps import TABLES, assert_settled, change


def lose_a_file(rig, old):
    """Returns the watermark from before it."""
    old.run()
    rig.collect()
    before = rig.watermark()
    change(rig, 1)
    old.run()
    rig.empty_inbox()
    return before


def test_a_watermark_that_the_old_release_rewound_brings_the_lost_file_back(rig, old):
    old.rewind(lose_a_file(rig, old))
    change(rig, 2)
    rig.run()
    assert_settled(rig)


def test_a_watermark_that_the_old_release_rewound_to_the_beginning_sends_everything(rig, old):
    old.run()
    rig.empty_inbox()
    old.rewind(None)
    assert moved(rig)[0] == 9
    assert_settled(rig)


@pytest.mark.parametrize("new_runs", [0, 1])
def test_a_rewind_to_a_date_before_the_upgrade_brings_the_lost_files_back(rig, old, new_runs):
    before = lose_a_file(rig, old)
    change(rig, 2)
    for _ in range(new_runs):
        rig.run()
        rig.empty_inbox()
    rig.pipeline().rewind(before)
    rig.run()
    assert_settled(rig)


@pytest.mark.parametrize("old_runs", [0, 1])
def test_a_watermark_that_was_taken_over_from_another_tool_holds(rig, old, old_runs):
    for name in TABLES:
        rig.receiver.execute(
            f"""CREATE TABLE {name} (id int {"PRIMARY KEY" * (name != "log")}, tenant_id int, n bigint, at timestamptz);
                INSERT INTO {name} VALUES (1, 1, 0, '2020-01-10Z'), (2, 1, 0, '2020-02-10Z')"""
        )
    old.rewind(datetime(2020, 3, 1, tzinfo=UTC), take_over=True)
    for _ in range(old_runs):
        old.run()
    rig.run()
    assert_settled(rig)


@pytest.mark.parametrize(("suffix", "renamed"), [(".txt", False), (".txt", True), (".json", True)])
@pytest.mark.parametrize("folder_lost", [False, True])
def test_a_delivery_in_doubt_is_settled(rig, old, suffix, renamed, folder_lost):
    old.run()
    change(rig, 1)
    old.run_until_rename(suffix, renamed)
    if folder_lost:
        shutil.rmtree(rig.exports / "acme")
    change(rig, 2)
    rig.run()
    assert_settled(rig)


def test_a_first_delivery_in_doubt_is_settled(rig, old):
    old.run_until_rename(".txt", True)
    change(rig, 1)
    rig.run()
    assert_settled(rig)


def test_a_dag_run_that_exported_before_the_upgrade_delivers_after_it(rig, old):
    old.run()
    change(rig, 1)
    old.tasks("daily", *STEPS[:3])
    change(rig, 2)
    assert rig.tasks("daily", *STEPS[3:]).ok
    assert len(rig.manifests()) == 2
    rig.run()
    assert_settled(rig)


def test_an_export_that_never_left_counts_for_nothing(rig, old):
    old.run()
    change(rig, 1)
    old.tasks("abandoned", *STEPS[:3], "report")
    assert moved(rig) == (5, 1)
    assert_settled(rig)


@pytest.mark.parametrize("new_runs", [0, 1])
def test_old_deliveries_are_resent_byte_for_byte(rig, old, new_runs):
    old.run()
    change(rig, 1)
    old.run()
    change(rig, 2)
    for _ in range(new_runs):
        rig.run()
    sent = {path.name: path.read_bytes() for path in rig.inbox.iterdir()}
    rig.empty_inbox()
    rig.pipeline().resend(1)
    assert {path.name: path.read_bytes() for path in rig.inbox.iterdir()} == sent
    rig.run()
    assert_settled(rig)
