import subprocess
import sys

import pytest

from etl_feed.engine.formats.delimiters import default_delimiter, delimiter_problem
from etl_feed.engine.model.columns import Target
from etl_feed.engine.model.errors import PermanentError
from tests.engine.formats.writing import DIALECTS, column, format_of, key

SOURCE_TYPES = [
    *["boolean", "smallint", "integer", "bigint", "real", "double precision", "bytea", "uuid"],
    *["numeric", "numeric(14,2)", "numeric(38,38)", "numeric(80,40)"],
    *["text", "character(3)", "character varying(255)", "character varying(100000)"],
    *["date", "time", "timestamp", "timestamptz", "jsonb", "text[]", "interval"],
]


def problems(name, *columns, table="expense"):
    return format_of(name).problems(Target(table, columns))


@pytest.mark.parametrize("name", [*DIALECTS, "csv"])
@pytest.mark.parametrize("is_key", [False, True])
def test_our_own_type_is_accepted_as_a_declared_one_and_means_the_same(name, is_key):
    dialect = format_of(name)
    for pg_type in SOURCE_TYPES:
        ours = column(pg_type, is_key=is_key)
        declared = column(pg_type, is_key=is_key, declared_type=dialect.receiver_type(ours).upper())
        assert dialect.problems(Target("expense", (declared,))) == []
        assert dialect.checks(declared, "v") == dialect.checks(ours, "v")
        assert dialect.widens(dialect.receiver_type(ours), ours)


@pytest.mark.parametrize(
    ("name", "source", "expected"),
    [
        ("mssql", column("character varying(50)"), "nvarchar(100)"),
        ("mssql", column("character varying(2001)"), "nvarchar(max)"),
        ("mssql", key("text"), "nvarchar(255)"),
        ("mssql", key("character varying(5000)"), "nvarchar(850)"),
        ("mssql", column("numeric"), "decimal(38,10)"),
        ("mssql", column("numeric(40,20)"), "decimal(38,18)"),
        ("mssql", column("bigint", declared_type=" DECIMAL ( 9 , 2 ) "), "decimal(9,2)"),
        ("oracle", column("numeric"), "number"),
        ("oracle", key("timestamptz"), "timestamp(6)"),
        ("db2", column("numeric(38,0)"), "decimal(31,0)"),
        ("db2", column("numeric(38,38)"), "decimal(31,30)"),
        ("db2", column("character(3)"), "varchar(12)"),
        ("mysql", column("numeric(50,40)"), "decimal(40,30)"),
        ("sqlite", column("numeric(14,2)"), "text"),
        ("postgres", column("text[]"), "text[]"),
    ],
)
def test_mapping(name, source, expected):
    assert format_of(name).receiver_type(source) == expected


@pytest.mark.parametrize(
    ("name", "old_type", "now", "expected"),
    [
        ("mssql", "int", column("bigint"), True),
        ("mssql", "bigint", column("integer"), False),
        ("mssql", "int", key("bigint"), False),
        ("mssql", "int", column("text"), False),
        ("mssql", "nvarchar(20)", column("text"), True),
        ("mssql", "nvarchar(max)", column("character varying(10)"), False),
        ("mssql", "decimal(10,2)", column("numeric(12,4)"), True),
        ("mssql", "decimal(10,2)", column("numeric(10,4)"), False),
        ("mssql", "decimal(10,2)", column("bigint"), False),
        ("oracle", "varchar2(10 char)", column("character varying(20)"), True),
        ("oracle", "varchar2(10 char)", column("text"), False),
        ("oracle", "number(19)", column("numeric"), True),
        ("sybase", "int", column("bigint"), False),
        ("postgres", "integer", key("bigint"), True),
        ("postgres", "real", column("double precision"), True),
        ("postgres", "numeric(10,2)", column("numeric"), True),
        ("postgres", "timestamp without time zone", column("timestamptz"), False),
        ("postgres", "inet", column("text"), False),
    ],
)
def test_widens(name, old_type, now, expected):
    assert format_of(name).widens(old_type, now) is expected


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (column("bigint", declared_type="int4"), "mssql has no type 'int4'; the known types are bit, tinyint, "),
        (column("bigint", declared_type="int); DROP TABLE expense --"), "mssql has no type"),
        (column("text", declared_type="nvarchar(5000)"), "the largest is nvarchar(4000)"),
        (column("text", declared_type="nvarchar(0)"), "the length must be at least 1"),
        (column("numeric", declared_type="decimal(2,5)"), "at least the scale"),
        (column("text", declared_type="int"), "int cannot hold the source's text; declare one such as nvarchar(max)"),
        (column("double precision", declared_type="real"), "real cannot hold the source's double precision"),
        (column("timestamp", declared_type="date"), "date cannot hold the source's timestamp"),
        (key("text", "v", declared_type="nvarchar(max)"), "cannot be part of a key; declare one such as nvarchar(255)"),
    ],
)
def test_a_wrong_declared_type_is_a_problem(source, expected):
    [problem] = problems("mssql", source)
    assert problem.startswith("column 'v': ")
    assert expected in problem
    with pytest.raises(PermanentError):
        format_of("mssql").checks(source, "v")


@pytest.mark.parametrize(
    ("name", "table", "expected"),
    [
        ("mssql", "a$(HOME)", "because of '$('"),
        ("mssql", "#temporary", "because of '#'"),
        ("mssql", "größe", "because of 'ö'"),
        ("oracle", "a&b", "because of '&'"),
        ("oracle", 'a"b', """because of '"'"""),
        ("db2", "a" * 129, "longer than the 128 bytes"),
        ("mysql", "a\\b", "because of"),
        ("sqlite", "a\r\nb", "because of"),
        ("sqlite", "SQLite_master", "because of 'SQLite_'"),
        ("postgres", "é" * 32, "longer than the 63 bytes"),
        ("postgres", "etl_feed_keys_1", "because of"),
        ("csv", "../expense", "because of '/'"),
        ("csv", "NUL", "because of 'NUL'"),
        ("csv", "expense.deleted", "because of '.deleted'"),
    ],
)
def test_an_unusable_table_name_is_a_problem(name, table, expected):
    [problem] = problems(name, key(), table=table)
    assert expected in problem
    assert problem.endswith("give the table another target")


def test_names_that_differ_by_case_collide_where_the_receiver_ignores_it():
    twins = (column("text", "Name"), column("text", "name"))
    assert problems("postgres", *twins) == []
    [problem] = problems("mssql", *twins)
    assert "'name' is the same as 'Name' to mssql" in problem


@pytest.mark.parametrize(
    ("name", "make", "pg_type", "most", "expected"),
    [
        ("mssql", key, "text", 3, "its key may take 2,040 bytes, and mssql allows 1,700"),
        ("mysql", key, "integer", 16, "its key has 17 columns, and mysql allows 16"),
        ("mysql", column, "character varying(700)", 23, "a row may take 67,200 bytes"),
        ("mysql", column, "text", 195, "and InnoDB allows 8,000"),
        ("mysql", column, "character varying(50)", 39, "a row may take 8,040 bytes of its page"),
        ("oracle", column, "integer", 1000, "it has 1,001 columns, and oracle allows 1,000"),
    ],
)
def test_size_limits(name, make, pg_type, most, expected):
    columns = [make(pg_type, f"c{number}") for number in range(most + 1)]
    assert problems(name, *columns[:most]) == []
    [problem] = problems(name, *columns)
    assert expected in problem


@pytest.mark.parametrize(
    ("name", "usable", "unusable"),
    [
        ("mssql", ["GO", "go", "RUN", ";"], ["", "MERGE", "exit", "GO\n", "$(x)"]),
        ("oracle", [";", "/"], ["GO"]),
        ("db2", ["GO", "@"], ["RUN", ")"]),
        ("postgres", [";"], ["GO"]),
    ],
)
def test_delimiters(name, usable, unusable):
    assert [delimiter_problem(name, each) for each in [default_delimiter(name), *usable]] == [None] * (len(usable) + 1)
    assert all(repr(each) in delimiter_problem(name, each) for each in unusable)


def test_the_delimiters_come_without_any_dialect():
    program = "import sys, etl_feed.engine.formats.delimiters; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], check=True, capture_output=True, text=True).stdout.split()
    assert {name.rpartition(".")[2] for name in loaded if ".formats." in name} == {"base", "delimiters"}
