"""Which failures the page shows, and the repairs that it offers for them."""

import json

import pytest

from etl_feed.engine.ledger.runs import Holder
from sandbox.processes import wait_until
from tests.page.monitored import running_site
from tests.page.reading import buttons, calls, changed, commands, rows, run_page, tenants, text


@pytest.fixture(scope="module")
def site(postgres, sshd, new_airflow):
    with running_site(postgres, sshd, new_airflow) as started:
        yield started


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


def test_one_button_runs_all_that_need_the_same_repair_and_no_other(site):
    def offered():
        return [button for button in buttons(site.get("", feed="expenses")) if button[1].get("action") == "all"]

    def confirm(user="admin", **asked):
        return site.get("repair", user, feed="expenses", tenant="globex", **asked)

    [(label, asked)] = offered()
    page = confirm(**asked)
    [call] = calls(page)
    assert (label, call["body"]["conf"]) == ("Run again: all 3…", {"tenants": ["globex", "initech", "umbrella"]})
    assert "globex There is no folder" in text(page.text)
    assert confirm("only_expenses", **asked).status_code == 403
    assert "No tenant of this feed needs this repair" in confirm(action="all", accept="true").text

    stopped = site.run_ids("expenses", "globex")[-1], site.run_ids("expenses", "initech")[-1]
    change = f"UPDATE etl_feed.run SET remedy = {{}} WHERE id IN {stopped}"
    with changed(site.rig.ledger, change.format("""'{"action": "accept"}'"""), change.format("NULL")):
        [(label, asked)] = offered()
        [call] = calls(confirm(**asked))
        assert "If that is meant: Accept and run…" in text(site.get("").text)
    assert label == "Accept and run: all 2…"
    assert call["body"]["conf"] == {"tenants": ["globex", "initech"], "accept": True}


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
