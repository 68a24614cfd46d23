"""The paths that only large tables take, brought down to a few hundred rows."""

import random

import pytest

from etl_feed.engine.model.texts import texts_of
from etl_feed.engine.sync import buckets, reading, record, spool
from etl_feed.engine.sync.frames import slots_of
from tests.engine.sync.observing import moved

KEYS = {"int": "n", "uuid": "md5(n::text)::uuid", "text": """repeat('é"\\,', n % 9) || E'\\n' || n"""}


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(buckets, "_KEYS_A_BUCKET", 40)
    monkeypatch.setattr(buckets, "_MOST_BYTES_IN_MEMORY", 1000)
    monkeypatch.setattr(spool, "_MOST_BYTES_IN_MEMORY", 0)
    monkeypatch.setattr(record, "_FEWEST_TO_PATCH", 4)
    monkeypatch.setattr(reading, "KEYS_A_STATEMENT", 25)


@pytest.mark.parametrize("key", [*KEYS, None])
def test_a_table_that_grows_and_changes_sends_just_its_changes(rig, key):
    rig.source.execute(f"CREATE TABLE item (id {key or 'int'} {'PRIMARY KEY' * bool(key)}, n int, version int)")
    rig.configure({"name": "item", "append_only": not key}, max_deletes="100%")
    chance, present, last = random.Random(1), set(), 0
    for new in 20, 300, 2, 0, 3, 600, 40, 1, 0:
        gone = chance.sample(sorted(present), min(len(present), 3) * bool(key))
        changed = chance.sample(sorted(present := present - set(gone)), min(len(present), 4) * bool(key))
        rig.source.execute(
            f"""DELETE FROM item WHERE n = ANY('{{{",".join(map(str, gone))}}}');
                UPDATE item SET version = version + 1 WHERE n = ANY('{{{",".join(map(str, changed))}}}');
                INSERT INTO item SELECT {KEYS.get(key, "n % 7")}, {"n" if key else 0}, 0
                FROM generate_series({last + 1}, {last + new}) n"""
        )
        present, last = present | set(range(last + 1, last + new + 1)), last + new
        assert moved(rig) == (new + len(changed), len(gone))
    rig.assert_equal("item")
    assert rig.ledger.query("SELECT DISTINCT is_patch FROM etl_feed.chunk ORDER BY 1") == [(False,), (True,)]
    rig.source.execute("UPDATE item SET n = n")
    assert [moved(rig), moved(rig)] == [(0, 0), (0, 0)]


def test_orphans_are_found_across_buckets(rig):
    for database in rig.source, rig.receiver:
        database.execute("CREATE TABLE node (id int PRIMARY KEY, parent int REFERENCES node, shown bool)")
    rig.source.execute("INSERT INTO node SELECT n, nullif(n / 2, 0), true FROM generate_series(511, 1, -1) n")
    rig.configure({"name": "node", "where": "shown"}, on_orphan="set_null")
    assert moved(rig) == (511, 0)
    for shown, expected in (False, (2, 1)), (True, (3, 0)):
        rig.source.execute("UPDATE node SET shown = %s WHERE id = 9", [shown])
        assert [moved(rig), moved(rig)] == [expected, (0, 0)]
        rig.load()
    rig.assert_equal("node")


def test_stored_records_keep_their_buckets():
    keys = [b"", b"1", b"12345678", b"123456789", b"7b612c627d" * 5]
    assert slots_of(texts_of(keys)).tolist() == [0, 198, 78, 62, 243]


def test_many_tables_share_one_limit_on_memory(tmp_path):
    keys = [b"%020d" % number for number in range(20)]  # half the limit
    with buckets.Scratch(tmp_path) as scratch:
        tables = [buckets.Buckets.of_keys(scratch, keys) for _ in range(50)]
        assert scratch.size > 48 * sum(map(len, keys))
        assert all(sorted(table.bucket(0, 0).key_list()) == keys for table in tables)
