import zipfile

import pytest

from etl_feed.engine.model.columns import Target
from tests.engine.formats.writing import Memory, column, format_of, key, written

NOTES = Target("note", (key(), column("text")))


@pytest.fixture
def members(postgres):
    def write(rows, target=NOTES, deleted=(), **settings):
        output = written(postgres.admin, format_of("csv", **settings), target, rows, deleted=deleted)
        return {name: content.decode() for name, content in output.members.items()}

    return write


def test_records_end_in_crlf_and_values_keep_their_own_line_breaks(members):
    rows = [(1, None), (2, ""), (3, "a\nb"), (4, 'a\r\n"b"\r'), (5, "é,")]
    assert members(rows, deleted=[(9,)]) == {
        "note.csv": 'id,v\r\n1,\r\n2,""\r\n3,"a\nb"\r\n4,"a\r\n""b""\r"\r\n5,"é,"\r\n',
        "note.deleted.csv": "id\r\n9\r\n",
    }


def test_settings(members):
    rows = [(1, None), (2, "NULL"), (3, "a,b"), (4, "a\tb")]
    assert members(rows, csv_delimiter="tab", csv_header=False, csv_null="NULL") == {
        "note.csv": '1\tNULL\r\n2\t"NULL"\r\n3\ta,b\r\n4\t"a\tb"\r\n'
    }


@pytest.mark.parametrize(("header", "content"), [(True, b"id,v\r\n"), (False, b"")])
def test_a_table_without_rows_has_its_member(header, content):
    output = Memory()
    writer = format_of("csv", csv_header=header).writer(output)
    writer.begin([NOTES], "A test")
    writer.end()
    assert output.members == {"note.csv": content}


def test_booleans_are_words_and_headings_are_quoted(members):
    target = Target("note", (column("boolean", 'a,"b"'),))
    assert members([(True,), (False,)], target) == {"note.csv": '"a,""b"""\r\ntrue\r\nfalse\r\n'}


def test_a_spreadsheet_gets_a_bom_and_no_formulas(members):
    target = Target("note", (key(), column("text", "=v")))
    rows = list(enumerate(["=1+1", "+1", "-1", "@A1", "\t=1", "a=1", "", None], start=-1))
    assert members(rows, target, for_spreadsheet=True)["note.csv"].split("\r\n") == [
        *["\ufeffid,'=v", "-1,'=1+1", "0,'+1", "1,'-1", "2,'@A1", "3,'\t=1", "4,a=1", '5,""', "6,", ""]
    ]
    assert members(rows[:1], target)["note.csv"] == "id,=v\r\n-1,=1+1\r\n"


def test_a_key_of_minus_zero_is_deleted_as_it_was_sent(rig):
    rig.source.execute("CREATE TABLE level (height float8 PRIMARY KEY); INSERT INTO level VALUES ('-0')")
    del rig.settings["db_type"]
    rig.configure("level", format="csv")
    rig.run()
    rig.source.execute("DELETE FROM level")
    rig.run()
    with zipfile.ZipFile(rig.delivered()[0]) as first, zipfile.ZipFile(rig.delivered()[1]) as second:
        assert first.read("level.csv") == second.read("level.deleted.csv") == b"height\r\n0\r\n"


def test_a_value_longer_than_the_slices_that_it_is_worked_in(rig):
    rig.source.execute("""
        CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, repeat(E'a"\\nb', 2000001)), (2, 'c')
    """)
    rig.configure("t", format="csv")
    assert rig.run() == {"t": 2}
    with zipfile.ZipFile(rig.delivered()[0]) as archive:
        is_right = archive.read("t.csv") == b'id,v\r\n1,"' + b'a""\nb' * 2000001 + b'"\r\n2,c\r\n'
    assert is_right
