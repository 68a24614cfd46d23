"""Schema changes, `expressions` and the choice of columns."""

import zipfile

import pytest

from etl_feed.engine.model.errors import FeedError

COLUMNS = "SELECT column_name FROM information_schema.columns WHERE table_name = 'person' ORDER BY ordinal_position"


@pytest.fixture
def rig(rig):
    rig.source.execute(
        """CREATE TABLE person (id int PRIMARY KEY, email text NOT NULL, visits int, card text);
           INSERT INTO person VALUES (1, 'a@acme.example', 1, '4111')"""
    )
    rig.configure({"name": "person", "exclude": "card"})
    rig.run()
    return rig


def test_a_new_column_stops_the_feed_until_it_is_ruled_on(rig):
    rig.source.execute("ALTER TABLE person ADD salary int DEFAULT 5")
    for overrides in ({}, {"db_type": "mssql"}, {"start_date": "2026-01-01"}):
        outcome = rig.fail(**overrides)
        assert (outcome.step, outcome.message[:41]) == ("preflight", "Table person has a new column salary. Lis")
    rig.configure({"name": "person", "exclude": ["card", "salary"]})
    assert rig.run() == {"person": 0}


def test_an_ignored_column_stays_out_until_it_is_added(rig):
    rig.source.execute("ALTER TABLE person ADD salary int DEFAULT 5; UPDATE person SET visits = 2")
    rig.configure(on_schema_change="ignore")
    rig.run()
    rig.run()
    assert rig.received(COLUMNS) == ["id", "email", "visits"]
    rig.configure(on_schema_change="add")
    rig.run()
    assert rig.received("SELECT salary FROM person") == [5]


def test_a_column_that_the_feed_now_asks_for_is_added(rig):
    rig.configure("person")
    rig.run()
    rig.assert_equal("person")


@pytest.mark.parametrize("on_schema_change", ["fail", "add"])
@pytest.mark.parametrize(
    ("old", "new", "value", "is_spelled_alike"),
    [
        ("timestamp without time zone", "timestamp with time zone", "2026-01-01", False),
        ("numeric(5,1)", "numeric(9,3)", "2", False),
        ("character(3)", "text", "a", False),
        ("integer", "bigint", "2", True),
        ("character varying(3)", "text", "a", True),
    ],
)
def test_a_key_may_change_type_only_if_its_values_read_the_same(
    rig, on_schema_change, old, new, value, is_spelled_alike
):
    rig.source.execute(f"CREATE TABLE day (id {old} PRIMARY KEY); INSERT INTO day VALUES ('{value}')")
    rig.configure({"name": "day", "deletes": "mirror"}, db_type="sqlite", on_schema_change=on_schema_change)
    rig.run()
    rig.source.execute(f"ALTER TABLE day ALTER id TYPE {new}")
    if not is_spelled_alike:
        assert f"The key column id of day was {old} and is now {new}" in rig.fail().message
        rig.settings["tables"][0]["expressions"] = {"id": f"id::{old}"}
    rig.run()
    assert rig.manifests()[-1]["tables"][0]["deleted"] == 0


NARROWED_KEYS = [
    ("bigint", "integer", "5000000000"),
    ("numeric(12,2)", "numeric(3,2)", "12345.50"),
    ("numeric(30,0)", "smallint", "1e25"),
    ("varchar(9)", "varchar(1)", "1 more"),
]


def narrow_after_a_run(rig, old, new, large):
    rig.source.execute(f"CREATE TABLE day (id {old} PRIMARY KEY); INSERT INTO day VALUES ('1'), ('2'), ('{large}')")
    rig.run()
    rig.source.execute(f"DELETE FROM day WHERE id <> '1'; ALTER TABLE day ALTER id TYPE {new}")
    rig.run()
    return rig.manifests()[-1]["tables"][0]["deleted"]


@pytest.mark.parametrize(("old", "new", "large"), NARROWED_KEYS)
def test_a_key_that_no_longer_fits_its_narrowed_column_is_still_deleted(rig, old, new, large):
    rig.configure({"name": "day", "deletes": "mirror"}, on_schema_change="add")
    assert narrow_after_a_run(rig, old, new, large) == 2
    rig.assert_equal("day")


@pytest.mark.parametrize(("old", "new", "large"), NARROWED_KEYS)
def test_a_key_that_the_receiver_never_could_hold_is_not_deleted_after_a_narrowing(rig, old, new, large):
    rig.configure({"name": "day", "deletes": "mirror", "target_types": {"id": new}}, max_rejects=1)
    assert narrow_after_a_run(rig, old, new, large) == 1
    rig.assert_equal("day")


@pytest.mark.parametrize("on_schema_change", ["add", "ignore"])
@pytest.mark.parametrize(("old", "new", "large"), NARROWED_KEYS)
def test_a_csv_file_lists_a_deleted_key_that_its_column_no_longer_holds(rig, old, new, large, on_schema_change):
    rig.configure({"name": "day", "deletes": "mirror"}, format="csv", on_schema_change=on_schema_change)
    narrow_after_a_run(rig, old, new, large)
    with zipfile.ZipFile(rig.delivered()[-2]) as before, zipfile.ZipFile(rig.delivered()[-1]) as after:
        header, _, *gone = before.read("day.csv").splitlines()
        assert set(after.read("day.deleted.csv").splitlines()) == {header, *gone}


@pytest.mark.parametrize("settings", [{"create_tables": False}, {"format": "csv"}])
def test_a_mirror_stops_at_a_new_key_also_where_the_tenant_makes_the_tables(rig, settings):
    person = {"name": "person", "exclude": "card"}
    rig.configure({**person, "deletes": "mirror"}, **settings)
    rig.run()
    rig.configure({**person, "deletes": "mirror", "key": "email"})
    assert "is now (email), so rows deleted since the last run would stay at the receiver" in rig.fail().message
    for deletes, rows in ("ignore", 1), ("mirror", 0):
        rig.configure({**person, "deletes": deletes, "key": "email"})
        assert rig.run() == {"person": rows}


def test_a_renamed_column_can_keep_its_old_name(rig):
    rig.source.execute("ALTER TABLE person RENAME id TO number; ALTER TABLE person RENAME email TO mail")
    rig.source.execute("UPDATE person SET mail = 'b@acme.example'")
    old_names = {"key": "id", "expressions": {"id": "number", "email": "mail"}}
    rig.configure({"name": "person", "exclude": ["card", "number", "mail"], **old_names})
    rig.run()
    assert rig.received("SELECT (id, email)::text FROM person") == ["(1,b@acme.example)"]


def test_a_dropped_column_stops_the_feed_until_it_is_excluded(rig):
    rig.source.execute("ALTER TABLE person DROP email; INSERT INTO person VALUES (2)")
    assert "Column email was dropped from person, but the receiver has it" in rig.fail().message
    rig.configure({"name": "person", "exclude": ["card", "email"]})
    rig.run()
    assert rig.received("SELECT email FROM person ORDER BY id") == ["a@acme.example", None]


def test_an_excluded_column_cannot_slip_out_under_a_new_name(rig):
    rig.configure(on_schema_change="add")
    rig.source.execute("ALTER TABLE person RENAME card TO card_no")
    assert rig.fail().message == "Table person has no column card, which `exclude` names. Did you mean card_no?"


def test_a_retyped_column_fails_is_enforced_or_is_widened(rig):
    rig.source.execute("ALTER TABLE person ALTER visits TYPE bigint; UPDATE person SET visits = 3000000000")
    assert "the receiver has integer, and it now needs bigint" in rig.fail().message
    rig.configure(on_schema_change="ignore")
    assert "table person, key (id)=(1), column visits" in rig.fail().message
    rig.configure(on_schema_change="add")
    rig.run()
    assert rig.received("SELECT visits FROM person") == [3000000000]


def test_a_change_of_kind_needs_the_tenant(rig):
    rig.configure(on_schema_change="add")
    rig.source.execute("ALTER TABLE person ALTER visits TYPE date USING date '2026-01-01'")
    assert "Have the tenant alter it, and then declare the new type under `target_types`" in rig.fail().message
    rig.load()
    rig.receiver.execute("ALTER TABLE person ALTER visits TYPE date USING NULL")
    rig.configure({"name": "person", "exclude": "card", "target_types": {"visits": "date"}})
    rig.run()
    assert rig.received("SELECT visits::text FROM person") == ["2026-01-01"]


def test_a_changed_key_stops_the_feed(rig):
    rig.source.execute("ALTER TABLE person DROP CONSTRAINT person_pkey, ADD PRIMARY KEY (id, email)")
    assert "The key of person was (id) and is now (id, email)" in rig.fail().message


def test_expressions_mask_and_derive(rig):
    expressions = {"EMAIL": "md5(email)", "last_two": "right(card, 2) -- of the card"}
    rig.configure({"name": "person", "exclude": "card", "expressions": expressions})
    rig.run()
    rig.load()
    assert rig.receiver.query("SELECT email, last_two FROM person") == rig.source.query(
        "SELECT md5(email), '11' FROM person"
    )


def test_an_expression_that_fails_on_a_row_keeps_the_value_out_of_the_log(rig):
    rig.configure({"name": "person", "exclude": "card", "expressions": {"n": "email::int"}})
    assert "InvalidTextRepresentation" in rig.fail().message
    assert "a@acme" not in rig.local_files("log")[-1].read_text()


def test_a_table_without_a_key_is_not_doubled_by_a_new_column(rig):
    rig.configure({"name": "person", "target": "log", "append_only": True}, on_schema_change="add")
    rig.run()
    rig.source.execute("ALTER TABLE person ADD salary int; INSERT INTO person VALUES (2, '', 0, '', 5)")
    rig.run()
    assert rig.received("SELECT salary FROM log ORDER BY id") == [None, 5]


def test_a_cast_keeps_its_length_and_scale(rig):
    expressions = {"short": "email::varchar(9)", "cents": "visits::numeric(12,2)", "any": "visits::numeric"}
    rig.configure({"name": "person", "exclude": "card", "expressions": expressions})
    rig.run()
    types = (
        "SELECT format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = 'person'::regclass AND attnum > 3"
    )
    assert rig.received(f"{types} ORDER BY attnum") == ["character varying(9)", "numeric(12,2)", "numeric"]


def test_a_type_declared_for_one_receiver_releases_no_other(rig):
    rig.source.execute("ALTER TABLE person ALTER visits TYPE bigint")
    person = {"name": "person", "exclude": "card"}
    rig.configure({**person, "target_types": {"visits": {"oracle": "number(19)"}}})
    assert '{"visits": {"acme": "bigint"}}' in rig.fail().message
    rig.configure({**person, "target_types": {"visits": {"acme": "bigint", "postgres": "date"}}})
    rig.run()
    rig.configure({**person, "target_types": {"visits": {"acne": "bigint"}}})
    with pytest.raises(FeedError, match="neither a tenant's id nor a db_type"):
        rig.run()


def test_a_column_that_comes_back_is_added_to_a_table_made_meanwhile(rig):
    rig.configure({"name": "person", "exclude": ["card", "email"]})
    rig.run()
    rig.load()
    rig.receiver.execute("ALTER TABLE person DROP email")
    rig.configure({"name": "person", "exclude": "card"})
    rig.run()
    assert rig.received("SELECT email FROM person") == ["a@acme.example"]
