"""Who may see what on the page, and what no address or text can make it do."""

import html
import re
import sys

import pytest

from etl_feed.engine.database import DatabaseError
from etl_feed.page import ledgers
from sandbox.processes import run
from tests.page.monitored import MARKUP, running_site
from tests.page.reading import rows, run_page, tenants


@pytest.fixture(scope="module")
def site(postgres, sshd, new_airflow):
    with running_site(postgres, sshd, new_airflow) as started:
        yield started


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


def test_the_page_neither_migrates_nor_writes(site):
    assert "Nothing is recorded in the ledger (connection far_ledger) yet" in site.get("", feed="travel").text
    assert site.get("tenant", feed="travel", tenant="acme").status_code == 200
    assert site.empty_ledger.query("SELECT to_regnamespace('etl_feed')") == [(None,)]
    with ledgers.reading("ledger") as ledger, pytest.raises(DatabaseError, match="read-only"):
        ledger.execute("DELETE FROM etl_feed.reject")


def test_other_airflow_processes_do_not_load_the_page():
    loaded = run([sys.executable, "-c", "import sys, etl_feed.page.plugin; print(*sys.modules)"]).stdout.split()
    assert {name for name in loaded if name.startswith(("etl_feed.", "fastapi"))} <= {
        "etl_feed.page",
        "etl_feed.page.plugin",
        "etl_feed.provider_info",
    }
