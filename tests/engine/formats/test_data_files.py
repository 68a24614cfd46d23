"""Parquet and JSON lines, read by DuckDB."""

import json
import random
import zipfile

import pytest

from etl_feed.engine.model.sqltext import literal
from tests.engine.formats.test_round_trip_property import TYPES
from tests.receivers.base import LoadError
from tests.receivers.fixtures import DATA_FORMATS, only

both = only(*DATA_FORMATS)


@only("parquet")
def test_parquet_has_real_types_even_for_an_empty_table(tenant):
    types = {
        "bigint PRIMARY KEY": "BIGINT",
        "smallint": "SMALLINT",
        "numeric(14,2)": "DECIMAL(14,2)",
        "numeric": "DECIMAL(38,10)",
        "real": "FLOAT",
        "date": "DATE",
        "time": "TIME",
        "timestamp": "TIMESTAMP",
        "timestamptz": "TIMESTAMP WITH TIME ZONE",
        "uuid": "UUID",
        "bytea": "BLOB",
        "jsonb": "JSON",
        "interval": "VARCHAR",
        "int[]": "INTEGER[]",
        "numeric(6,1)[]": "DECIMAL(6,1)[]",
        "timestamptz(3)[]": "TIMESTAMP WITH TIME ZONE[]",
    }
    tenant.create("../odd: täble", ", ".join(f"c{n} {pg_type}" for n, pg_type in enumerate(types)))
    file = tenant.sync()
    assert file.name.endswith("Z.0001.___odd__t_ble.parquet")
    assert [row[1] for row in tenant.receiver.execute(f"DESCRIBE FROM '{file}'")] == list(types.values())
    [listed] = tenant.rig.manifests()[0]["files"]
    assert (listed["table"], listed["holds"]) == ("../odd: täble", "rows")


@only("jsonl")
def test_json_lines_survive_a_reader_that_has_only_doubles(tenant):
    columns = 'id bigint PRIMARY KEY, n int, d numeric, "a%s\\""" text, j jsonb, b bytea, at timestamptz, l bigint[]'
    full = (2**63 - 1, 7, "0.1000000000000000000000001", "", "null", "\\xff00", "2026-01-01 01:00+01", "{1,NULL}")
    tenant.create("t", columns, [full, (1, *[None] * 7)])
    with zipfile.ZipFile(tenant.sync()) as archive:
        assert archive.namelist() == ["t.jsonl", "t.deleted.jsonl"]
        rows = [json.loads(line, parse_int=float) for line in archive.read("t.jsonl").splitlines()]
    assert list(rows[0]) == ["id", "n", "d", 'a%s\\"', "j", "b", "at", "l"]
    assert sorted((list(row.values()) for row in rows), key=str) == [
        ["1", *[None] * 7],
        [str(2**63 - 1), 7, full[2], "", "null", "/wA=", "2026-01-01T00:00:00+00:00", ["1", None]],
    ]
    tenant.assert_equal("t")


@both
def test_lists_of_every_type_arrive(tenant):
    chance, types = random.Random(0), [pg_type for pg_type in TYPES if pg_type != "text[]"]
    tenant.create("t", "id int PRIMARY KEY, " + ", ".join(f"c{n} {pg_type}[]" for n, pg_type in enumerate(types)))
    for id, value in enumerate(["'{}'", "NULL", "'{NULL}'"]):
        tenant.source.execute(f"INSERT INTO t VALUES ({id}, {', '.join([value] * len(types))})")
        tenant.sync()
    for id in range(3, 30):
        lists = (
            f"ARRAY[{literal(str(TYPES[t][0](chance)))}, NULL, {literal(str(TYPES[t][0](chance)))}]" for t in types
        )
        values = (f"{each}::{pg_type}[]" for each, pg_type in zip(lists, types, strict=True))
        tenant.source.execute(f"INSERT INTO t VALUES ({id}, {', '.join(values)})")
    tenant.sync()
    assert tenant.assert_equal("t") == 30


@both
def test_what_a_type_cannot_hold_is_rejected_unless_it_is_declared_text(tenant):
    values = ["{{1},{2}}", "[0:1]={1,2}", "{1,NaN}", "{1}"]
    rows = [(id, value, None) for id, value in enumerate(values)] + [(4, None, "infinity")]
    tenant.create("typed", "id int PRIMARY KEY, l numeric(3,0)[], day date", rows)
    tenant.create(
        "plain", "id int PRIMARY KEY, l numeric(3,0)[], day date", rows, target_types={"l": "text", "day": "text"}
    )
    tenant.rig.configure(max_rejects=4)
    tenant.sync()
    codes = {key: code for key, (_, code, _) in tenant.rejects("typed").items()}
    assert codes == {"0": "not_a_list", "1": "not_a_list", "2": "not_finite", "4": "out_of_range"}
    assert tenant.assert_equal("typed", "id = 3") == 1
    assert tenant.assert_equal("plain") == 5


@both
def test_json_that_no_reader_parses_is_rejected(tenant):
    whole = [r'"\ud83d\uDE00"', r'"\\ud83d"', r'"\ud7ff\u0000"']
    halves = [r'"\uD83D"', r'"\ude00"', r'"\\\ud83d"', r'"\ud83d\\\ude00"', r'"\ud83d\ud83d\ude00"']
    tenant.create("t", "id int PRIMARY KEY, j json, l json[]", [(n, j, None) for n, j in enumerate(whole + halves)])
    tenant.source.execute("INSERT INTO t SELECT 8, NULL, ARRAY[j] FROM t WHERE id = 3")
    tenant.rig.configure(max_rejects=6)
    tenant.sync()
    codes = {key: code for key, (_, code, _) in tenant.rejects("t").items()}
    assert codes == dict.fromkeys("345678", "half_character")
    assert tenant.receiver.execute("SELECT j FROM t ORDER BY id") == [(each,) for each in whole]


@only("parquet")
def test_a_quotient_that_does_not_fit_names_the_way_out(tenant):
    tenant.create("t", "id int PRIMARY KEY, share numeric", [(1, "0.33333333333333333333")])
    assert "target_types" in tenant.rig.fail().message


@only("parquet")
def test_lists_of_uuids_and_json_arrive_in_parts(tenant):
    tenant.rig.configure(max_file_size="20 kB")
    tenant.create("t", "id int PRIMARY KEY, u uuid[], j jsonb[]")
    tenant.sync()
    tenant.source.execute("INSERT INTO t SELECT n, ARRAY[md5(n::text)::uuid], '{1}' FROM generate_series(1, 2000) n")
    tenant.sync()
    assert tenant.assert_equal("t") == 2000


@both
def test_a_lone_column_keeps_null_empty_text_and_a_leading_byte_order_mark(tenant):
    tenant.create("t", "v text", [("\ufeffa",), (None,), ("",), ("\\.",), ("x" * 3_000_000,), (None,)])
    tenant.sync()
    assert tenant.assert_equal("t") == 6
    tenant.source.execute("DELETE FROM t WHERE v IS NOT NULL")
    tenant.sync()
    assert tenant.assert_equal("t") == 2


@both
def test_the_loader_follows_new_and_wider_columns_and_stops_at_a_gap(tenant):
    tenant.rig.configure(on_schema_change="add")
    tenant.create("t", "id int PRIMARY KEY, n smallint", [(1, 1), (2, 2)])
    tenant.sync()
    tenant.source.execute("ALTER TABLE t ADD more uuid, ALTER n TYPE bigint, ALTER id TYPE bigint")
    tenant.source.execute("UPDATE t SET n = 5000000000, more = gen_random_uuid(); DELETE FROM t WHERE id = 1")
    tenant.sync()
    tenant.assert_equal("t")
    lost = tenant.export()
    lost.with_name(f"{lost.name}.manifest.json").unlink()
    with pytest.raises(LoadError, match=r"comes too early\. Ask for a resend from sequence 3"):
        tenant.sync()
