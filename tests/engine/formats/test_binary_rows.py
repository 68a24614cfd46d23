"""Parquet alone reads rows in Postgres's binary form, so every way of reading has to know that form."""

import struct

import pytest

from etl_feed.engine.database import blocks
from etl_feed.engine.model.sqltext import BINARY_COPY
from etl_feed.engine.source import pieces
from etl_feed.engine.sync.statements import Statement
from tests.receivers.fixtures import only

pytestmark = only("parquet")

COLUMNS = "id int PRIMARY KEY, note text, parent int, day date, tags text[], receipt uuid"
FILL = """INSERT INTO t SELECT n, nullif(repeat('é', n % 50), 'é'), nullif(n + 1, {1} + 1), date '1999-12-25' + n,
          CASE WHEN n % 3 > 0 THEN ARRAY['', NULL, n::text] END, CASE WHEN n % 2 = 1 THEN md5(n::text)::uuid END
          FROM generate_series({0}, {1}) n"""


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"batch_size": 700},
        {"parallelism": 3},
        {"references": [{"columns": "parent", "table": '"t"'}]},
        {"ignore_changes": ["day"]},
    ],
    ids=lambda options: next(iter(options), "streamed"),
)
def test_each_way_of_reading_gives_the_same_rows(tenant, monkeypatch, options):
    monkeypatch.setattr(blocks, "_LEAST_BINARY_BLOCK", 1)
    monkeypatch.setattr(blocks, "_BYTES_FOR_A_COLUMN", 1000)
    monkeypatch.setattr(pieces, "_PAGES_PER_PIECE", 5)
    monkeypatch.setattr(pieces, "_FEWEST_ROWS_TO_SPLIT", 1)
    options = dict(options)
    tenant.rig.configure(parallelism=options.pop("parallelism", 1))
    tenant.create("t", COLUMNS, **options)
    tenant.source.execute(FILL.format(1, 3000))
    tenant.sync()
    assert tenant.assert_equal("t") == 3000

    tenant.source.execute("DELETE FROM t WHERE id <= 1000; UPDATE t SET note = 'new' WHERE id > 2990")
    tenant.source.execute(FILL.format(3001, 3002) + "; UPDATE t SET note = note WHERE id < 1500")
    tenant.sync()
    [table] = tenant.rig.manifests()[-1]["tables"]
    assert (table["rows"], table["deleted"], tenant.assert_equal("t")) == (12, 1000, 2002)


def test_a_value_declared_as_another_type_keeps_its_meaning(tenant):
    cases = [
        ("boolean", "t", "smallint", "1"),
        ("boolean", "t", "decimal(3,1)", "1.0"),
        ("boolean", "f", "text", "f"),
        ("bigint", "-32768", "smallint", "-32768"),
        ("integer", "7", "numeric(5)", "7"),
        ("numeric", "7.000", "int", "7"),
        ("numeric", "1.50", "text", "1.50"),
        ("money", "1.5", "decimal(4,2)", "1.50"),
        ("real", "0.1", "double", "0.1"),
        ("date", "1969-12-31", "timestamp", "1969-12-31 00:00:00"),
        ("timestamptz", "2026-01-01 01:00+01", "timestamp", "2026-01-01 00:00:00"),
        ("inet", "10.0.0.1", "text", "10.0.0.1"),
        ("char(3)", "a", "text", "a  "),
        ("jsonb", '{"a":1}', "text", '{"a": 1}'),
        ("integer[]", "{{1},{2}}", "text", "{{1},{2}}"),
        ("integer[]", "{1,NULL}", "decimal(2,1)[]", "[1.0, NULL]"),
        ("boolean[]", "{t,NULL}", "text[]", "[t, NULL]"),
        ("positive", "5", "integer", "5"),
        ("positive[]", "{5}", "integer[]", "[5]"),
        ("mood[]", "{glad}", "text[]", "[glad]"),
        ("pair", "(,)", "text", "(,)"),
    ]
    tenant.source.execute(
        """CREATE DOMAIN positive AS int CHECK (VALUE > 0); CREATE TYPE mood AS ENUM ('glad');
           CREATE TYPE pair AS (a int, b int)"""
    )
    pg_types, values, declared, expected = zip(*cases, strict=True)
    names = [f"c{number}" for number in range(len(cases))]
    columns = ", ".join(["id int PRIMARY KEY", *map(" ".join, zip(names, pg_types, strict=True))])
    rows = [(1, *values), (2, *[None] * len(cases))]
    tenant.create("t", columns, rows, target_types=dict(zip(names, declared, strict=True)))
    tenant.sync()
    found = tenant.receiver.execute("SELECT COLUMNS('^c')::text FROM t ORDER BY id")
    assert found == [expected, rows[1][1:]]


def test_a_widened_column_sends_no_row_again(tenant):
    tenant.rig.configure(on_schema_change="add")
    tenant.create("t", "id int PRIMARY KEY, n smallint, d numeric(4,2), l varchar(2)[]", [(1, 1, 1, '{"a "}')])
    tenant.sync()
    tenant.source.execute(
        "ALTER TABLE t ALTER id TYPE bigint, ALTER n TYPE int, ALTER d TYPE numeric(30,2), ALTER l TYPE text[]"
    )
    assert tenant.rig.run() == {"t": 0}
    assert tenant.assert_equal("t") == 1


def test_partitions_and_tables_without_a_key_send_only_what_is_new(tenant):
    tenant.create("log", "n int, at time", [(1, None), (1, None)], append_only=True)
    tenant.source.execute(
        """CREATE TABLE t (id numeric(5,0) PRIMARY KEY, n int) PARTITION BY RANGE (id);
           CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10); CREATE TABLE high PARTITION OF t DEFAULT;
           INSERT INTO t VALUES (1, 1), (11, 1), (12, 1)"""
    )
    tenant.rig.settings["tables"].append({"name": "t"})
    tenant.sync()
    tenant.source.execute("INSERT INTO log VALUES (1, NULL); UPDATE t SET n = 2 WHERE id = 11")
    tenant.sync()
    assert tenant.rig.counts(-1) == {"log": (1, 0, 0), "t": (1, 0, 0)}
    assert (tenant.assert_equal("log"), tenant.assert_equal("t")) == (3, 3)


def test_cells_read_as_they_do_in_text(tenant):
    """A transaction id may have its highest bit set, which no new server's has."""
    tenant.create("t", COLUMNS)
    cells, found = ["key", "xmin", "place", "due"], []
    query = "SELECT 'k'::text, '4294967290'::xid, -5::bigint, 1, NULL::int"
    for options in BINARY_COPY, "FORMAT text":
        statement = Statement(f"COPY ({query}) TO STDOUT ({options})", cells, True, is_binary=options == BINARY_COPY)
        with tenant.rig.access().source() as (source, _):
            source.copy_out(statement.sql, lambda block, statement=statement: found.append(statement.split(block)))
    for named, _ in found:
        assert [named[name].tolist() for name in cells] == [[b"k"], [4294967290], [-5], [1]]
    assert [rows.tolist() for _, rows in found] == [[struct.pack(">i", -1)], [b"\\N\n"]]
