"""Postgres scripts, loaded into tables that the receiver made in its own way."""

import pytest

from etl_feed.engine.model.columns import Target
from tests.engine.formats.writing import column, format_of, key, written

NOTES = Target("note", (key(), column("text")))


@pytest.fixture
def receiver(database):
    return database()


@pytest.fixture
def load(postgres, receiver, tmp_path):
    def load_rows(target, rows=(), *, edit=lambda script: script, options=(), check=True, **more):
        path = tmp_path / "script.sql"
        path.write_bytes(edit(written(postgres.admin, format_of("postgres"), target, rows, **more).script))
        return receiver.psql(*options, "--file", path, check=check)

    return load_rows


def test_the_sources_own_types_identities_and_generated_columns(receiver, load):
    receiver.execute(
        """CREATE TYPE mood AS ENUM ('sad', 'glad');
        CREATE DOMAIN year AS int NOT NULL CHECK (VALUE > 1900);
        CREATE TABLE film (
            id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY DEFERRABLE, serial int GENERATED ALWAYS AS IDENTITY,
            moods mood[], year year, next int GENERATED ALWAYS AS (year + 1) STORED, theirs text DEFAULT 'kept')"""
    )
    numbers = [column("integer", name) for name in ("serial", "year", "next")]
    film = Target("film", (key(), column("text[]", "moods"), *numbers))
    load(film, [(7, "{sad}", 70, 2000, 2001), (8, None, 80, 2000, 2001)])
    load(film, [(7, "{sad,glad}", 70, 2010, 2011), (9, None, 90, 2000, 2001)], deleted=[(8,)])
    assert receiver.query("SELECT id, moods::text, serial, next, theirs FROM film ORDER BY id") == [
        (7, "{sad,glad}", 70, 2011, "kept"),
        (9, None, 90, 2001, "kept"),
    ]


def test_a_row_moves_between_partitions_without_a_unique_index(receiver, load):
    receiver.execute(
        """CREATE TABLE note (id int, v text) PARTITION BY LIST (v);
        CREATE TABLE note_a PARTITION OF note FOR VALUES IN ('a');
        CREATE TABLE note_b PARTITION OF note DEFAULT"""
    )
    load(NOTES, [(1, "a")])
    load(NOTES, [(1, "b")])
    assert receiver.query("SELECT tableoid::regclass::text, id FROM note") == [("note_b", 1)]


def test_rows_may_refer_to_each_other_and_take_over_unique_values(receiver, load):
    receiver.execute("CREATE TABLE staff (id int PRIMARY KEY, boss int REFERENCES staff, desk text UNIQUE)")
    staff = Target("staff", (key(), column("integer", "boss"), column("text", "desk")))
    load(staff, [(1, 2, "a"), (2, 1, "b")])
    load(staff, [(3, 1, "a"), (1, 3, "c")], deleted=[(2,)], detached=["boss"])
    assert receiver.query("SELECT * FROM staff ORDER BY id") == [(1, 3, "c"), (3, 1, "a")]


def test_names_and_values_stay_text(receiver, load):
    target = Target("s '\"\\ :x %s $$\n\\q", (key(name="k\\\",{'"), column("text", "%I t"), column("text", "key")))
    for value in ("first", "\\.\n\\q"):
        load(target, [(1, value, ":etl_feed_landing"), (2, None, None)], deleted=[(2,)])
    [(table,)] = receiver.query("SELECT format('%I', tablename) FROM pg_tables WHERE schemaname = 'public'")
    assert receiver.query(f"TABLE {table}") == [(1, "\\.\n\\q", ":etl_feed_landing")]


def test_a_table_of_only_keys_and_one_without_a_key(receiver, load):
    for _twice in range(2):
        load(Target("tag", (key(), key("text", "name"))), [(1, "a")])
        load(Target("event", (column("text"),)), [("a",)])
    assert receiver.query("TABLE tag") == [(1, "a")]
    assert receiver.query("TABLE event") == [("a",), ("a",)]


def test_psql_in_a_single_transaction_commits_a_whole_file_but_not_a_cut_one(receiver, load):
    load(NOTES, [(1, "a")], options=["--single-transaction"])
    cut = load(
        NOTES,
        [(2, "b")],
        edit=lambda script: script[: script.index(b"DELETE FROM etl_feed_unfinished")],
        options=["--single-transaction"],
        check=False,
    )
    assert "the_file_is_cut_short" in cut.stderr
    assert receiver.query("TABLE note") == [(1, "a")]
