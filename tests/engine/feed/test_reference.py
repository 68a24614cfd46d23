import json
import re
from importlib.resources import files

import pytest
import yaml
from jsonschema import Draft7Validator

from etl_feed.engine.feed import Feed, Job, Overrides, Reference, Table, Tenant, load_feed
from etl_feed.engine.feed.rules import without_effect
from tests.engine.feed import reference
from tests.engine.feed.samples import FILE, VALUES, feed, refusal

PAGE = reference.PAGE.read_text()
WHOLE_FEED, *FRAGMENTS = re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL)


@pytest.fixture(scope="module")
def editor():
    return Draft7Validator(json.loads(files("etl_feed").joinpath("feed.schema.json").read_text()))


def test_schema_and_page_are_in_step_with_the_models():
    stale = "run: python -m tests.engine.feed.reference"
    assert reference.SCHEMA.read_text() == reference.json_schema(), stale
    assert reference.page() == PAGE, stale


@pytest.mark.parametrize("model", [Feed, Tenant, Table, Reference, Job, Overrides])
def test_every_field_is_described(model):
    assert [name for name, field in model.model_fields.items() if not field.description] == []


def test_the_page_lists_what_a_job_would_ignore():
    listed = re.findall(r"`(\w+)`", PAGE.split("if all tenants have one:")[1].split(".")[0])
    assert set(listed) == set(without_effect(feed(job={"command": "x"}))) - {"remote_dir", "destination_conn_id"}


@pytest.mark.parametrize(
    "text",
    [
        WHOLE_FEED,
        *(yaml.safe_dump(VALUES | yaml.safe_load(fragment)) for fragment in FRAGMENTS),
        FILE.replace("acme", "NO") + "    value: 7\ndb_type: MSSQL\nzip: 'true'\ne-mail: a@acme.example\nretries: '3'",
        FILE + "    db_type:\nformat: csv\ncsv_null: NULL\nkeywords:\nmax_rejects: 1%\nhang_after: 1h",
        FILE + "job: {class: a.B, arguments: {n: 1}}",
    ],
    ids=lambda text: "",
)
def test_loader_and_schema_both_accept(text, editor, tmp_path):
    (tmp_path / "feed.yaml").write_text(text)
    assert load_feed(tmp_path / "feed.yaml").name == "expenses"
    editor.validate(yaml.safe_load(text))


@pytest.mark.parametrize(
    "wrong",
    [{"zipp": True}, {"zip": "maybe"}, {"db_type": "access"}, {"parallelism": 33}, {"hang_after": 30}, {"tables": {}}],
)
def test_models_and_schema_both_refuse(wrong, editor):
    assert next(iter(wrong)) in refusal(feed, **wrong)
    assert not editor.is_valid(VALUES | wrong)


def test_the_pages_error_is_real(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "dags").mkdir()
    wrong = WHOLE_FEED.replace("incremental", "incremantal").replace("db_type: oracle", "hang_after: 30")
    (tmp_path / "dags/expenses.yaml").write_text(wrong)
    assert f"```text\n{refusal(load_feed, 'dags/expenses.yaml')}\n```" in PAGE
