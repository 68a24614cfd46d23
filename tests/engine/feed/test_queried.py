"""Rows of `tenants_from`, plans and schemas, with no database."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from etl_feed.engine.feed import Feed, load_feed
from etl_feed.engine.feed.queried import check_columns
from etl_feed.engine.run.roster import FEW_TENANTS, WORTH_A_TASK_SECONDS, share_out
from tests.engine.feed.samples import FILE, SFTP, VALUES, feed, refusal

KEY = "-----BEGIN PGP PUBLIC KEY BLOCK-----\nabc\n-----END PGP PUBLIC KEY BLOCK-----\n"
TABLES = [{"name": "invoice"}, {"name": "public.line", "target": "lines"}, {"name": "rate", "shared": True}]


def queried(*rows, **changes):
    return feed(**{"tenants": [], "tenants_from": {"query": "TABLE t;"}, "local_only": True} | changes).with_rows(rows)


def problems(whole):
    return {tenant: whole.for_tenant(tenant).problem for tenant in whole.selected_tenants()}


def test_null_and_blank_inherit_and_other_values_replace():
    rows = [{"id": 7, "zip": None, "pgp_public_key": " ", "db_type": ""}, {"id": "b", "zip": False, "e-mail": "a@b.c"}]
    whole = queried(*rows, zip=True, pgp_public_key=KEY, db_type="oracle")
    first, second = map(whole.for_tenant, ("7", "b"))
    assert (first.value, first.zip, first.pgp_public_key, first.db_type) == ("7", True, KEY, "oracle")
    assert (second.zip, second.email, whole.layout) == (False, ["a@b.c"], "mapped")


@pytest.mark.parametrize(
    ("row", "name", "says"),
    [
        ({"id": "b", "value": None}, "b", "value: is NULL or blank"),
        ({"id": "b", "pgp_public_key": "/etc/passwd"}, "b", "can name no file"),
        ({"id": "b", "to_file": "../a"}, "b", "bare file name"),
        ({"id": "b", "remote_dir": "/in/{{ ds }}"}, "b", "Jinja"),
        ({"id": "b", "local_only": False}, "b", "needs a destination"),
        ({"id": "b", "only_tables": ["reprt"]}, "b", "did you mean `report`?"),
        ({"id": "b", "skip_tables": "Report"}, "b", "leaves no table"),
        ({"id": "b", "same_customer_as": "nobody"}, "b", "is no tenant's id"),
        ({"id": "public", "source_schema": "{tenant}"}, "public", "no tenant's own schema"),
        ({"id": "b", "source_schema": "x" * 64}, "b", "63 bytes"),
        ({"id": None}, "(no id)", "id: is NULL"),
        ({"id": "../b\n"}, "..?b?n (bad id)", "is not a tenant id"),
        ({"id": "Listed"}, "Listed (queried)", "is also under `tenants`"),
    ],
)
def test_a_bad_row_fails_alone_and_has_nothing_to_send(row, name, says):
    whole = queried({"id": "a"}, row, tenants=[{"id": "listed"}])
    found = problems(whole)
    assert says in found.pop(name)
    assert found == {"listed": None, "a": None}
    part = whole.for_tenant(name)
    assert (part.tables, part.job, part.local_only, part.sftp_conn_id, part.email) == ([], None, False, None, [])


def test_an_id_in_two_rows_goes_to_neither():
    found = problems(queried({"id": "a", "value": 1}, {"id": "A", "value": 2}, {"id": "b"}))
    assert [tenant for tenant, problem in found.items() if problem and "several rows" in problem] == ["a", "A"]


@pytest.mark.parametrize(
    ("columns", "says"),
    [
        (["slug"], "id: is required"),
        (["id", "sftp_con_id"], "did you mean `sftp_conn_id`?"),
        (["id", "tables"], "the same for all tenants"),
        (["id", "id"], "twice"),
        *((["id", name], "cannot come from a query") for name in ("job", "exportFileLocation", "sql_end_delimiter")),
    ],
)
def test_columns_that_a_query_may_not_have(columns, says):
    assert says in refusal(check_columns, columns, "expenses")


@pytest.mark.parametrize(
    ("changes", "says"),
    [
        ({"layout": "steps"}, "layout: must be mapped"),
        ({"export_location": None}, "is required at the top"),
        ({"source_conn_id": None}, "tenants_from.conn_id: is required"),
        ({"tenants_from": {"query": "SELECT 1; DROP TABLE t"}}, "must be one SELECT"),
        ({"tenants_from": {"query": "SELECT 1) t, (SELECT 2"}}, "closes no bracket"),
        ({"tenants_from": None}, "must list at least one tenant"),
        ({"tables": []}, "at least one table"),
    ],
)
def test_a_feed_with_a_query_is_checked_as_far_as_it_can_be(changes, says):
    assert says in refusal(queried, **changes)


def test_a_comment_that_yaml_would_let_hide_the_rest_of_the_query_is_refused(tmp_path):
    (tmp_path / "f.yaml").write_text(FILE + "tenants_from:\n  query: SELECT id FROM t -- all\n    WHERE paying\n")
    assert "would hide the rest" in refusal(load_feed, tmp_path / "f.yaml")


def test_without_a_tenant_column_a_row_needs_a_schema_or_a_source_of_its_own():
    rows = [{"id": "a", "source_schema": "a"}, {"id": "b", "source_conn_id": "b"}, {"id": "c"}]
    for tables, served in ((TABLES[:1], ["a", "b"]), (TABLES[:2], ["b"])):
        found = problems(queried(*rows, tenant_column=None, tables=tables, source_schema="app"))
        assert [tenant for tenant, problem in found.items() if not problem] == served
    listed = {"tenants": [{"id": "a"}, {"id": "b"}], "local_only": True, "tenant_column": None, "tables": TABLES[:1]}
    assert "every tenant would get all of 'invoice'" in refusal(feed, **listed, source_schema="app")
    assert feed(**listed, source_schema="t_{value}").for_tenant("b").source_schema == "t_b"


def test_a_plan_picks_tables_by_name_or_target():
    rows = [{"id": "a", "only_tables": "LINES, rate"}, {"id": "b", "skip_tables": ["public.line"]}, {"id": "c"}]
    whole = queried(*rows, tables=TABLES, skip_tables="rate")
    picked = {tenant: [table.target for table in whole.for_tenant(tenant).tables] for tenant in "abc"}
    assert picked == {"a": ["lines"], "b": ["invoice", "rate"], "c": ["invoice", "lines"]}


@pytest.mark.parametrize(
    ("changes", "key"),
    [
        ({"tenants": [{"id": "a", **SFTP, "remote_dir": "/in/{{ ds }}"}]}, "tenants[0].remote_dir"),
        ({"start_date": "{{data_interval_start}}"}, "start_date"),
        ({"keywords": ["{% if a %}"]}, "keywords"),
        ({"tables": [{"name": "t", "where": "day = '{{ macros.ds_add(ds, 1) }}'"}]}, "tables[0].where"),
        ({"job": {"command": "x", "env": {"DAY": "{{ params.day }}"}}}, "job.env"),
    ],
)
def test_jinja_is_refused_by_name(changes, key):
    assert refusal(feed, **changes).startswith(f"Feed 'expenses': {key}: holds '{{")


def test_braces_that_are_no_jinja_pass():
    feed(tables=[{"name": "t", "where": "m = '{{1,2},{3,4}}' OR w = '{{a,b}}' OR j LIKE '{%\"a\"%}'"}])
    Feed(**VALUES, job={"command": "docker inspect --format '{{.Id}}' x"})


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.sampled_from([None, 0.5, 20, 600]), min_size=1, max_size=60), st.integers(1, 9), st.integers(1, 40))
def test_each_tenant_is_in_one_task_and_the_shards_are_even(costs, shards, most_tasks):
    tenants = [f"t{number}" for number in range(len(costs))]
    seconds = {tenant: cost for tenant, cost in zip(tenants, costs, strict=True) if cost}
    tasks = share_out(tenants, seconds, shards, most_tasks)
    assert sorted(tenant for task in tasks for tenant in task) == sorted(tenants)
    assert all(tasks)
    assert len(tasks) <= most_tasks
    if len(tenants) <= min(FEW_TENANTS, most_tasks):
        assert tasks == [[tenant] for tenant in tenants]
    elif max(seconds.values(), default=1) < WORTH_A_TASK_SECONDS:
        loads = [sum(seconds.get(tenant, 1) for tenant in task) for task in tasks]
        assert len(tasks) == min(shards, most_tasks)
        assert max(loads) - min(loads) <= 20
    elif most_tasks >= shards + costs.count(600):
        assert all([tenant] in tasks for tenant in seconds if seconds[tenant] == 600)
