import pytest

from tests.chaos import faults
from tests.chaos.points import STEPS
from tests.chaos.trial import open_harness


@pytest.fixture(scope="module")
def harness(postgres):
    with open_harness(postgres) as opened:
        yield opened


def heavy(*values):
    return pytest.param(*values, marks=pytest.mark.heavy)


@pytest.mark.parametrize(("count", "seed", "is_direct"), [(20, 1, True), heavy(30, 4, False)])
def test_seeded_faults_break_nothing(harness, count, seed, is_direct):
    record = harness.seeded(count, seed)
    assert not record.violations, str(record)
    assert record.total >= count
    assert record.events["files loaded"] > 2
    assert bool(record.events["files taken after a direct upload"]) == is_direct
    assert bool(record.events["rounds with a bucket"]) != is_direct


@pytest.mark.heavy
def test_seeded_faults_break_no_delivery_in_parts(harness):
    record = harness.seeded(15, seed=6)
    assert not record.violations, str(record)
    assert record.events["deliveries in several parts"]


@pytest.mark.parametrize("layout", ["steps", heavy("command")])
def test_a_kill_at_every_step_boundary_and_every_stage_of_delivery(harness, layout):
    kills = faults.kills_at_boundaries() + faults.kills_inside_delivery()
    record = harness.directed(kills, layout)
    assert not record.violations, str(record)
    assert record.total == len(kills)
    assert {step for _, step in record.faults} == set(STEPS)


@pytest.mark.parametrize(
    ("mutant", "checks"),
    [("timestamp-window", {"not one instant", "differs from the source"}), ("no-temporary-name", {"broken file"})],
)
def test_a_broken_guarantee_is_caught(harness, mutant, checks):
    record = harness.seeded(50, seed=2, mutant=mutant)
    assert checks & {check for check, _ in record.violations}, str(record)
