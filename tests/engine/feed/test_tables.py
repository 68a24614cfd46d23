import pytest

from etl_feed.engine.feed import Table
from tests.engine.feed.samples import SFTP, feed, refusal

TWO_TENANTS = [{"id": "acme", **SFTP}, {"id": "globex", "local_only": True}]


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("Report", ("Report",)),
        ("Sales.Order Items", ("Sales", "Order Items")),
        ('"a.b"."say ""hi"""', ("a.b", 'say "hi"')),
    ],
)
def test_names_keep_their_case_and_give_the_target(name, parts):
    assert Table(name=name).name_parts == parts
    assert Table(name=name).target == Table(name=name, target=None).target == parts[-1]
    assert Table(name=name, target="other").target == "other"


@pytest.mark.parametrize("name", ["a.b.c", "a.", ".a", '"a', 'a"b', '""', "a. b", "", None, "ü" * 32, "a\0"])
def test_bad_names(name):
    assert "name: " in refusal(Table, name=name)


@pytest.mark.parametrize(
    ("where", "bound"),
    [
        ("a = :tenant OR b=:tenant::int", "a = E'7' OR b=E'7'::int"),
        ("a LIKE:tenant", "a LIKE E'7'"),
        ("a = ':tenant;(' AND b = :tenant -- it's :tenant", "a = ':tenant;(' AND b = E'7' -- it's :tenant"),
        (r"a = 'c:\' AND b = :tenant", r"a = 'c:\' AND b = E'7'"),
        (r"date'x\' = :tenant", r"date'x\' = E'7'"),
        ("a$b$ = :tenant", "a$b$ = E'7'"),
        ("-- note\ra = :tenant", "-- note\ra = E'7'"),
    ],
)
def test_tenant_is_bound(where, bound):
    assert Table(name="t", where=where).where_for("E'7'") == bound


@pytest.mark.parametrize(
    "where",
    [
        "a = ':tenant'",
        "a = 'it''s :tenant'",
        r"a = e'\' :tenant'",
        '":tenant" = 1',
        "a::tenant = b",
        "a = :tenant_id",
        "a = $$:tenant$$ OR a = $q$ $$ :tenant $q$",
        "a /* /* x */ :tenant */",
        "a -- :tenant",
    ],
)
def test_tenant_that_does_not_count(where):
    table = Table(name="t", where=where)
    assert table.where_for("7") == where
    message = refusal(feed, tenant_column=None, tables=table, tenants=TWO_TENANTS)
    assert "tables[0]: every tenant would get all of 't'" in message


@pytest.mark.parametrize(
    ("sql", "says"),
    [
        ("a) OR (true", "closes no bracket"),
        ("(a[1)]", "closes no bracket"),
        ("a IN (1 -- )", "lacks a closing `)`"),
        ("a = 1;", "remove the `;`"),
        *((sql, "never closed") for sql in ("a = 'x", 'a = "x', r"a = E'x\'", "a = $x$ b $y$", "a /* /* */")),
        ("-- later", "only a comment"),
        ("where a = 1", "remove the word WHERE"),
    ],
)
def test_sql_cannot_leave_its_brackets(sql, says):
    assert says in refusal(Table, name="t", where=sql)
    assert says in refusal(Table, name="t", expressions={"a": sql})


@pytest.mark.parametrize(
    ("settings", "says"),
    [
        ({"columns": "a", "exclude": "b"}, "exclude: cannot stand beside `columns`"),
        ({"key": "ID", "exclude": "id"}, "exclude: leaves out 'ID', which `key` names"),
        ({"key": "id", "columns": "a"}, "columns: lacks 'id'"),
        ({"expressions": {"a": "1"}, "exclude": "a"}, "which `expressions` names"),
        ({"target_types": {"a": "int"}, "columns": "b"}, "which `target_types` names"),
        ({"expressions": {"a": ":tenant"}}, "expressions.a: :tenant has a value only in `where`"),
        ({"columns": []}, "at least one column"),
        ({"key": ["a", "a"]}, "names a column twice"),
        ({"append_only": True, "key": "id"}, "append_only: is for a table with no key"),
        ({"max_lateness": "1h"}, "needs `cursor`"),
        ({"shared": True, "where": "a = :tenant"}, "shared: says that all tenants"),
        ({"curser": "a"}, "did you mean `cursor`?"),
        ({"target": "REPORT"}, "target: 'REPORT' is also the receiver's name for 'public.report'"),
        ({"references": {"columns": "a", "table": "report"}}, "did you mean `public.report`?"),
        ({"references": {"columns": ["a", "b"], "table": "public.report"}}, "one column for each"),
    ],
)
def test_table_rules(settings, says):
    message = refusal(feed, tables=[{"name": "public.report", "key": "id"}, {"name": "t", **settings}])
    assert "tables[1]." in message
    assert says in message


def test_a_table_may_refer_to_itself():
    [table] = feed(tables={"name": "t", "references": {"columns": "parent_id", "table": "t"}}).tables
    assert table.references[0].columns == ["parent_id"]


def test_the_ways_to_keep_tenants_apart():
    filtered = [{"name": "a", "shared": True}, {"name": "b", "where": "owner = :tenant"}]
    assert len(feed(tenant_column=None, tenants=TWO_TENANTS, tables=filtered).tables) == 2
    assert feed(tenants=TWO_TENANTS).for_tenant("globex").tenant_column == "tenant_id"
    assert feed(tenant_column=None).for_tenant("acme").tenant_column is None
