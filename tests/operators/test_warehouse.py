"""From the DAG to a tenant's warehouse: Parquet in parts, through a bucket, into DuckDB."""

from contextlib import closing

import pyarrow.parquet as pq

from etl_feed import Feed, feed_dag
from tests.operators.tasks import DagRun
from tests.receivers.base import assert_same_rows
from tests.receivers.warehouse import DuckDbReceiver

SHOP = """
    CREATE TYPE size AS ENUM ('small', 'large');
    CREATE TABLE product (id uuid PRIMARY KEY, size size, tags text[], picture bytea, price numeric(8,2));
    CREATE TABLE sale (id bigint, at timestamptz, product_id uuid REFERENCES product, note text, PRIMARY KEY (id, at))
        PARTITION BY RANGE (at);
    CREATE TABLE early_sale PARTITION OF sale FOR VALUES FROM (MINVALUE) TO ('2026-02-01');
    CREATE TABLE late_sale PARTITION OF sale DEFAULT;
    CREATE TABLE visit (day date, page text);
    INSERT INTO product SELECT md5(n::text)::uuid, 'small', ARRAY['a', NULL, n::text], sha256(n::text::bytea), n / 7.0
    FROM generate_series(0, 99) n;
    INSERT INTO sale SELECT n, timestamptz '2026-01-01' + n * interval '20 min',
                     md5((n % 100)::text)::uuid, md5(n::text)
    FROM generate_series(1, 5000) n;
    INSERT INTO visit VALUES ('2026-01-01', '/'), ('2026-01-01', '/'), (NULL, '');
"""
CHANGES = """
    DELETE FROM sale WHERE product_id = md5('7')::uuid;
    DELETE FROM product WHERE id = md5('7')::uuid;
    UPDATE product SET size = 'large', tags = '{}' WHERE price > 10;
    UPDATE sale SET at = at + interval '60 days', note = NULL WHERE id % 3 = 0;
    DELETE FROM visit WHERE day IS NULL;
"""
TABLES = ("product", "sale", "visit")


def test_the_warehouse_equals_the_source_after_changes_and_deletes(rig, s3, tmp_path):
    bucket, inbox = s3.new_bucket(), tmp_path / "fetched"
    inbox.mkdir()
    rig.source.execute(SHOP)
    rig.connect("s3", s3.airflow_connection())
    tenant = {"id": "acme", "destination": f"s3://{bucket}/{{tenant}}", "destination_conn_id": "s3"}
    rig.configure(*TABLES, format="parquet", max_file_size="50 kB", tenants=[tenant])
    dag = feed_dag(Feed.model_validate(rig.settings))

    with closing(DuckDbReceiver(tmp_path, "parquet")) as warehouse:
        for run_id, changes in ("first", "SELECT"), ("second", CHANGES):
            rig.source.execute(changes)
            run = DagRun(dag, run_id)
            assert run.run() == "success", run.errors
            s3.download(bucket, "acme/", inbox)
            warehouse.load(next(inbox.iterdir()))
            assert all(assert_same_rows(warehouse, rig.source, table) for table in TABLES)

    first, second = rig.manifests(inbox)
    [(_, extra)] = run.events
    assert extra.pop("destination").rstrip("/") == f"s3://{bucket}/acme"
    assert extra == second
    assert [file["table"] for file in first["files"]].count("sale") > 3
    assert {file["table"] for file in second["files"] if file["holds"] == "deleted"} == {"product", "sale"}
    assert max(path.stat().st_size for path in inbox.iterdir()) <= 50_000
    for table in TABLES:
        schemas = {str(pq.read_schema(path)) for path in inbox.glob(f"*.{table}.parquet")}
        assert len(schemas) == 1
