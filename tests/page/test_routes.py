"""The page as Airflow's API server serves it."""

import hashlib
import html
import json
import re
import shlex
import sys
from contextlib import closing, contextmanager
from urllib.parse import parse_qsl

import pytest

from etl_feed.engine.database import DatabaseError
from etl_feed.engine.jobs import CommandJob
from etl_feed.engine.ledger.runs import Holder
from etl_feed.engine.model.errors import EtlFeedError
from etl_feed.engine.run.standalone import StandaloneJob
from etl_feed.hooks import AirflowConnections
from etl_feed.page import ledgers
from sandbox.processes import run, wait_until
from tests.page.monitored import MARKUP, running_site


@pytest.fixture(scope="module")
def site(postgres, sshd, new_airflow):
    with running_site(postgres, sshd, new_airflow) as started:
        yield started


def text(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def rows(response, table):
    """The text of each cell in the body of a table."""
    assert response.status_code == 200, response.text
    body = re.search(rf'<table id="{table}".*?<tbody>(.*?)</tbody>', response.text, re.DOTALL)
    lines = re.findall(r"<tr.*?</tr>", body[1] if body else "", re.DOTALL)
    return [[text(cell) for cell in re.findall(r"<t[dh]\b.*?</t[dh]>", line, re.DOTALL)] for line in lines]


def tenants(site, user="admin", **filters):
    return [" ".join(row[:2]) for row in rows(site.get("", user, **filters), "tenants")]


def commands(response):
    return [shlex.split(html.unescape(found)) for found in re.findall('"command"><code>(.*?)<', response.text)]


def buttons(response):
    """Each one's label, and the overrides in its address."""
    found = re.findall(r'<a class="button[^"]*" href="./repair\?(.*?)">(.*?)<', response.text)
    asked = [(label, dict(parse_qsl(html.unescape(query)))) for query, label in found]
    return [(label, {key: query[key] for key in query.keys() - {"feed", "tenant", "dag"}}) for label, query in asked]


def calls(response):
    return json.loads(html.unescape(re.search('data-calls="(.*?)"', response.text)[1]))


def run_page(site, tenant, position=-1):
    return site.get("run", feed="expenses", tenant=tenant, id=site.run_ids("expenses", tenant)[position])


@contextmanager
def changed(database, change, undo):
    database.execute(change)
    try:
        yield
    finally:
        database.execute(undo)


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


def test_the_command_suits_the_feed_and_the_state_of_its_dag(site):
    file = str(site.dags / "feeds" / "expenses.yaml")
    late = {"feed": "expenses", "search": "umbrella"}
    assert commands(site.get("", **late)) == [["airflow", "etl-feed", "run", file, "--tenant", "umbrella"]]
    trigger = ["airflow", "dags", "trigger", "travel", "--conf", '{"tenants": ["acme"]}']
    assert commands(site.get("", feed="travel")) == [trigger]
    dags = site.airflow.metadata
    with changed(dags, "UPDATE dag SET is_paused = true", "UPDATE dag SET is_paused = false"):
        assert commands(site.get("", **late)) == [["airflow", "dags", "unpause", "expenses"]]
        assert buttons(site.get("", **late)) == [("Unpause…", {"action": "unpause"})]
        confirm = site.get("repair", feed="expenses", tenant="umbrella", action="unpause")
        assert calls(confirm) == [
            {"method": "PATCH", "address": "../api/v2/dags/expenses", "body": {"is_paused": False}}
        ]
    with changed(dags, "UPDATE dag SET is_stale = true", "UPDATE dag SET is_stale = false"):
        assert commands(site.get("", **late)) == [["airflow", "etl-feed", "check", file]]
        assert "DAG no longer parsed" in site.get("", **late).text
        assert (tenants(site, feed="payroll"), buttons(site.get(""))) == (["ERROR acme payroll"], [])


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


@pytest.mark.parametrize(
    ("remedy", "label", "conf"),
    [
        ("run", "Run again…", {"zip": False, "to_file": "a&b.sql"}),
        ("accept", "Accept and run…", {"zip": False, "to_file": "a&b.sql", "accept": True}),
        ("rewind", "Rewind…", {"rewind_to": "all"}),
    ],
)
def test_a_failure_offers_its_repair_to_those_who_may_trigger_the_dag(site, remedy, label, conf):
    change = (
        f"UPDATE etl_feed.run SET remedy = {{}}, options = '{{}}' WHERE id = {site.run_ids('expenses', 'globex')[-1]}"
    )
    stored = f"'{json.dumps({'action': remedy})}'", json.dumps({"zip": False, "to_file": "a&b.sql"})
    globex = {"feed": "expenses", "tenant": "globex"}
    with changed(site.rig.ledger, change.format(*stored), change.format("NULL", "{}")):
        [(shown, asked)] = buttons(site.get("", search="globex"))
        assert buttons(site.get("", "only_expenses")) == buttons(site.get("tenant", "only_expenses", **globex)) == []
    [call] = calls(site.get("repair", **globex, **asked, tenants="acme", force_restart="yes"))
    assert (shown, call["body"]["conf"]) == (label, {"tenants": ["globex"], **conf})
    refused = site.get("repair", "only_expenses", **globex, **asked)
    assert (refused.status_code, "needs the right to trigger" in refused.text) == (403, True)


def test_a_run_that_never_reached_the_ledger_is_red_until_a_later_one_has_ended_well(site):
    ledger, site.airflow.env["AIRFLOW_CONN_LEDGER"] = site.airflow.env["AIRFLOW_CONN_LEDGER"], "{"
    site.airflow.cli("dags", "test", "payroll", "--conf", '{"zip": false}', check=False)
    site.airflow.env["AIRFLOW_CONN_LEDGER"] = ledger
    page = site.get("", feed="payroll")
    [row] = rows(page, "tenants")
    assert (row[0], "before it could tell the ledger" in row[2]) == ("ERROR", True)
    assert (buttons(page), "../dags/payroll/runs/manual" in page.text) == ([("Run again…", {"zip": "False"})], True)

    [first] = site.run_ids("payroll", "acme")
    site.airflow.cli(*commands(page)[0][1:])
    assert tenants(site, feed="payroll") == ["OK acme payroll"]
    site.airflow.metadata.execute("DELETE FROM dag_run")
    site.rig.ledger.execute(f"DELETE FROM etl_feed.run WHERE id > {first} AND options <> '{{}}'")


@pytest.mark.parametrize(("mark", "has_begun"), [("failed", False), ("success", True)])
def test_a_dag_run_that_a_person_ends_leaves_no_tenant_green_or_running(site, mark, has_begun):
    admin, runs = {"Authorization": f"Bearer {site.token('admin')}"}, "/api/v2/dags/expenses/dagRuns"
    body = {"dag_run_id": "ended", "logical_date": None, "conf": {"tenants": "acme", "db_type": "mysql"}}
    site.http.post(runs, json=body, headers=admin).raise_for_status()
    if has_begun:
        site.rig.pipeline(Holder(dag_id="expenses", dag_run_id="ended"), db_type="mysql").window()
    site.http.patch(f"{runs}/ended", json={"state": mark}, headers=admin).raise_for_status()
    wait_until(lambda: tenants(site, feed="expenses", search="acme marked") == ["ERROR acme expenses"])
    assert buttons(site.get("", feed="expenses", search="acme")) == [("Run again…", {"db_type": "mysql"})]
    site.airflow.metadata.execute("DELETE FROM dag_run")
    assert len(site.rig.ledger.query("DELETE FROM etl_feed.run WHERE dag_run_id = 'ended' RETURNING id")) == 1


def test_a_failed_run_gives_its_command_until_the_tenant_has_caught_up(site):
    page = run_page(site, "globex")
    assert "Failed at preflight There is no folder" in text(page.text)
    assert "Not reached: window, generate" in text(page.text)
    [command] = commands(page)
    assert command[3:] == [str(site.dags / "feeds" / "expenses.yaml"), "--tenant", "globex"]
    mended = run_page(site, "acme", 0)
    assert "The tenant has caught up since" in mended.text
    assert commands(mended) == []


def test_a_later_live_run_does_not_make_up_for_a_failed_backfill(site):
    failed = site.run_ids("expenses", "acme")[0]
    change = """UPDATE etl_feed.run SET window_kind = 'backfill', step = 'deliver', backfill_start = '2020-01-01Z',
                window_start = '2020-01-01Z', window_end = '2020-01-02Z' WHERE id = {}"""
    undo = """UPDATE etl_feed.run SET window_kind = NULL, step = 'preflight', backfill_start = NULL,
              window_start = NULL, window_end = NULL WHERE id = {}"""
    with changed(site.rig.ledger, change.format(failed), undo.format(failed)):
        [command] = commands(run_page(site, "acme", 0))
    assert command[-4:] == ["--start-date", "2020-01-01T00:00:00+00:00", "--end-date", "2020-01-02T00:00:00+00:00"]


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


@pytest.mark.parametrize(
    "path",
    [
        *("", "tenant?feed=expenses&tenant=acme", "run?feed=expenses&tenant=acme&id=5", "run?id=x"),
        *("rejects?feed=expenses&tenant=acme", "repair?feed=expenses&tenant=acme"),
        *("static/page.js", "static/page.css", "static/icon.svg", "docs", "redoc", "openapi.json", "no/such/page"),
    ],
)
def test_every_address_needs_a_login(site, path):
    anonymous = site.get(path, user=None)
    forged = site.http.get(f"/etl-feed/{path}", headers={"Authorization": "Bearer forged"})
    assert (anonymous.status_code, forged.status_code) == (401, 403)
    assert "This page needs a login" in anonymous.text
    assert forged.text == anonymous.text


def test_a_user_sees_only_the_feeds_of_dags_they_may_read(site):
    overview = site.get("", "only_expenses")
    assert {row[1].split()[1] for row in rows(overview, "tenants")} == {"expenses"}
    assert not re.search("payroll|travel|far_ledger", overview.text)
    assert tenants(site, "only_expenses", feed="payroll") == []
    [hidden] = site.run_ids("payroll", "acme")
    assert site.get("run", feed="payroll", tenant="acme", id=hidden).status_code == 200
    for view, feed in ("run", "payroll"), ("tenant", "payroll"), ("run", "expenses"):
        refused = site.get(view, "only_expenses", feed=feed, tenant="acme", dag="expenses", id=hidden)
        assert refused.status_code == 404


def test_a_dag_that_only_waits_for_a_feed_gives_no_access_to_it(site):
    assert tenants(site, "only_consumer") == ["NEW summarise consumer"]
    assert site.get("tenant", "only_consumer", feed="expenses", tenant="acme", dag="consumer").status_code == 404


def test_text_from_the_ledger_and_the_address_stays_text(site):
    tenant = site.get("tenant", feed="expenses", tenant="globex")
    for page in site.get(""), tenant, run_page(site, "globex"), run_page(site, "acme"), site.get("", search=MARKUP):
        assert html.escape(MARKUP) in page.text
        assert "<img" not in page.text
        assert page.headers["Content-Security-Policy"].startswith("default-src 'none'; script-src 'self';")


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("?state=FINE", 400),
        ("?page=0", 400),
        ("run?feed=expenses&tenant=acme&id=one", 400),
        ("run?feed=expenses&tenant=acme&dag_run=%00", 400),
        ("run?feed=expenses&tenant=acme&id=99999999999999999999999", 404),
        ("run?feed=travel&tenant=acme&id=1", 404),
        ("static/..%2Fapp.py", 404),
        ("openapi.json", 404),
    ],
)
def test_a_bad_address_gets_a_page_that_says_so(site, path, status):
    response = site.get(path)
    assert response.status_code == status
    assert '<p class="box ERROR">' in response.text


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


def test_the_page_neither_migrates_nor_writes(site):
    assert "Nothing is recorded in the ledger (connection far_ledger) yet" in site.get("", feed="travel").text
    assert site.get("tenant", feed="travel", tenant="acme").status_code == 200
    assert site.empty_ledger.query("SELECT to_regnamespace('etl_feed')") == [(None,)]
    with ledgers.reading("ledger") as ledger, pytest.raises(DatabaseError, match="read-only"):
        ledger.execute("DELETE FROM etl_feed.reject")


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


def test_other_airflow_processes_do_not_load_the_page():
    loaded = run([sys.executable, "-c", "import sys, etl_feed.page.plugin; print(*sys.modules)"]).stdout.split()
    assert {name for name in loaded if name.startswith(("etl_feed.", "fastapi"))} <= {
        "etl_feed.page",
        "etl_feed.page.plugin",
        "etl_feed.provider_info",
    }


def test_a_tenants_page_tells_of_a_column_that_was_added(site):
    """Last, since the tenant keeps the column."""
    site.rig.configure(on_schema_change="add")
    site.rig.source.execute("ALTER TABLE currency ADD decimals int DEFAULT 2")
    site.rig.run()
    page = site.get("tenant", feed="expenses", tenant="acme")
    assert "Schema changes Sequence 2: Column currency.decimals is added, as integer." in text(page.text)
