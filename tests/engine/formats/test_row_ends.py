"""Against Python's csv module, with slices so short that they end anywhere."""

import csv
import io
from unittest.mock import patch

from hypothesis import given, settings
from hypothesis import strategies as st

from etl_feed.engine.formats import row_ends

ROWS = st.lists(st.lists(st.text('a,"\n', max_size=4), max_size=3), min_size=1, max_size=5)


def as_csv(rows, line_end):
    text = io.StringIO()
    csv.writer(text, lineterminator=line_end).writerows(rows)
    return text.getvalue().encode()


@settings(max_examples=300, derandomize=True, database=None, deadline=None)
@given(rows=ROWS, slice_bytes=st.integers(1, 12))
def test_only_the_line_breaks_between_records_change(rows, slice_bytes):
    with patch.object(row_ends, "_SLICE_BYTES", slice_bytes):
        assert b"".join(row_ends.with_crlf(as_csv(rows, "\n"))) == as_csv(rows, "\r\n")
