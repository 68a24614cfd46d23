"""The page in Chromium, inside Airflow's UI. Airflow is served under a path, as it is behind many proxies."""

import json
import re
from urllib.parse import urljoin

import pytest
from playwright.sync_api import expect

from tests.page.browser import chromium
from tests.page.monitored import MARKUP, running_site

pytestmark = pytest.mark.heavy

PATIENCE_MS = 90_000
expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="module")
def site(postgres, sshd, new_airflow):
    with running_site(postgres, sshd, new_airflow, prefix="/airflow") as started:
        yield started


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def page(browser, site):
    """Fails the test if our frame raises an error, breaks its content security policy, or asks another host."""
    faults = []
    with browser.new_context(base_url=f"{site.url}/", permissions=["clipboard-read", "clipboard-write"]) as context:
        context.set_default_timeout(PATIENCE_MS)
        opened = context.new_page()
        context.on("weberror", lambda event: "/etl-feed/" in event.error.stack and faults.append(event.error))
        context.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        context.on("request", lambda request: site.airflow.url in request.url or faults.append(request.url))
        yield opened
    assert faults == []


def log_in(page, site):
    page.context.add_cookies(
        [{"name": "_token", "value": site.token("admin"), "url": f"{site.url}/", "sameSite": "Lax"}]
    )


def test_a_visitor_must_log_in_and_then_goes_from_the_menu_to_a_failed_run(page, site):
    assert page.goto("etl-feed/").status == 401
    page.get_by_role("link", name="Log in to Airflow").click()
    page.locator("input[name=username]").fill("admin")
    page.locator("input[name=password]").fill(site.airflow.password)
    page.locator("button[type=submit]").click()
    page.get_by_role("link", name="ETL feeds").click()
    frame = page.frame_locator("iframe")
    expect(frame.locator("h1")).to_have_text("4 of 8 tenants need attention")

    frame.get_by_label("Search").press_sequentially("glob")
    expect(frame.locator("tbody tr")).to_have_count(1)
    expect(frame.locator("tbody tr")).to_contain_text(MARKUP)
    frame.get_by_role("link", name="preflight").click()
    expect(frame.locator("#outcome h2")).to_have_text("Failed at preflight")
    frame.get_by_role("button", name="Copy").click()
    expect(frame.get_by_role("button")).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()").endswith("expenses.yaml --tenant globex")

    page.reload()
    expect(frame.locator("#outcome h2")).to_have_text("Failed at preflight")


def test_it_follows_airflows_theme_and_time_zone_and_keeps_itself_fresh(page, site):
    log_in(page, site)
    page.add_init_script("""localStorage.setItem("timezone", '"Asia/Tokyo"')""")
    page.clock.install()
    page.goto("plugin/etl-feed")
    frame = page.frame_locator("iframe")
    expect(frame.locator("#updated")).to_contain_text("GMT+9")
    expect(frame.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")
    page.evaluate("""dispatchEvent(new StorageEvent("storage", {key: "theme", newValue: "dark"}))""")
    expect(frame.locator("body")).to_have_css("background-color", "rgb(22, 29, 43)")

    site.rig.run(tenant="umbrella")
    page.clock.fast_forward(15_000)
    expect(frame.locator("h1")).to_have_text("3 of 8 tenants need attention")

    page.context.clear_cookies()
    page.clock.fast_forward(15_000)
    expect(frame.get_by_role("alert")).to_contain_text("your login has ended")


def test_a_failed_task_links_to_its_run_and_the_run_links_back(page, site):
    site.inbox("acme", feed="payroll").rename(site.rig.sshd.new_folder() / "moved")
    site.airflow.cli("dags", "test", "payroll", check=False)
    [(dag_run, state)] = site.airflow.runs("payroll").items()
    assert state == "failed"
    log_in(page, site)
    page.goto(f"dags/payroll/runs/{dag_run}/tasks/acme/details")
    page.goto(page.get_by_role("link", name="ETL feed run").evaluate("link => link.href"))
    frame = page.frame_locator("iframe")
    expect(frame.locator("h1")).to_have_text(f"acme, run {site.run_ids('payroll', 'acme')[-1]}")
    expect(frame.locator("#outcome")).to_contain_text("There is no folder")

    frame.get_by_role("link", name=dag_run).click()
    expect(page).to_have_url(re.compile(r"/airflow/dags/payroll/runs/manual"))
    expect(page.get_by_role("link", name="roll_up").first).to_be_visible()
    expect(page.locator("iframe")).to_have_count(0)


def test_back_retraces_each_step_and_the_menu_item_leads_home(page, site):
    log_in(page, site)
    page.goto("plugin/etl-feed")
    frame = page.frame_locator("iframe")
    frame.get_by_label("Search").fill("initech")
    expect(frame.locator("tbody tr")).to_have_count(1)
    frame.get_by_role("link", name="initech").click()
    frame.get_by_role("link", name=re.compile(r"^Run \d")).click()
    frame.get_by_role("link", name="scheduled__").click()
    expect(page.locator("iframe")).to_have_count(0)

    for heading in re.compile(r"^initech, run \d"), "initech", re.compile("attention$"):
        page.evaluate("history.back()")
        expect(frame.locator("h1")).to_have_text(heading)
    expect(frame.get_by_label("Search")).to_have_value("initech")
    expect(frame.locator("tbody tr")).to_have_count(1)

    page.evaluate("history.forward()")
    expect(frame.locator("h1")).to_have_text("initech")
    page.get_by_role("link", name="ETL feeds").click()
    expect(frame.locator("#tenants tbody tr")).to_have_count(8)


def test_filters_do_what_was_asked_last_and_a_refresh_keeps_the_focus(page, site):
    log_in(page, site)
    page.clock.install()
    page.goto("plugin/etl-feed/airflow/etl-feed/?feed=gone")
    frame = page.frame_locator("iframe")
    rows = frame.locator("tbody tr")
    expect(frame.get_by_label("Feed")).to_have_value("gone")
    frame.get_by_role("link", name="Clear the filters").click()
    expect(rows).to_have_count(8)

    frame.get_by_label("Search").evaluate(
        """search => {
            search.value = "globex";
            search.dispatchEvent(new Event("input", {bubbles: true}));
            document.querySelector("[data-state=HANGS]").click();
            getSelection().selectAllChildren(document.querySelector("h1"));
        }"""
    )
    expect(frame.locator("main")).to_contain_text("No tenant matches")
    expect(page).to_have_url(re.compile(r"\?search=globex&state=HANGS$"))
    frame.get_by_role("link", name="Clear the filters").click()

    for name, role in ("Copy", "button"), ("Run again…", "link"), ("window", "link"):
        control = rows.filter(has_text="initech").get_by_role(role, name=name)
        control.focus()
        frame.locator("main").evaluate("main => main.dataset.old = true")
        page.clock.fast_forward(15_000)
        expect(frame.locator("main[data-old]")).to_have_count(0)
        expect(control).to_be_focused()


@pytest.mark.parametrize("width", [390, 960, 1280])
def test_every_view_fits_its_window_and_its_times_are_in_the_chosen_zone(page, site, width):
    log_in(page, site)
    page.add_init_script("""localStorage.setItem("timezone", '"Asia/Tokyo"')""")
    page.set_viewport_size({"width": width - 64, "height": 800})  # less Airflow's menu
    acme, run_id = "feed=expenses&tenant=acme", site.run_ids("expenses", "acme")[-1]
    for view in "", f"tenant?{acme}", f"run?{acme}&id={run_id}", f"rejects?{acme}", f"repair?{acme}&rewind_to=all":
        assert page.goto(f"etl-feed/{view}").ok
        page.locator(".name a, h1").evaluate_all("names => names.forEach(name => name.append('_x'.repeat(20)))")
        assert page.locator("html, .scroll").evaluate_all("all => all.every(e => e.scrollWidth <= e.clientWidth)"), view
        assert all(code.bounding_box()["width"] > 200 for code in page.locator(".command code").all())
        assert all("GMT+9" in text for text in page.locator("time, svg title").all_text_contents())


def test_a_rewind_says_what_the_choices_would_send_and_a_second_press_starts_no_second_run(page, site):
    log_in(page, site)
    page.goto("etl-feed/repair?feed=expenses&tenant=acme&rewind_to=all")
    page.get_by_label("Rewind to").fill("")
    expect(page.locator("#plan")).to_contain_text("Say how far")
    page.get_by_label("Rewind to").fill("2020-01-01")
    page.get_by_label("Empty the tables").check()
    expect(page.locator("#plan")).to_contain_text("must be all")
    expect(page.locator("#start")).to_have_count(0)
    page.get_by_label("Rewind to").fill("all")
    page.get_by_label("currency").check()
    expect(page.locator("#plan")).to_contain_text(re.compile("of currency again.*empties these tables", re.DOTALL))

    page.locator("#start").evaluate("button => [button.click(), button.click()]")
    expect(page.get_by_role("status")).to_be_visible()
    page.wait_for_load_state("networkidle")
    expect(page.locator("#refusal")).to_be_hidden()
    assert site.airflow.metadata.query("DELETE FROM dag_run WHERE dag_id = 'expenses' RETURNING conf") == [
        ({"tenants": ["acme"], "rewind_to": "all", "rewind_tables": ["currency"], "replace": True},)
    ]


def test_the_button_for_all_starts_one_run_for_those_that_it_lists(page, site):
    log_in(page, site)
    page.set_viewport_size({"width": 390 - 64, "height": 800})
    page.goto("etl-feed/?feed=expenses")
    late = [] if site.run_ids("expenses", "umbrella") else ["umbrella"]  # another test runs it
    tenants = ["globex", "initech", *late]
    page.get_by_role("link", name=f"Run again: all {len(tenants)}…").press("Enter")
    expect(page.locator(".cause b")).to_have_text(tenants)
    assert page.locator("html").evaluate("page => page.scrollWidth <= page.clientWidth")
    page.locator("#start").press("Enter")
    expect(page.get_by_role("status")).to_be_visible()
    assert site.airflow.metadata.query("DELETE FROM dag_run WHERE run_id LIKE 'repair%' RETURNING conf") == [
        ({"tenants": tenants},)
    ]


def test_another_site_can_neither_frame_the_button_nor_make_its_call(browser, site):
    """The other site is a page that the test serves itself, under the name localhost."""
    confirm = f"{site.url}/etl-feed/repair?feed=expenses&tenant=acme"
    with browser.new_context() as context:
        page = context.new_page()
        log_in(page, site)
        page.goto(confirm)
        [call] = json.loads(page.locator("#start").get_attribute("data-calls"))
        other = site.url.replace("127.0.0.1", "localhost")
        page.goto(f"{other}/api/v2/version")
        page.set_content(f'<iframe src="{confirm}"></iframe>')
        assert page.frames[1].locator("#start").count() == 0
        with page.expect_response(re.compile("/dagRuns$")) as answer:
            page.evaluate(
                "([url, body]) => fetch(url, {method: 'POST', mode: 'no-cors', credentials: 'include', body})",
                [urljoin(confirm, call["address"]), json.dumps(call["body"])],
            )
    assert (answer.value.status, site.airflow.runs("expenses")) == (401, {})
