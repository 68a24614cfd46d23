"""Airflow's trigger and backfill forms in Chromium, through to the delivered bytes. The API would hide their faults."""

import json
import shlex

import pytest
from playwright.sync_api import expect

from etl_feed.form import BACKFILL_BOX, SECTION
from sandbox import folders
from tests.page.browser import chromium
from tests.support import Rig

pytestmark = pytest.mark.heavy

PATIENCE_MS = 90_000
expect.set_options(timeout=PATIENCE_MS)

TENANTS = ("acme", "globex")
DAGS = """
from pathlib import Path

from airflow.sdk import DAG, CronDataIntervalTimetable, task
from pendulum import datetime

from etl_feed import feed_dag

# With an end date in the past, the schedule starts no run of its own.
feed_dag(Path(__file__).parent / "daily.yaml", end_date=datetime(2021, 1, 1), is_paused_upon_creation=False)
feed_dag(Path(__file__).parent / "manual.yaml", is_paused_upon_creation=False)

with DAG("not_ours", schedule=CronDataIntervalTimetable("@daily", timezone="UTC"), params={"tenants": "all"}):
    task(lambda: None, task_id="nothing")()
"""


class Site:
    def __init__(self, rig, new_airflow):
        self.rig, self.inboxes = rig, {tenant: rig.sshd.new_folder() for tenant in TENANTS}
        rig.source.execute(
            """CREATE TABLE note (id text PRIMARY KEY, owner text, at timestamptz DEFAULT '2020-01-01 12:00Z');
               INSERT INTO note VALUES ('row of acme', 'acme'), ('row of globex', 'globex')"""
        )
        dags = rig.folder / "dags"
        dags.mkdir()
        (dags / "feeds.py").write_text(DAGS)
        rig.configure({"name": "note", "cursor": "at"}, tenant_column="owner", incremental=False, sftp_conn_id="sftp")
        for name, more in {"manual": {}, "daily": {"schedule": "@daily"}}.items():
            (rig.exports / name).mkdir()
            tenants = [{"id": tenant, "remote_dir": str(inbox)} for tenant, inbox in self.inboxes.items()]
            own = {"name": name, "export_location": str(rig.exports / name), "layout": "compact", "retries": 0}
            (dags / f"{name}.yaml").write_text(json.dumps({**rig.settings, **own, **more, "tenants": tenants}))
        self.airflow = new_airflow(dags, env=rig.environment)

    def collect(self):
        """Takes all files off the server. Returns their bytes by tenant, for those that got any."""
        found = {}
        for tenant, inbox in self.inboxes.items():
            for path in inbox.iterdir():
                found[tenant] = found.get(tenant, b"") + path.read_bytes()
                path.unlink()
        return found


@pytest.fixture(scope="module")
def site(postgres, sshd, new_airflow):
    with pytest.MonkeyPatch.context() as monkeypatch:
        made = Site(Rig(postgres.create_database, sshd, folders.scratch("forms"), monkeypatch), new_airflow)
        with made.airflow as airflow:
            airflow.daemons.pop("triggerer").stop()
            airflow.wait_for_dag("manual")
            airflow.daemons.pop("dag-processor").stop()
            yield made


@pytest.fixture(scope="module")
def page(site):
    with chromium() as browser, browser.new_context(base_url=site.airflow.url) as context:
        context.set_default_timeout(PATIENCE_MS)
        context.add_cookies([{"name": "_token", "value": site.airflow.token, "url": site.airflow.url}])
        yield context.new_page()


def open_form(page, dag_id):
    page.goto(f"/dags/{dag_id}/details")
    page.get_by_role("button", name="Trigger").first.click()
    return page.get_by_role("dialog").first


def type_in(form, **fields):
    """Key by key, and then on to the next field, with nothing picked from a list."""
    form.get_by_role("button", name=SECTION).click()
    for name, text in fields.items():
        form.locator(f"#element_{name}").click()
        form.page.keyboard.type(text)
        form.page.keyboard.press("Tab")


def submit(form, button, path):
    with form.page.expect_response(
        lambda answer: answer.request.method == "POST" and answer.url.endswith(path)
    ) as sent:
        form.get_by_role("button", name=button, exact=True).click()
    return sent.value


def trigger(page, site, **fields):
    """Returns the run's id and its last state."""
    form = open_form(page, "manual")
    type_in(form, **fields)
    run_id = submit(form, "Trigger", "/dagRuns").json()["dag_run_id"]
    page.goto("about:blank")  # an open UI keeps the API server busy
    return run_id, site.airflow.wait_for_run("manual", run_id)


def open_backfill_form(page, dag_id):
    form = open_form(page, dag_id)
    form.get_by_text("Backfill", exact=True).click()
    expect(form.get_by_test_id("datetime-input")).to_have_count(2)
    for field in form.get_by_test_id("datetime-input").all():
        field.click()
        date = page.get_by_placeholder("YYYY").locator("visible=true")
        date.fill("2020/01/01")
        field.click()
        expect(date).to_have_count(0)
    expect(form).to_contain_text("1 run will be triggered")
    return form


def test_a_mistyped_tenant_fails_the_run_and_nobody_gets_a_file(page, site):
    run_id, state = trigger(page, site, tenants="acmee")
    assert (state, site.collect()) == ("failed", {})
    assert "did you mean" in site.airflow.task_log("manual", run_id, "roll_up")


def test_a_typed_tenant_runs_alone_and_the_pages_command_repeats_what_was_typed(page, site):
    inbox = site.inboxes["acme"]
    away = inbox.rename(inbox.with_suffix(".away"))
    _, state = trigger(page, site, tenants="acme", db_type="mysql", to_file="May {sequence}.sql")
    away.rename(inbox)
    assert (state, site.collect()) == ("failed", {})

    page.goto("/etl-feed/?feed=manual&state=ERROR")
    site.airflow.cli(*shlex.split(page.locator(".command code").inner_text())[1:])
    assert all(path.name.startswith("May ") for path in inbox.iterdir())
    [(tenant, sent)] = site.collect().items()
    assert (tenant, b"`note`" in sent, b"row of acme" in sent, b"globex" in sent) == ("acme", True, True, False)
    page.reload()
    expect(page.locator(".command")).to_have_count(0)


def test_a_backfill_starts_only_with_the_box_that_keeps_its_tenant(page, site):
    form = open_backfill_form(page, "daily")
    type_in(form, tenants="globex")
    expect(form).to_contain_text(f'In a backfill, tick "{BACKFILL_BOX}"')
    assert not submit(form, "Run Backfill", "/backfills").ok
    expect(form).to_contain_text(f'Nothing was started. Tick "{BACKFILL_BOX}"')
    assert site.airflow.runs("daily") == {}

    form.get_by_text(BACKFILL_BOX, exact=True).click()
    assert submit(form, "Run Backfill", "/backfills").ok
    page.goto("about:blank")
    assert site.airflow.wait_for_run("daily", site.airflow.first_run("daily")) == "success"
    [(tenant, sent)] = site.collect().items()
    assert (tenant, b"row of globex" in sent, b"acme" in sent) == ("globex", True, False)


def test_the_backfill_form_of_another_dag_needs_no_box(page):
    form = open_backfill_form(page, "not_ours")
    form.get_by_text("Unpause not_ours").click()
    assert submit(form, "Run Backfill", "/backfills").ok
