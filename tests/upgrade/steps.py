"""What the upgrade tests do to the tables of their rig, and expect of them."""

from tests.engine.sync.observing import moved

TABLES = ("mirrored", "plain", "log")


def insert(row):
    return "".join(f"INSERT INTO {name} (id) VALUES ({row});" for name in TABLES)


def change(rig, row):
    """Five rows to send and one to delete. `row` is 1, and then 2."""
    rig.source.execute(
        f"""{insert(10 + row)} DELETE FROM mirrored WHERE id = {row};
            UPDATE mirrored SET n = n + 1 WHERE id = 3; UPDATE plain SET n = n + 1 WHERE id = 3"""
    )


def assert_settled(rig, where="true"):
    """The receiver is equal, and stays so through a run that has nothing to send."""
    rig.assert_equal(*TABLES, where=f"tenant_id = 1 AND ({where})")
    assert moved(rig) == (0, 0)
    rig.assert_equal(*TABLES, where=f"tenant_id = 1 AND ({where})")
