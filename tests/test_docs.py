"""The manual's links lead somewhere, its examples work, and what it says of the ledger and the imports holds."""

import ast
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import etl_feed
from etl_feed import load_feed, operators, sensors
from sandbox import tools

ROOT = Path(__file__).parents[1]
PAGES = {page: page.read_text() for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
MINIMAL = {
    "name": "example",
    "source_conn_id": "source",
    "ledger_conn_id": "ledger",
    "export_location": "/exports",
    "tenants": [{"id": "acme", "local_only": True}],
}


def page(name):
    return PAGES[ROOT / name]


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def anchors(text):
    headings = re.findall(r"^#+ (.+)", text, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    broken = []
    for path, text in PAGES.items():
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
            linked = (path.parent / target).resolve() if target else path
            if not linked.exists() or (anchor and anchor not in anchors(PAGES[linked])):
                broken.append(f"{path.name}: {target}#{anchor}")
    assert broken == []
    assert [path.name for path in list(PAGES)[1:] if f"(docs/{path.name}" not in page("README.md")] == []


@pytest.mark.parametrize("name", ["README.md", "docs/data.md", "docs/external-jobs.md", "docs/tenants.md"])
def test_feed_examples_are_valid(name, tmp_path):
    examples = blocks(page(name), "yaml")
    assert examples
    for example in examples:
        whole = example if example.startswith("name:") else yaml.dump(MINIMAL) + example
        (tmp_path / "feed.yaml").write_text(whole)
        assert load_feed(tmp_path / "feed.yaml").tenants


def test_every_command_shown_parses():
    from airflow.cli.cli_parser import get_parser

    commands = [line for text in PAGES.values() for line in re.findall(r"^airflow (etl-feed .*)", text, re.MULTILINE)]
    assert len(commands) > 20
    for command in commands:
        assert get_parser().parse_args(shlex.split(command, comments=True)).func


@pytest.mark.heavy
def test_the_quick_start_leads_to_a_loaded_receiver(rig):
    """On a few tables with Pagila's names, from step 3 on."""

    rig.source.execute(
        """CREATE TABLE store (store_id int PRIMARY KEY); INSERT INTO store VALUES (1), (2);
           CREATE TABLE staff (staff_id int PRIMARY KEY, store_id int, password text);
           CREATE TABLE customer (customer_id int PRIMARY KEY, store_id int, last_update timestamptz);
           CREATE TABLE inventory (inventory_id int PRIMARY KEY, store_id int, last_update timestamptz);
           CREATE TABLE film (film_id int PRIMARY KEY);
           CREATE TABLE rental (rental_id int PRIMARY KEY, inventory_id int, last_update timestamptz);
           INSERT INTO inventory VALUES (1, 1), (2, 2); INSERT INTO rental VALUES (10, 1), (20, 2)"""
    )
    text, home = page("docs/quickstart.md"), rig.folder / "airflow"
    [feed] = blocks(text, "yaml")
    inboxes = [rig.inbox, rig.sshd.new_folder()]
    for store, inbox in enumerate(inboxes, 1):
        feed = feed.replace(f"inbox/store_{store}", str(inbox))
    (rig.folder / "pagila.yaml").write_text(feed)
    programs = [sys.executable, tools.program("postgres", "psql"), tools.program("unzip", "unzip")]
    environment = {
        **os.environ,
        "PATH": os.pathsep.join([*(str(Path(program).parent) for program in programs), os.environ["PATH"]]),
        "AIRFLOW_HOME": str(home),
        "AIRFLOW_CONN_PAGILA": rig.source.airflow_connection(),
        "AIRFLOW_CONN_STORE_SFTP": rig.sshd.airflow_connection(),
        "RECEIVER": rig.receiver.uri,
    }
    script = "".join(blocks(text, "sh")[2:]) + "cd $AIRFLOW_HOME/dags; python -c 'import feeds; print(feeds.dags)'"
    result = subprocess.run(["sh", "-ec", script], cwd=rig.folder, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert [len(list(inbox.iterdir())) for inbox in inboxes] == [2, 2]
    assert rig.receiver.query("SELECT rental_id FROM rental") == [(10,)]
    assert "<DAG: pagila>" in result.stdout


def test_the_example_job_runs_in_a_feed(rig, monkeypatch):
    [example] = blocks(page("docs/external-jobs.md"), "python")
    (rig.folder / "documented_job.py").write_text(example)
    monkeypatch.syspath_prepend(rig.folder)
    del rig.settings["db_type"]
    rig.configure(job={"class": "documented_job.Heartbeat"})
    rig.run()
    assert rig.delivered()[0].read_text() == f"{rig.watermark()}\n"


def test_every_column_of_the_public_views_is_documented(rig):
    rig.source.execute("CREATE TABLE expense (id int PRIMARY KEY)")
    rig.configure("expense")
    rig.run()
    sections = dict(re.findall(r"^## `(\w+)`\n(.*?)(?=^## )", page("docs/ledger.md"), re.MULTILINE | re.DOTALL))
    assert len(sections) == 4
    for view, section in sections.items():
        columns = rig.ledger.query("SELECT column_name FROM information_schema.columns WHERE table_name = %s", [view])
        assert {name for (name,) in columns if f"`{name}`" not in section} == {"feed", "tenant"}


def test_every_public_name_is_documented():
    manual = "".join(PAGES.values())
    names = [*etl_feed.__all__, *operators.__all__, *sensors.__all__]
    assert [name for name in names if not re.search(rf"\b{name}\b", manual)] == []


def test_the_engine_imports_nothing_above_it():
    imported = set()
    for path in (ROOT / "provider/etl_feed/engine").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                imported |= {getattr(node, "module", None) or alias.name for alias in node.names}
    assert "etl_feed.engine.model.errors" in imported
    assert [name for name in imported if re.match(r"airflow|etl_feed(?!\.engine)", name)] == []
