"""What the page shows, also of a ledger that it cannot read."""

import hashlib
import re
from contextlib import closing

import pytest

from etl_feed.engine.jobs import CommandJob
from etl_feed.engine.ledger.runs import Holder
from etl_feed.engine.model.errors import EtlFeedError
from etl_feed.engine.run.standalone import StandaloneJob
from etl_feed.hooks import AirflowConnections
from etl_feed.page import ledgers
from tests.page.monitored import MARKUP, running_site
from tests.page.reading import buttons, changed, commands, rows, run_page, tenants, text


@pytest.fixture(scope="module")
def site(postgres, sshd, new_airflow):
    with running_site(postgres, sshd, new_airflow) as started:
        yield started


def test_problems_come_first_and_a_feed_without_a_dag_stays_hidden(site):
    assert site.run_ids("retired", "acme")
    assert tenants(site) == [
        "ERROR globex expenses",
        "HANGS initech expenses",
        "LATE umbrella expenses",
        "LATE acme travel",
        "RUNNING hooli expenses",
        "NEW summarise consumer",
        "OK acme expenses",
        "OK acme payroll",
    ]
    assert "4 of 8 tenants need attention" in text(site.get("").text)
    assert site.get("tenant", feed="retired", tenant="acme").status_code == 404


def test_a_row_says_where_and_why_and_what_was_sent(site):
    error, hangs, late, _, good = rows(site.get("", feed="expenses"), "tenants")
    assert error[2].startswith("preflight There is no folder /absent/")
    assert hangs[2].startswith("window Silent for longer than hang_after.")
    assert hangs[5] == "2 h"
    assert late[2].startswith("It has had no good run yet.")
    assert good[2].endswith("1,235 rows, 1 rejected. 1 open reject")
    assert re.fullmatch(r"[\d.]+ (ms|s|min)", good[3])
    assert good[4] == "1,235"
    assert re.findall("OK|ERROR", good[6]) == ["OK", "ERROR"]


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({"state": "LATE"}, ["LATE umbrella expenses", "LATE acme travel"]),
        ({"feed": "payroll"}, ["OK acme payroll"]),
        ({"search": "FOLDER preflight"}, ["ERROR globex expenses"]),
        ({"search": "acme", "state": "OK", "feed": "expenses"}, ["OK acme expenses"]),
        ({"search": "nothing like it"}, []),
        ({"page": 2}, []),
    ],
)
def test_filters(site, filters, expected):
    assert tenants(site, **filters) == expected


def test_a_feed_file_that_cannot_be_read_is_a_problem_for_those_who_may_see_it(site):
    add = """INSERT INTO dag SELECT (jsonb_populate_record(dag, '{"dag_id": "broken_feed.typo.yaml",
             "description": "typo.yaml:2: no `<b>` here"}')).* FROM dag WHERE dag_id = 'payroll'"""
    with changed(site.airflow.metadata, add, "DELETE FROM dag WHERE dag_id = 'broken_feed.typo.yaml'"):
        page = site.get("", feed="payroll").text
        assert "<h1>1 feed file cannot be read" in page
        assert "typo.yaml:2: no <code>&lt;b&gt;</code> here" in page
        assert "typo" not in site.get("", "only_expenses").text
    assert "No problems in 1 tenant" in site.get("", feed="payroll").text


def test_a_tenant_shows_as_soon_as_its_dag_has_it(site):
    def rename(old, new):
        return f"""UPDATE serialized_dag SET data = replace(data::text, '"{old}"', '"{new}"')::jsonb,
                   dag_hash = md5('{new}') WHERE dag_id = 'expenses'"""

    assert tenants(site, state="LATE", feed="expenses") == ["LATE umbrella expenses"]
    with changed(site.airflow.metadata, rename("umbrella", "vandelay"), rename("vandelay", "umbrella")):
        assert tenants(site, state="LATE", feed="expenses") == ["LATE vandelay expenses"]


def test_a_good_run_shows_its_steps_tables_rejects_and_file(site):
    page = run_page(site, "acme")
    steps = ["preflight", "window", "generate", "wait_done", "scan_log", "zip", "deliver", "report"]
    assert [row[:2] for row in rows(page, "steps")] == [[step, "FINISHED"] for step in steps]
    assert [row[:6] for row in rows(page, "tables")] == [
        ["expense", "FINISHED", "1,235", "1,234", "0", "1"],
        ["currency", "FINISHED", "1", "1", "0", "0"],
    ]
    assert [row[:3] for row in rows(page, "rejects")] == [["expense", MARKUP, "cents"]]
    [delivered] = site.inbox("acme").glob("*.zip")
    name, _, checksum = rows(page, "files")[0]
    assert f"{delivered.name} Delivered. Sequence 1" in name
    assert checksum == hashlib.sha256(delivered.read_bytes()).hexdigest()
    assert f"the beginning → {site.rig.watermark():%Y-%m-%d}" in text(page.text)
    assert commands(page) == []
    assert re.search(rf"Destination sftp://\S+{site.inbox('acme')} ", text(page.text))


def test_a_tenants_page_says_what_it_has_and_lacks_and_leads_to_its_rejects(site):
    acme = {"feed": "expenses", "tenant": "acme"}
    page = site.get("tenant", **acme)
    site.rig.receiver.psql("-f", site.rig.delivered(site.inbox("acme"))[0])
    loaded = [[name, f"{len(site.rig.receiver.query(f'TABLE {name}')):,}"] for name in ("currency", "expense")]
    assert rows(page, "holdings") == loaded
    assert re.search(rf"sequence 1, to sftp://\S+{site.inbox('acme')} ", text(page.text))
    assert "1 row of expense held back" in text(page.text)
    assert buttons(page) == [("Rewind…", {"rewind_to": "all"}), ("Resend from here…", {"resend_from": "1"})]
    assert 'href="./rejects?feed=expenses&amp;tenant=acme' in site.get("").text
    assert [row[:3] for row in rows(site.get("rejects", **acme), "rejects")] == [["expense", MARKUP, "cents"]]
    assert rows(site.get("rejects", feed="expenses", tenant="globex"), "rejects") == []


def test_the_headline_is_not_all_clear_with_an_open_reject_or_a_tenant_that_never_ran(site):
    assert "<h1>1 of 1 tenant has never run" in site.get("", feed="consumer").text
    moved = (
        "UPDATE etl_feed.reject SET stream_id = (SELECT id FROM etl_feed.stream WHERE (feed, tenant) = ('{}', 'acme'))"
    )
    with changed(site.rig.ledger, moved.format("payroll"), moved.format("expenses")):
        assert "<h1>1 of 1 tenant has open rejects" in site.get("", feed="payroll").text


def test_the_page_of_a_resend_lists_its_files(site):
    [delivered] = site.inbox("acme").glob("*.zip")
    site.rig.pipeline().resend(1)
    page = run_page(site, "acme")
    site.rig.ledger.execute("DELETE FROM etl_feed.run WHERE purpose = 'resend'")
    assert delivered.name in rows(page, "files")[0][0]
    assert "Destination sftp://" in text(page.text)


def test_a_tenants_runs_come_newest_first_a_page_at_a_time(site):
    older = """INSERT INTO etl_feed.run (stream_id, purpose, single_process, host, hang_after, status, started_at)
               SELECT id, 'feed', true, 'old', '1 h', 'ERROR', now() - day * interval '1 day'
               FROM etl_feed.stream, generate_series(1, 60) day WHERE feed = 'payroll' ORDER BY day"""
    with changed(site.rig.ledger, older, "DELETE FROM etl_feed.run WHERE host = 'old'"):
        first, second = (site.get("tenant", feed="payroll", tenant="acme", page=page) for page in (1, 2))
        assert [int(row[1]) for row in rows(first, "runs") + rows(second, "runs")] == site.run_ids("payroll", "acme")
    assert ['rel="next"' in page.text for page in (first, second)] == [True, False]


def test_a_tasks_link_finds_the_run_of_its_dag_run(site):
    link = {"feed": "expenses", "tenant": "initech", "dag": "expenses"}
    page = site.get("run", **link, dag_run="scheduled__2026-01-01T02:00:00+00:00")
    assert "Silent at window for 2 h" in text(page.text)
    assert "../dags/expenses/runs/scheduled__2026-01-01T02%3A00%3A00%2B00%3A00" in page.text
    unrecorded = site.get("run", **link, dag_run="another")
    assert "The ledger has no run of this tenant for that DAG run" in unrecorded.text
    assert len(rows(unrecorded, "runs")) == 1


def test_a_job_without_a_feed_has_its_page(site):
    holder = Holder(dag_id="consumer", dag_run_id="manual")
    job = StandaloneJob(CommandJob("exit 3"), "consumer", "summarise", "ledger", AirflowConnections(), holder)
    with pytest.raises(EtlFeedError):
        job.run(log_file=site.rig.folder / "job.log")
    page = site.get("run", feed="consumer", tenant="summarise", dag="consumer", dag_run="manual")
    site.rig.ledger.execute("DELETE FROM etl_feed.run WHERE purpose = 'job'")
    assert "clear the task in its DAG run" in page.text
    assert commands(page) == []


def test_an_unreachable_ledger_gives_a_message_and_hides_no_other(site):
    site.proxy.stop()
    try:
        overview, alone = site.get(""), site.get("", feed="travel")
        tenant = site.get("tenant", feed="travel", tenant="acme")
    finally:
        site.proxy.start()
    assert "1 tenant of travel cannot be checked Cannot connect to the ledger" in text(overview.text)
    assert len(rows(overview, "tenants")) == 7
    assert "<h1>1 of 1 tenant cannot be checked" in alone.text
    assert tenant.status_code == 503
    assert "Cannot connect to the ledger (connection far_ledger)" in tenant.text
    assert site.empty_ledger.password not in overview.text + tenant.text


def test_a_ledger_of_another_release_gives_a_message(site):
    newer = "INSERT INTO etl_feed.migration VALUES ('9999.sql')", "DELETE FROM etl_feed.migration WHERE name > '9'"
    with changed(site.rig.ledger, *newer):
        assert "Upgrade airflow-provider-etl-feed" in site.get("").text
    older = "ALTER TABLE etl_feed.migration RENAME TO aside", "ALTER TABLE etl_feed.aside RENAME TO migration"
    with changed(site.rig.ledger, *older):
        assert "airflow etl-feed migrate" in site.get("").text


def test_the_wait_for_a_locked_ledger_ends(site, monkeypatch):
    monkeypatch.setattr(ledgers, "READ_SECONDS", 0.3)
    with closing(site.rig.ledger.connect()) as holder:
        holder.cursor().execute("LOCK etl_feed.run")
        with pytest.raises(EtlFeedError, match="No answer from the ledger"), ledgers.reading("ledger") as ledger:
            ledger.execute("SELECT FROM etl_feed.run")


def test_a_tenants_page_tells_of_a_column_that_was_added(site):
    """Last, since the tenant keeps the column."""
    site.rig.configure(on_schema_change="add")
    site.rig.source.execute("ALTER TABLE currency ADD decimals int DEFAULT 2")
    site.rig.run()
    page = site.get("tenant", feed="expenses", tenant="acme")
    assert "Schema changes Sequence 2: Column currency.decimals is added, as integer." in text(page.text)
