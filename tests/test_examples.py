"""The DAGs in dags/ and the demo, under a real scheduler."""

import csv
import io
import json
import re
import sys
import zipfile
from datetime import UTC, datetime, timedelta

import pytest

from sandbox.demo import story
from sandbox.demo.world import DAGS, example_world
from sandbox.processes import run


@pytest.fixture(scope="module")
def world():
    with example_world() as started:
        yield started


def mailed_zip(world, address):
    attachments = [part for message in world.mail.messages_to(address) for part in message.iter_attachments()]
    (archive,) = [part for part in attachments if part.get_filename().endswith(".zip")]
    return zipfile.ZipFile(io.BytesIO(archive.get_content()))


def xcom(world, dag_id, task_id):
    [(value,)] = world.airflow.metadata.query(
        "SELECT value FROM xcom WHERE (dag_id, task_id, key) = (%s, %s, 'return_value')", [dag_id, task_id]
    )
    return value


def test_the_examples_parse_with_no_connections():
    script = (
        "import json, sys; from airflow.dag_processing.dagbag import DagBag; bag = DagBag(sys.argv[1]);"
        "print(json.dumps([sorted(bag.dag_ids), bag.import_errors]))"
    )
    dag_ids, errors = json.loads(run([sys.executable, "-c", script, DAGS]).stdout.splitlines()[-1])
    assert errors == {}
    assert dag_ids == ["expenses", "expenses_composed", "expenses_consumer", "expenses_export", "external_job"]


@pytest.mark.heavy
def test_the_demo_and_its_consumer(world, capsys):
    began = datetime.now(UTC)
    story.tell(world)
    summary = capsys.readouterr().out
    counts = re.findall(r"^  (\w+) +\S+ +(\d+) +(\d+) .* equal$", summary, re.MULTILINE)
    first_run = [("acme", "723", "0"), ("globex", "483", "0"), ("initech", "243", "0")]
    assert counts == [*first_run, ("acme", "2", "0"), ("globex", "1", "1"), ("initech", "1", "0"), ("hooli", "5", "0")]
    assert "send[hooli]" in summary
    assert "amount 999.99" in summary

    consumer_run = world.airflow.trigger("expenses_consumer", logical_date=began.isoformat())
    assert world.airflow.wait_for_run("expenses_consumer", consumer_run) == "success"
    assert "OK" in json.dumps(xcom(world, "expenses_consumer", "read_job_status"))

    # The demo's comparison notices a single value.
    world.source.execute("UPDATE expense SET amount = amount + 0.01 WHERE id IN (102, 202)")
    assert [tenant.differing_tables(world.source) for tenant in world.tenants] == [["expense"], ["expense"], [], []]


@pytest.mark.heavy
def test_a_dated_export_is_mailed_to_the_chosen_tenant(world, database, tmp_path):
    start = datetime.now(UTC) - timedelta(days=10)
    conf = {"tenants": ["globex"], "start_date": start.isoformat(), "db_type": "postgres"}
    assert world.airflow.wait_for_run("expenses_export", world.airflow.trigger("expenses_export", conf)) == "success"

    mailed_zip(world, "data@globex.example").extractall(tmp_path)
    receiver = database()
    receiver.psql(*tmp_path.glob("*.sql"))
    expected = world.source.query("SELECT * FROM report WHERE tenant_id = 2 AND updated_at >= %s ORDER BY id", [start])
    assert receiver.query("SELECT * FROM report ORDER BY id") == expected != []
    assert world.ledger.query("SELECT tenant FROM etl_feed.etl_job_status WHERE feed = 'expenses_export'") == [
        ("globex",)
    ]


@pytest.mark.heavy
def test_the_composed_dag_mails_csv_and_counts_its_rows(world):
    assert world.airflow.wait_for_run("expenses_composed", world.airflow.trigger("expenses_composed")) == "success"

    rows = csv.DictReader(io.StringIO(mailed_zip(world, "finance@acme.example").read("report.csv").decode("utf-8-sig")))
    expected = world.source.query("SELECT id FROM report WHERE tenant_id = 1 AND status <> 'draft' ORDER BY id")
    assert sorted((int(row["id"]),) for row in rows) == expected
    assert xcom(world, "expenses_composed", "count_rows") == len(expected) > 0


@pytest.mark.heavy
def test_the_external_jobs_output_is_delivered(world):
    assert world.airflow.wait_for_run("external_job", world.airflow.trigger("external_job")) == "success"

    (delivered,) = world.tenants[2].inbox.glob("rates_*.zip")
    with zipfile.ZipFile(delivered) as archive:
        assert archive.read(f"{delivered.stem}.csv") == b"currency,made_up_rate\nEUR,1.00\nUSD,1.25\n"
