"""`on_schema_change: add` lets in no column that looks secret."""

import json
import re

import pytest

from etl_feed.engine.commands.preview import check


@pytest.fixture
def rig(rig):
    rig.source.execute(
        """CREATE TABLE session (id text PRIMARY KEY, expires_at date); INSERT INTO session VALUES ('hunter2');
           CREATE TABLE person (id int PRIMARY KEY, tenant_id int); INSERT INTO person VALUES (1, 1), (2, 2)"""
    )
    rig.configure("person", on_schema_change="add", tenant_column="tenant_id")
    rig.run()
    return rig


def delivered_bytes(rig):
    return b"".join(path.read_bytes() for path in rig.delivered())


@pytest.mark.parametrize(
    ("column", "definition"),
    [
        ("otp_secret", "text DEFAULT 'hunter2'"),
        ("100% Extra", """jsonb DEFAULT '{"smtp": {"pass": "hunter2"}}'"""),
        ("mirrors", "text[] DEFAULT '{a,ftp://me:hunter2@files.example}'"),
        ("packed", "bytea DEFAULT 'password=hunter2'"),
        ("last_seen_in", "text DEFAULT 'hunter2' REFERENCES session"),
    ],
)
def test_a_new_secret_stops_the_feed_until_it_is_kept_out(rig, column, definition):
    rig.source.execute(f"ALTER TABLE person ADD \"{column}\" {definition}, ADD sort_key text DEFAULT 'zebra'")
    message = rig.fail().message
    assert message.startswith(f"Table person has a new column {column}, which looks secret")
    assert "hunter2" not in message
    rig.configure({"name": "person", "exclude": column})
    rig.run()
    assert rig.received("SELECT sort_key FROM person") == ["zebra"]
    assert not re.search(b"hunter2|" + b"hunter2".hex().encode(), delivered_bytes(rig))


def test_the_message_says_how_to_let_it_in_and_then_it_stays_in(rig):
    rig.source.execute("""ALTER TABLE person ADD "otpSecret" text DEFAULT 'hunter2'""")
    advice = json.loads(re.search(r"\{.*\}", rig.fail().message)[0])
    rig.configure({"name": "person", "expressions": advice})
    rig.run()
    rig.configure("person")
    rig.run()
    rig.assert_equal("person", where="tenant_id = 1")


def test_the_one_filled_row_of_a_large_table_is_found(rig):
    rig.source.execute(
        """ALTER TABLE person SET (fillfactor = 10), ADD link text;
           INSERT INTO person SELECT n, 2 FROM generate_series(3, 100000) n;
           INSERT INTO person VALUES (0, 1, 'ftp://me:hunter2@files.example')"""
    )
    assert "link, which looks secret (it holds a URL with a password)" in rig.fail().message


def test_a_view_is_sampled_too(rig):
    rig.source.execute("CREATE VIEW people AS TABLE person")
    rig.configure({"name": "people", "key": "id"})
    rig.run()
    rig.source.execute("CREATE OR REPLACE VIEW people AS SELECT *, 'pwd=hunter2' AS note FROM person")
    assert "note, which looks secret" in rig.fail().message


@pytest.mark.parametrize("on_schema_change", ["add", "fail", "ignore"])
@pytest.mark.parametrize("newcomer", ["tenant", "target"])
def test_a_tenant_or_a_target_that_is_added_later_meets_new_columns_as_the_others_do(rig, newcomer, on_schema_change):
    rig.source.execute("ALTER TABLE person ADD otp_secret text DEFAULT 'hunter2', ADD sort_key text DEFAULT 'zebra'")
    rig.empty_inbox()
    table, tenant = {"name": "person"}, "acme"
    if newcomer == "tenant":
        [acme], tenant = rig.settings["tenants"], "globex"
        rig.configure(tenants=[acme, {**acme, "id": tenant, "value": 2}], shared_destination=True)
    else:
        table["target"] = "people"
    rig.configure(table, on_schema_change=on_schema_change)
    if on_schema_change != "ignore":
        assert "has a new column otp_secret" in rig.fail(tenant=tenant).message
        assert "has a new column otp_secret" in str(*check(rig.access(tenant)).problems)
        rig.configure({**table, "exclude": ["otp_secret", *["sort_key"] * (on_schema_change == "fail")]})
    rig.run(tenant=tenant)
    assert (b"zebra" in delivered_bytes(rig)) == (on_schema_change == "add")
    assert b"hunter2" not in delivered_bytes(rig)
