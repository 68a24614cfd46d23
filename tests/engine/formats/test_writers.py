"""The text of the scripts that spell values as literals. tests/receivers loads them."""

import re
import tracemalloc
from types import SimpleNamespace

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from etl_feed.engine.formats.delimiters import delimiter_problem
from etl_feed.engine.formats.sql.grid import Grid
from etl_feed.engine.model.columns import Target
from etl_feed.engine.model.errors import PermanentError
from tests.engine.formats.writing import DIALECTS, LITERAL_DIALECTS, column, format_of, key, written

NOTES = Target("note", (key(), column("text")))
COPY_ESCAPES = str.maketrans(
    {"\\": r"\\", "\b": r"\b", "\f": r"\f", "\n": r"\n", "\r": r"\r", "\t": r"\t", "\v": r"\v"}
)


@pytest.fixture
def source(postgres):
    return postgres.admin


def read_literal(literal):
    """What a text literal of any dialect means, worked out with none of the product's code."""
    if "NULL" in literal and "'" not in literal:
        return None
    if match := re.fullmatch(r"CAST\(0x(\w*) AS nvarchar\(max\)\)", literal):
        return bytes.fromhex(match[1]).decode("utf-16-le")
    opening, text = re.fullmatch(r"(.*?)'((?:[^']|'')*)'[^']*", literal).groups()
    if opening.endswith("X"):
        return bytes.fromhex(text).decode()
    text = text.replace("''", "'")
    if opening in ("U&", "TO_CHAR(UNISTR("):
        escape = r"\\\+(\w{6})|\\(\w{4})" if opening == "U&" else r"\\(\w{4})"
        text = re.sub(escape, lambda match: chr(int(match[match.lastindex], 16)), text)
    return text.encode("utf-16", "surrogatepass").decode("utf-16")


AWKWARD = st.sampled_from(
    ["\\", "'", "\\x00", "\\u", "\\t", "\\+", "\b", "\t", "\r\n", "%s", "$(", "&", "NULL", "\u0100"]
)
TEXTS = st.lists(AWKWARD | st.characters(min_codepoint=1, codec="utf-8")).map("".join)


@pytest.mark.parametrize("name", LITERAL_DIALECTS)
@settings(max_examples=60, derandomize=True, database=None, deadline=None)
@given(values=st.lists(st.none() | TEXTS, min_size=1, max_size=6))
@example(values=["Café", None, "O'Hare", "", "a\tb"] * 3)
@example(values=["", None, "\\N", "\x10\x01", "a\u0100", "\U0001f600\x7f"])
def test_text_literals_mean_their_values(name, values):
    speller = format_of(name).literals(column("text"))
    cells = [b"\b" if value is None else value.translate(COPY_ESCAPES).encode() for value in values]
    grid = Grid(b"".join(b"%s\t%s\n" % (cell, cell) for cell in cells), [speller, speller])
    rows = [line.split(b"\t") for line in grid.joined([b"", b"\t"], b"\n")[0].tobytes().split(b"\n")[:-1]]
    literals = [first for first, second in rows if first == second]
    assert [read_literal(literal.decode()) for literal in literals] == values
    assert grid.sizes.tolist() == [list(map(len, row)) for row in rows]
    assert name in ("mysql", "sqlite") or all(re.fullmatch(rb"[ -#%-~]+", literal) for literal in literals)
    for value, cell in zip(values, cells, strict=True):
        if value:
            pieces = [piece() for piece in speller.pieces(cell, 70)]
            assert "".join(read_literal(piece.decode()) for piece in pieces) == value
            assert max(map(len, pieces)) <= 70
            assert read_literal(b"".join(part() for part in speller.parts(cell)).decode()) == value


@pytest.mark.parametrize("name", LITERAL_DIALECTS)
def test_rows_keep_their_order_around_long_values_and_across_statements(source, name):
    rows = [
        (number, "é" * 70_000 if number in (100_000, 100_700, 100_701, 101_499) else "x" * 60)
        for number in range(100_000, 101_500)
    ]
    script = written(source, format_of(name), NOTES, rows).script.decode()
    assert [int(number) for number in re.findall(r"(?:\(|SELECT )(10\d{4})\b", script)] == [row[0] for row in rows]


@pytest.mark.parametrize("name", ["mssql", "sybase"])
def test_each_batch_requires_the_one_before(source, name):
    script = written(source, format_of(name), NOTES, [(n, "a") for n in range(500)], deleted=[(1,)]).script.decode()
    *batches, commit, _end = script.partition("BEGIN TRANSACTION")[2].split("\nGO\n")[1:]
    assert len(batches) >= 4
    for step, batch in enumerate(batches):
        assert re.findall(r"step = (\d+)", batch) == [str(step), str(step + 1)]
    assert f"step = {len(batches)}" in commit
    assert "COMMIT" in commit


@pytest.mark.parametrize("name", ["mssql", "sybase"])
def test_no_word_that_starts_a_line_can_be_the_delimiter(source, name):
    target = Target("note", (*NOTES.columns, column("bytea", "b")), added=("v",), widened=("b",))
    rows = [(1, "é" * 70_000, b"a" * 130_000), (2, "a", None)]
    script = written(source, format_of(name), target, rows, deleted=[(1,)], detached=["v"]).script.decode()
    first_words = set(re.findall(r"^\s*([A-Za-z_]+)", script, re.MULTILINE)) - {"GO"}
    assert [word for word in first_words if not delimiter_problem(name, word)] == []


@pytest.mark.parametrize(
    ("name", "delimiter", "hint"),
    [("mssql", "RUN", '-c "RUN"'), ("db2", "@", '-td"@"'), ("mysql", "//", "DELIMITER //"), ("oracle", "/", "")],
)
def test_another_delimiter(source, name, delimiter, hint):
    script = written(source, format_of(name, sql_end_delimiter=delimiter), NOTES, [(1, "a")]).script.decode()
    assert hint in script
    assert re.search(rf"^COMMIT.*\n{delimiter}\n", script, re.MULTILINE)
    assert "\nGO\n" not in script


@pytest.mark.parametrize("name", DIALECTS)
def test_without_create_tables_columns_are_still_added(source, name):
    target = Target("note", NOTES.columns, added=("v",))
    create = re.compile(rb"(?i)CREATE TABLE (IF NOT EXISTS )?.note")
    assert create.search(written(source, format_of(name), target).script)
    script = written(source, format_of(name, create_tables=False), target).script
    assert not create.search(script)
    assert b"ALTER TABLE" in script


def test_the_title_cannot_act_on_a_client(source):
    script = written(source, format_of("mssql"), NOTES, title="acme $(HOME) &x it's;").script
    assert script.startswith(b"-- acme ?(HOME) ?x it?s?.\n-- Load with: sqlcmd ")


def test_wide_oracle_rows_are_broken_into_short_lines(source):
    target = Target("wide", (key(), *(column("text", f"column_{number}_" + "x" * 100) for number in range(60))))
    script = written(source, format_of("oracle"), target, [(1, *["a" * 1690] * 60), (2, *["é" * 2000] * 60)]).script
    assert max(map(len, script.split(b"\n"))) < 2000


def test_db2_appends_what_one_statement_cannot_hold(source):
    files = Target("file", (key(), column("bytea")))
    content = bytes(range(256)) * 5000
    script = written(source, format_of("db2"), files, [(1, content)]).script.decode()
    assert bytes.fromhex("".join(re.findall(r"BX'(\w*)'", script))) == content
    assert max(map(len, script.split(";\n"))) < 2_000_000
    with pytest.raises(PermanentError, match="give the table a key"):
        written(source, format_of("db2"), Target("file", files.columns[1:]), [(content,)])


@pytest.mark.heavy
@pytest.mark.parametrize("name", [*DIALECTS, "csv"])
def test_a_huge_value_is_written_in_little_memory(name):
    writer = format_of(name).writer(
        SimpleNamespace(part_size=None, has_room=lambda size: True, write=lambda *data: None)
    )
    block = (
        b'1,"' + '""é\n'.encode() * 4_000_000 + b'"\n'
        if name == "csv"
        else b"1\t" + r"aé'\n".encode() * 3_300_000 + b"\n"
    )
    tracemalloc.start()
    try:
        with writer.rows(NOTES) as sink:
            sink(block)
        kept, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept < 1_000_000
    assert peak < len(block) * (3 if name == "oracle" else 1)  # SQL*Plus takes it in pieces of a few hundred bytes
