"""What every format must do, shown by running a feed and loading its files."""

import contextlib
import random

import pytest

from etl_feed.engine.model.sqltext import identifier
from tests.receivers.base import LoadError
from tests.receivers.fixtures import DATA_FORMATS, all_but, every_format, only
from tests.receivers.values import LOOK_ALIKES


def test_no_value_acts_on_the_client_and_loading_twice_is_harmless(tenant):
    tenant.create("note", "id int PRIMARY KEY, long text, short varchar(40)")
    tenant.insert("note", [(number, text, text) for number, text in enumerate([None, *LOOK_ALIKES])])
    tenant.create("tag", "name varchar(40) PRIMARY KEY", [(f"{text}.",) for text in LOOK_ALIKES], deletes="mirror")
    tenant.create("price", "amount numeric PRIMARY KEY", [("1.50",), ("2.50",)], deletes="mirror")
    tenant.receiver.load(tenant.sync())
    assert tenant.assert_equal("note") == len(LOOK_ALIKES) + 1
    assert tenant.assert_equal("tag") == len(LOOK_ALIKES)

    tenant.source.execute("""
        UPDATE note SET long = reverse(long), short = NULL; DELETE FROM tag WHERE name <> 'GO.';
        DELETE FROM price WHERE amount = 1.5; UPDATE price SET amount = 2.500
    """)
    tenant.receiver.load(tenant.sync())
    tenant.assert_equal("note")
    assert tenant.assert_equal("tag") == tenant.assert_equal("price") == 1


def test_no_name_acts_on_the_client(tenant):
    names = ["select", "GO", "Mixed Case", "it's", "a;b", "a--b", "`a`", "100%s", "{0}", ":x", "s", "t"]
    tenant.rig.configure(on_schema_change="add")
    tables = [name.replace(":", "") for name in names]  # CSV makes file names of them
    for table, name in zip(tables, names, strict=True):
        tenant.create(table, f"{identifier(name)} int PRIMARY KEY, v text", [(1, "a"), (2, "b")], deletes="mirror")
    tenant.create("wide", "id int PRIMARY KEY", [(1,)])
    tenant.sync()

    for table, name in zip(tables, names, strict=True):
        tenant.source.execute(f"DELETE FROM {identifier(table)} WHERE v = 'a'; UPDATE {identifier(table)} SET v = 'c'")
        tenant.source.execute(f"ALTER TABLE wide ADD {identifier(name)} int DEFAULT 7")
    tenant.sync()
    assert [tenant.assert_equal(table) for table in [*tables, "wide"]] == [1] * (len(names) + 1)


def test_a_name_that_cannot_be_written_safely_is_refused_and_any_other_loads(tenant):
    names = ["a\nGO\nb", "a\r\nb", "$(x)", "&x", "/*", 'a"b', "a]b", "[a", "a\\", "a\n\\.\n", "né", "😀", "a "]
    tenant.create("odd", ", ".join(["id int PRIMARY KEY", *(f"{identifier(name)} int DEFAULT 1" for name in names)]))
    tenant.source.execute("INSERT INTO odd (id) VALUES (1)")
    outcome = tenant.rig.pipeline().run()
    refused = [name for name in names if f"the column name {name!r} cannot be written" in str(outcome.error)]
    assert outcome.ok == (not refused) == (tenant.receiver.dialect in ("postgres", "csv"))

    for name in refused:
        tenant.source.execute(f"ALTER TABLE odd DROP {identifier(name)}")
    tenant.receiver.load(tenant.export() if refused else tenant.rig.delivered()[-1])
    assert tenant.assert_equal("odd") == 1


def test_long_values(tenant):
    chance = random.Random(1)
    most = 100_000 if tenant.receiver.dialect == "sybase" else 2**20  # fisql needs seconds for a line of a megabyte
    mixed = "".join(chance.choices(LOOK_ALIKES, k=most // 3))[:most]
    around_limits = [size + step for size in (1700, 2000, 4000, 8000, 16_000, 16_384, 32_672) for step in (-1, 1)]
    values = [(text[:size], chance.randbytes(size)) for size in around_limits for text in (mixed, "x'" * size)]
    values += [(mixed, chance.randbytes(most)), ("x" * most, None), ("short", bytes(most // 4))]
    tenant.create("document", "id int PRIMARY KEY, body text, scan bytea", [(n, *v) for n, v in enumerate(values)])
    tenant.sync()
    assert tenant.assert_equal("document") == len(values)


def test_values_that_fit_a_bounded_column_but_not_a_line(tenant):
    rows = [(1, "'\n" * 499 + "é.", bytes(range(250)) * 8), (2, "short", b"\1")]
    types = {"scan": {"oracle": "raw(2000)", "mssql": "varbinary(2000)", "sybase": "varbinary(2000)"}}
    tenant.create("letter", "id int PRIMARY KEY, body varchar(1000), scan bytea", rows, target_types=types)
    tenant.sync()
    assert tenant.assert_equal("letter") == 2


def test_more_rows_keys_and_columns_than_a_statement_or_line_takes(tenant):
    tenant.create("many", "id int PRIMARY KEY, name text", deletes="mirror")
    tenant.create("pairs", "a int, b varchar(9), PRIMARY KEY (b, a)", deletes="mirror")
    tenant.create("wide", "id int PRIMARY KEY, " + ", ".join(f"a_rather_long_column_name_{n} text" for n in range(150)))
    tenant.insert("wide", [(row, *["é" * 10 * row + "."] * 150) for row in range(4)])
    tenant.source.execute("""
        INSERT INTO many SELECT n, md5(n::text) FROM generate_series(1, 2500) n;
        INSERT INTO pairs SELECT n / 3, (ARRAY['a', 'A', 'á'])[n % 3 + 1] FROM generate_series(1, 2500) n
    """)
    tenant.sync()
    assert [tenant.assert_equal(table) for table in ("many", "pairs", "wide")] == [2500, 2500, 4]

    tenant.source.execute("""
        DELETE FROM many WHERE id <= 1200; DELETE FROM pairs WHERE a < 600 AND b <> 'A';
        UPDATE many SET id = -id WHERE id = 2000
    """)
    tenant.sync()
    assert [tenant.assert_equal(table) for table in ("many", "pairs")] == [1300, 1301]


def test_tables_without_a_key_or_without_rows(tenant):
    tenant.create("event", "name text, size int", [("a", 1), ("a", 1), (None, None)], append_only=True)
    tenant.create("lone", "name text", [("\\.",), (None,), ("",)], append_only=True)
    tenant.create("nothing", "id int PRIMARY KEY")
    tenant.sync()
    tenant.insert("event", [("a", 1), ("long" * 10_000, 2)])
    tenant.sync()
    assert [tenant.assert_equal(table) for table in ("event", "lone", "nothing")] == [5, 3, 0]


def test_types_that_the_receiver_lacks(tenant):
    tenant.source.execute("CREATE TYPE mood AS ENUM ('it''s ok'); CREATE DOMAIN cents AS numeric(9,2)")
    values = {
        "mood": "it's ok",
        "cents": "-0.01",
        "mood[]": '{"it\'s ok",NULL}',
        "text[]": '{{"a,b","\\\\"},{"",NULL}}',
        "interval": "-1 year 3 days 00:00:00.000001",
        "timetz": "12:00+05:30",
        "inet": "192.0.2.1/24",
        "bit(3)": "101",
        "money": "12.34",
        "tsrange": "[2026-01-01,)",
        "tsvector": "'a':1 'b':2",
        "point": "(0.1,-2)",
        "xml": "<a>&amp;</a>",
        "char(5)": "é",
    }
    columns = ", ".join(f"c{number} {pg_type}" for number, pg_type in enumerate(values))
    tenant.create("rare", f"id int PRIMARY KEY, {columns}", [(1, *values.values()), (2, *[None] * len(values))])
    tenant.sync()
    assert tenant.assert_equal("rare") == 2


@all_but("csv")
@pytest.mark.parametrize("required", ["", "NOT NULL"])
def test_foreign_keys_hold_also_within_a_table(tenant, required):
    tenant.create("person", f"id int PRIMARY KEY, boss int {required} REFERENCES person, team int", deletes="mirror")
    tenant.create("team", "id int PRIMARY KEY", deletes="mirror")
    tenant.source.execute("ALTER TABLE person ADD FOREIGN KEY (team) REFERENCES team")
    tenant.rig.configure(create_tables=False, max_deletes="100%")
    person, team, key, boss = map(tenant.receiver.quote, ["person", "team", "id", "boss"])
    tenant.receiver.execute(f"CREATE TABLE {team} ({key} int PRIMARY KEY)")
    tenant.receiver.execute(
        f"CREATE TABLE {person} ({key} int PRIMARY KEY, {boss} int {required}, {team} int,"
        f" FOREIGN KEY ({boss}) REFERENCES {person} ({key}), FOREIGN KEY ({team}) REFERENCES {team} ({key}))"
    )
    tenant.insert("team", [(1,), (2,)])
    # Each row's boss comes after it, both by key and on disk, in a chain longer than a statement.
    tenant.insert("person", [(n, n + 1 if n < 700 else n, 1 + n % 2) for n in range(1, 701)])
    tenant.sync()
    assert tenant.assert_equal("person") == 700

    tenant.source.execute("""
        INSERT INTO team VALUES (3);
        INSERT INTO person VALUES (801, 802, 3), (802, 802, 3);
        UPDATE person SET boss = 801, team = 3 WHERE id = 1;
        DELETE FROM person WHERE id BETWEEN 2 AND 700;
        DELETE FROM team WHERE id < 3
    """)
    tenant.receiver.load(tenant.sync())
    assert [tenant.assert_equal(table) for table in ("person", "team")] == [3, 1]


@every_format
def test_a_key_whose_trailing_blanks_do_not_count_is_one_row(tenant):
    tenant.create("tag", "name bpchar PRIMARY KEY, n int", [("a  ", 1), ("b", 2), ("c ", 3)], deletes="mirror")
    tenant.sync()
    tenant.source.execute("DELETE FROM tag WHERE n = 1; UPDATE tag SET name = 'b ', n = 4 WHERE n = 2")
    tenant.sync()
    assert tenant.assert_equal("tag") == 2


@only("postgres", "sqlite", *DATA_FORMATS)
def test_arrays_of_domains_arrive_as_keys_and_as_arrays_of_arrays(tenant):
    tenant.source.execute("CREATE DOMAIN number AS int; CREATE DOMAIN numbers AS int[]")
    tenant.create("t", "id number[] PRIMARY KEY, lists numbers[]", [("{1}", '{"{1,2}"}'), ("{2}", None)])
    tenant.sync()
    tenant.source.execute("UPDATE t SET lists = '{\"{3}\",NULL}' WHERE lists IS NULL")
    tenant.sync()
    assert tenant.assert_equal("t") == 2


def test_added_and_widened_columns(tenant):
    tenant.rig.configure(on_schema_change="add", max_rejects=1)
    tenant.create("item", "id int PRIMARY KEY, hits int, code varchar(3), price numeric(4,1)", [(1, 1, "a", 1.5)])
    tenant.sync()
    tenant.source.execute("""
        ALTER TABLE item ADD note text DEFAULT 'é', ADD seen timestamptz,
            ALTER hits TYPE bigint, ALTER code TYPE varchar(30), ALTER price TYPE numeric(12,3);
        INSERT INTO item VALUES (2, 5000000000, repeat('é', 30), 123456789.125, NULL, now())
    """)
    tenant.receiver.load(tenant.sync())
    if tenant.receiver.dialect == "sybase":  # its columns keep their types
        assert tenant.rejects("item").keys() == {"2"}
        assert tenant.assert_equal("item", "id = 1") == 1
    else:
        assert tenant.assert_equal("item") == 2


@all_but("csv")
def test_a_file_that_fails_or_is_cut_short_commits_no_rows(tenant):
    tenant.create("first", "id int PRIMARY KEY, n int", [(1, 1), (2, 2)], deletes="mirror")
    tenant.create("second", "id int PRIMARY KEY, n int", [(1, 1)])
    tenant.sync()
    before = [tenant.receiver.rows(table) for table in ("first", "second")]
    tenant.source.execute("""
        UPDATE first SET n = 10; DELETE FROM first WHERE id = 2; INSERT INTO first VALUES (3, 3);
        INSERT INTO second SELECT n, n FROM generate_series(2, 600) n
    """)
    whole = tenant.export()
    script, cut = whole.read_bytes(), tenant.rig.folder / "cut.sql"
    last_commit = script.rindex(b"COMMIT")
    for size in [*(len(script) * part // 4 for part in (1, 2, 3)), last_commit - 1, last_commit + 3]:
        cut.write_bytes(script[:size])
        with contextlib.suppress(LoadError):  # not every client notices
            tenant.receiver.load(cut)
        assert [tenant.receiver.rows(table) for table in ("first", "second")] == before, f"cut at {size}"

    second, key, n = map(tenant.receiver.quote, ["second", "id", "n"])
    tenant.receiver.execute(f"DROP TABLE {second}")
    tenant.receiver.execute(f"CREATE TABLE {second} ({key} int PRIMARY KEY, {n} int, CHECK ({n} <> 550))")
    with pytest.raises(LoadError):
        tenant.receiver.load(whole)
    assert [tenant.receiver.rows(table) for table in ("first", "second")] == [before[0], []]


@all_but("postgres", "csv")
def test_another_delimiter(tenant):
    other = {"mssql": "RUN", "sybase": "/", "oracle": "/", "db2": "GO", "mysql": "$$", "sqlite": "GO"}
    delimiter = other[tenant.receiver.dialect]
    tenant.rig.configure(sql_end_delimiter=delimiter)
    texts = [delimiter, f"a\n{delimiter}\nb", f"a{delimiter}\n"]
    tenant.create("cargo", "id int PRIMARY KEY, cargo text", list(enumerate(texts)))
    tenant.sync()
    assert tenant.assert_equal("cargo") == 3
