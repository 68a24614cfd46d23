"""Sources that are not in UTF-8."""

from contextlib import closing

import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from etl_feed.engine.model.errors import PermanentError
from etl_feed.engine.source.encodings import has_no_utf8
from tests.engine.sync.observing import moved, open_rejects, read_from

TEXTS = "SELECT id, note FROM expense ORDER BY id"


def in_utf8(database, statement):
    with closing(database.connect(autocommit=True)) as opened:
        opened.set_client_encoding("UTF8")
        opened.cursor().execute(statement)


def raw(text):
    """These bytes as text, unconverted."""
    return f"convert_from('\\x{text.hex()}', getdatabaseencoding())"


@pytest.fixture
def source_in(rig, database):
    def make(encoding):
        read_from(rig, database(encoding=encoding))
        in_utf8(
            rig.source,
            """CREATE TABLE expense (id text PRIMARY KEY, note varchar(20), tags text[], more json, "größe" int);
               INSERT INTO expense VALUES ('ä', 'Café', '{ü}', '"ö"', 1), ('b', 'plain', NULL, NULL, 2)""",
        )
        return rig.source

    return make


@pytest.mark.parametrize(("encoding", "stray"), [("SQL_ASCII", b"Caf\xe9"), ("WIN1252", b"a\x81")])
def test_a_stray_byte_makes_one_reject_that_goes_once_it_is_mended(rig, source_in, encoding, stray):
    source = source_in(encoding)
    source.execute(
        f"INSERT INTO expense (id, note, tags) VALUES ('c', {raw(stray)}, NULL), ('d', '', ARRAY[{raw(stray)}])"
    )
    rig.configure(max_rejects=2)
    assert [moved(rig), moved(rig)] == [(2, 0), (0, 0)]
    assert len(open_rejects(rig)) == 2
    source.execute("UPDATE expense SET note = 'mended' WHERE id = 'c'")
    assert moved(rig) == (1, 0)
    rig.load()
    assert rig.receiver.query(TEXTS) == [("b", "plain"), ("c", "mended"), ("ä", "Café")]
    assert rig.received("SELECT \"größe\" FROM expense WHERE tags[1] = 'ü' AND more::text = '\"ö\"'") == [1]


@pytest.mark.parametrize(
    "output", [{"format": "csv", "db_type": None}, {"db_type": "oracle"}, {"db_type": "mssql"}], ids=str
)
def test_the_default_limit_stops_the_run_with_table_key_and_column(rig, source_in, output):
    source_in("SQL_ASCII").execute(f"INSERT INTO expense VALUES ('c', {raw(bytes([0xE9]) * 15)})")
    rig.configure({"name": "expense", "exclude": ["größe"]})
    rig.settings = {name: value for name, value in (rig.settings | output).items() if value}
    message = rig.fail().message
    assert all(part in message for part in ("expense", "(id)=(c)", "note", "UTF-8")), message


@pytest.mark.parametrize(("encoding", "stray"), [("SQL_ASCII", b"Caf\xe9"), ("WIN1252", b"a\x81")])
def test_text_that_is_read_in_binary_is_converted_and_checked_too(rig, source_in, encoding, stray):
    source_in(encoding).execute(f"INSERT INTO expense VALUES ('c', {raw(stray)})")
    rig.settings.pop("db_type")
    rig.configure(format="parquet", max_rejects=1)
    assert moved(rig) == (2, 0)
    [row] = pq.read_table(rig.delivered()[0], filters=[("größe", "=", 1)]).to_pylist()
    assert list(row.values()) == ["ä", "Café", ["ü"], '"ö"', 1]


def test_a_row_without_a_key_is_a_reject_too(rig, source_in):
    source = source_in("SQL_ASCII")
    source.execute(f"CREATE TABLE log (line text); INSERT INTO log VALUES ('fine'), ({raw(bytes([0xE9]))})")
    rig.configure("log", max_rejects=1)
    assert [moved(rig), moved(rig)] == [(1, 0), (0, 0)]
    assert rig.received("SELECT line FROM log") == ["fine"]


def test_a_stray_byte_in_a_key_stops_the_run_with_table_and_key(rig, source_in):
    source_in("SQL_ASCII").execute(f"INSERT INTO expense VALUES ({raw('Café'.encode('latin-1'))})")
    rig.configure(max_rejects=5)
    outcome = rig.fail()
    assert isinstance(outcome.error, PermanentError)
    assert r"Table expense has the key (id)=(Caf\xe9)" in outcome.message


def test_a_latin_1_source_takes_the_feeds_own_text(rig, source_in):
    source_in("LATIN1")
    rig.configure({"name": "expense", "where": "note = 'Café'"})
    rig.run()
    assert rig.received("SELECT id || note FROM expense") == ["äCafé"]


def test_the_check_agrees_with_pythons_decoder(database):
    edges = [0x01, 0x0A, 0x7F, 0x80, 0x8F, 0x90, 0x9F, 0xA0, 0xBF, 0xC1, 0xC2, 0xDF, 0xE0, 0xED, 0xEF, 0xF0, 0xF4, 0xF5]
    letters = st.characters(min_codepoint=1, codec="utf-8").map(str.encode)
    pieces = st.lists(st.sampled_from(edges), max_size=4).map(bytes) | letters
    with closing(database(encoding="SQL_ASCII").connect(autocommit=True)) as source:

        @settings(derandomize=True, max_examples=500, deadline=None, database=None)
        @given(st.lists(pieces, max_size=3).map(b"".join))
        def agrees(text):
            cursor = source.cursor()
            cursor.execute(f"SELECT {has_no_utf8('SQL_ASCII', raw(text))}")
            assert cursor.fetchone() == (text.decode(errors="replace").encode() != text,)

        agrees()
