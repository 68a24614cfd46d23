"""Airflow's dialogs and our buttons in Chromium, through to the delivered bytes. The API would hide their faults.

One file, so that the tests share one scheduler.
"""

import re
import shlex

import pytest
from playwright.sync_api import expect

from etl_feed.form import BACKFILL_BOX, SECTION
from sandbox import folders
from sandbox.processes import wait_until
from tests.page.browser import chromium
from tests.page.scheduled import Site
from tests.support import Rig

pytestmark = pytest.mark.heavy

PATIENCE_MS = 90_000
expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="module")
def site(postgres, sshd, smtp, new_airflow):
    with pytest.MonkeyPatch.context() as monkeypatch:
        made = Site(Rig(postgres.create_database, sshd, folders.scratch("forms"), monkeypatch), smtp, new_airflow)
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


def pick_date(field, day):
    field.click()
    date = field.page.get_by_placeholder("YYYY").locator("visible=true")
    date.fill(day)
    field.click()
    expect(date).to_have_count(0)


def open_backfill_form(page, dag_id):
    form = open_form(page, dag_id)
    form.get_by_text("Backfill", exact=True).click()
    expect(form.get_by_test_id("datetime-input")).to_have_count(2)
    for field in form.get_by_test_id("datetime-input").all():
        pick_date(field, "2020/01/01")
    expect(form).to_contain_text("1 run will be triggered")
    return form


def test_a_mistyped_tenant_fails_the_run_and_nobody_gets_a_file(page, site):
    run_id, state = trigger(page, site, tenants="acmee")
    assert (state, site.collect()) == ("failed", {})
    assert "did you mean" in site.airflow.task_log("manual", run_id, "roll_up")
    page.goto("/etl-feed/?feed=manual")
    expect(page.locator("h1")).to_have_text("1 DAG run failed")
    expect(page.get_by_role("link", name=run_id)).to_be_visible()


def test_a_typed_tenant_runs_alone_and_the_pages_command_repeats_what_was_typed(page, site):
    inbox = site.inboxes["acme"]
    with site.inbox_away():
        _, state = trigger(page, site, tenants="acme", db_type="mysql", to_file="May {sequence}.sql")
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


def test_a_data_interval_that_is_typed_in_sends_those_dates(page, site):
    form = open_form(page, "daily")
    type_in(form, tenants="acme")
    form.get_by_text("Specify Manually").click()
    for field, day in zip(form.get_by_test_id("datetime-input").all()[1:], ("2020/01/01", "2020/01/02"), strict=True):
        pick_date(field, day)
    pick_date(form.get_by_test_id("datetime-input").first, "2020/01/02")  # Airflow would infer just that interval
    run_id = submit(form, "Trigger", "/dagRuns").json()["dag_run_id"]
    page.goto("about:blank")
    assert site.airflow.wait_for_run("daily", run_id) == "success"
    [window] = [manifest["window"] for manifest in site.rig.manifests(site.inboxes["acme"])]
    assert (window["kind"], window["start"][:10], window["end"][:10]) == ("dated", "2020-01-01", "2020-01-02")
    assert site.collect().keys() == {"acme"}

    both = {"data_interval_start": window["start"], "data_interval_end": window["end"], "logical_date": None}
    with pytest.raises(RuntimeError, match="but not both"):
        site.airflow.api("POST", "/dags/daily/dagRuns", json={**both, "conf": {"start_date": "2019-01-01"}})


def test_a_wrong_date_shows_on_the_page_for_the_picked_tenant_alone(page, site):
    _, state = trigger(page, site, tenants="globex", start_date="31.01.2020")
    assert (state, site.collect()) == ("failed", {})
    assert site.alerts("manual")[-1].startswith("globex: FAILED")
    page.goto("/etl-feed/?feed=manual&state=ERROR")
    expect(page.locator("tbody tr")).to_have_text(
        [re.compile(r"globex.*31\.01\.2020.*Trigger manual again", re.DOTALL)]
    )


def press(page, control):
    """With the keyboard alone."""
    expect(control).to_be_visible()
    for _ in range(60):
        if control.evaluate("control => control.matches(':focus')"):
            page.keyboard.press("Enter")
            return
        page.keyboard.press("Tab")
    pytest.fail("Tab never reaches it.")


def repair(page, site, button, says, dag_id="in_python"):
    """From a page that offers it, to the end of its DAG run."""
    frame, before = page.frame_locator("iframe"), site.airflow.runs(dag_id)
    press(page, frame.get_by_role("link", name=button).first)
    expect(frame.locator("#plan")).to_contain_text(says)
    assert site.airflow.runs(dag_id) == before
    press(page, frame.locator("#start"))
    expect(frame.get_by_role("status")).to_contain_text("Started the DAG run")
    [run_id] = site.airflow.runs(dag_id).keys() - before
    page.keyboard.press("Enter")
    expect(page).to_have_url(site.airflow.run_url(dag_id, run_id))
    page.goto("about:blank")
    assert site.airflow.wait_for_run(dag_id, run_id) == "success"


def test_a_paused_feed_in_python_is_run_again_resent_and_rewound_from_a_phone_with_no_mouse(page, site):
    with site.inbox_away():
        run_id = site.airflow.trigger("in_python", {"tenants": "acme", "start_date": "2019-12-31"})
        assert site.airflow.wait_for_run("in_python", run_id) == "failed"
    site.airflow.api("PATCH", "/dags/in_python", json={"is_paused": True})
    page.set_viewport_size({"width": 390, "height": 800})
    tenant_page = "/plugin/etl-feed/etl-feed/tenant?feed=in_python&tenant=acme"

    page.goto(tenant_page)
    press(page, page.frame_locator("iframe").get_by_role("link", name=re.compile(r"^Run \d")))
    repair(page, site, "Run again…", re.compile("acme gets one new file.*2019-12-31.*will be unpaused", re.DOTALL))
    assert [each["window"]["kind"] for each in site.rig.manifests(site.inboxes["acme"])] == ["dated"]
    first = site.files()
    assert site.collect().keys() == {"acme"}

    page.goto(tenant_page)
    repair(page, site, "Resend from here…", "acme gets sequence 1 again")
    assert site.files() == first
    assert site.collect().keys() == {"acme"}

    page.goto(tenant_page)
    repair(page, site, "Rewind…", re.compile(r"every row\s+of every table again"))
    [(tenant, sent)] = site.collect().items()
    assert (tenant, b"row of acme" in sent, b"globex" in sent) == ("acme", True, False)
    started_by = "SELECT DISTINCT triggering_user_name FROM dag_run WHERE run_id LIKE 'repair%%'"
    assert site.airflow.metadata.query(started_by) == [("admin",)]
    page.set_viewport_size({"width": 1280, "height": 720})


def clear(page, site, dag_id, run_id, task="", option="Clear only failed tasks"):
    """Through Airflow's dialog for the run or the task. Returns the state in which the DAG run ends."""
    page.goto(site.airflow.run_url(dag_id, run_id) + (task and f"/tasks/{task}"))
    page.get_by_role("button", name="shift+c to clear").click()
    dialog = page.get_by_role("dialog").first
    dialog.get_by_text(option, exact=True).click()
    expect(dialog).to_contain_text("roll_up")
    dialog.get_by_role("button", name="Confirm").click()
    site.airflow.wait_until(lambda: site.airflow.runs(dag_id)[run_id] != "failed", dag_id, "to be cleared")
    page.goto("about:blank")
    return site.airflow.wait_for_run(dag_id, run_id)


def test_clearing_only_the_failed_tasks_ends_in_one_delivery_and_no_second_alert(page, site):
    with site.inbox_away():
        run_id = site.airflow.trigger("stepped")
        assert site.airflow.wait_for_run("stepped", run_id) == "failed"
    assert clear(page, site, "stepped", run_id) == "success"
    assert (len(site.rig.manifests(site.inboxes["acme"])), len(site.alerts("stepped"))) == (1, 1)
    assert site.states("stepped") == ["acme ERROR", "acme OK"]
    site.collect()


@pytest.mark.parametrize(("feed", "way"), [("stepped", "one step alone"), ("mapped", "only failed")])
def test_a_run_that_is_marked_failed_turns_red_and_alerts_and_clearing_finishes_it(page, site, feed, way):
    alerts = len(site.alerts(feed))
    with site.source_locked() as is_waiting:
        run_id = site.airflow.trigger(feed)
        page.goto(site.airflow.run_url(feed, run_id))
        expect(page.get_by_role("button", name="shift+c to clear")).to_be_visible()
        site.airflow.wait_until(is_waiting, feed, "to wait for the lock")
        page.keyboard.press("Shift+F")
        page.get_by_role("dialog").get_by_role("button", name="Confirm").click()
        wait_until(lambda: site.alerts(feed)[alerts:], "the alert")
    assert "Its DAG run was marked failed." in site.alerts(feed)[-1]
    page.goto(f"/etl-feed/?feed={feed}")
    expect(page.locator("tbody tr")).to_contain_text(re.compile("ERROR.*marked failed.*Run again", re.DOTALL))
    tasks = site.airflow.task_states(feed, run_id)
    assert "skipped" not in tasks.values()

    [stopped] = [task for task, state in tasks.items() if state == "failed"]
    assert clear(page, site, feed, run_id, *((stopped, "Downstream") if way == "one step alone" else ())) == "success"
    assert (len(site.rig.manifests(site.inboxes["acme"])), len(site.alerts(feed))) == (1, alerts + 1)
    assert site.states(feed)[-1] == "acme OK"
    site.collect()


def test_a_run_that_passes_its_timeout_turns_red_and_alerts(site):
    with site.source_locked():
        site.airflow.trigger("hasty")
        wait_until(lambda: site.alerts("hasty"), "the alert")
    [alert] = site.alerts("hasty")
    assert ("dagrun_timeout" in alert, site.states("hasty")[0]) == (True, "acme ERROR")
