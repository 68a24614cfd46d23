"""`max_file_size`, for every receiver."""

import zipfile
from contextlib import suppress

import pytest

from tests.receivers.base import LoadError
from tests.receivers.fixtures import DATA_FORMATS, all_but, only

CAP = 25_000
# Rows that do not shrink much, with quotes and line breaks at which no part may end.
FILL = """INSERT INTO t SELECT n, md5(n::text) || E'\n"' || md5(n || 'a') || E'"\n''' || md5(n || 'b')
          FROM generate_series({}, {}) n"""


def parts_of(rig):
    paths = [rig.inbox / file["name"] for file in rig.manifests()[-1]["files"]]
    assert max(path.stat().st_size for path in paths) <= CAP
    return paths


def load_joined(tenant, parts):
    (script := tenant.rig.folder / "joined.sql").write_bytes(b"".join(parts))
    tenant.receiver.load(script)


@all_but("csv")
def test_a_script_loads_from_all_its_parts_in_order_and_from_nothing_less(tenant):
    rig = tenant.rig
    rig.configure(max_file_size=CAP, max_deletes="100%")
    tenant.create("t", "id int PRIMARY KEY, v varchar(200)", [(0, "first")])
    tenant.sync()
    tenant.source.execute(FILL.format(1, 700) + "; DELETE FROM t WHERE id = 0")
    rig.run()
    parts = [path.read_bytes() for path in parts_of(rig)]
    assert len(parts) >= 4
    assert min(map(len, parts[1:-1])) > CAP * 0.75

    header = b"".join(parts[0].splitlines(keepends=True)[:2])  # tells the tests which client to run
    for broken in [parts[0], *parts[2:]], [header, *parts[1:]], [parts[0], parts[2], parts[1], *parts[3:]]:
        with pytest.raises(LoadError):
            load_joined(tenant, broken)
        assert tenant.held("t") == [("0", "first")]
    with suppress(LoadError):  # a client that reaches the end without a COMMIT rolls back, and need not say so
        load_joined(tenant, parts[:-1])
    assert tenant.held("t") == [("0", "first")]
    load_joined(tenant, parts)
    assert tenant.assert_equal("t") == 700


@only("postgres")
def test_postgres_cuts_deleted_keys_and_rows_that_point_to_each_other(tenant):
    rig, columns = tenant.rig, "id text PRIMARY KEY, next text REFERENCES ring"
    rig.configure(max_file_size=CAP, max_deletes="100%")
    tenant.create("ring", columns)
    tenant.make(f"CREATE TABLE ring ({columns})")
    ring = "INSERT INTO ring SELECT md5(n::text), md5((n % 2000 + 1)::text) FROM generate_series(1, 2000) n"
    for change, rows in (ring, 2000), ("DELETE FROM ring", 0):
        tenant.source.execute(change)
        rig.run()
        assert len(parts_of(rig)) > 2
        load_joined(tenant, [path.read_bytes() for path in parts_of(rig)])
        assert len(tenant.receiver.rows("ring")) == rows


@pytest.mark.parametrize("zipped", [False, True])
@only("csv", *DATA_FORMATS)
def test_each_part_of_a_data_file_opens_by_itself_also_when_encrypted(tenant, keyring, gpg_on_path, zipped):
    rig = tenant.rig
    rig.configure(max_file_size=CAP, max_deletes="100%")
    if zipped:
        rig.configure(zip=True, pgp_public_key=keyring.public(keyring.generate(f"parts-{tenant.receiver.dialect}")))
    tenant.create("t", "id int PRIMARY KEY, v text")
    tenant.create("empty", "id int PRIMARY KEY")
    for change, rows in (
        (FILL.format(1, 2000), 2000),
        (FILL.format(2001, 4000) + "; DELETE FROM t WHERE id < 501", 3500),
    ):
        tenant.source.execute(change)
        rig.run()
        parts = parts_of(rig)
        assert 3 < len(parts) <= sum(path.stat().st_size for path in parts) / (CAP * 0.6) + 3
        assert parts == sorted(parts)
        for path in parts if zipped else ():
            path.with_suffix("").write_bytes(keyring.gpg("--decrypt", path).stdout)
            assert zipfile.is_zipfile(path.with_suffix(""))
        for path in parts:
            tenant.receiver.load(path.with_suffix("") if zipped else path)
        assert tenant.assert_equal("t") == rows
        assert tenant.assert_equal("empty") == 0


@pytest.mark.parametrize("columns", [20, 100])
@only("parquet")
def test_parts_of_a_table_with_many_columns_are_not_mostly_empty(tenant, columns):
    tenant.rig.configure(max_file_size=2 * CAP)
    tenant.create("t", "id int PRIMARY KEY" + "".join(f", c{n} int" for n in range(columns)))
    values = "".join(f", id * {n + 7} % 1000" for n in range(columns))
    tenant.source.execute(f"INSERT INTO t SELECT id{values} FROM generate_series(1, 3000) id")
    tenant.sync()
    sizes = [file["size"] for file in tenant.rig.manifests()[0]["files"]]
    assert max(sizes) <= 2 * CAP
    assert min(sizes[:-1]) > CAP
    assert len(sizes) <= columns * 3000 * 8 / CAP
    assert tenant.assert_equal("t") == 3000


@only("postgres", "sqlite", "csv", *DATA_FORMATS)
def test_a_row_that_fits_no_part_stops_the_run_and_leaves_nothing(tenant):
    rig = tenant.rig
    rig.configure(max_file_size=CAP)
    tenant.create("t", "id int PRIMARY KEY, v text")
    tenant.source.execute(FILL.format(1, 500))
    tenant.source.execute("INSERT INTO t SELECT 0, string_agg(md5(n::text), '') FROM generate_series(1, 3000) n")
    assert "cannot be cut. Raise max_file_size" in rig.fail().message
    assert [path for path in rig.exports.rglob("*") if path.is_file() and path.parent.name != "log"] == []
    rig.configure(max_file_size="1 MB")
    tenant.sync()
    assert tenant.assert_equal("t") == 501
