"""JSON lines in UTF-8: a member `<target>.jsonl` for each table, and `<target>.deleted.jsonl` for deleted keys.

Most readers make every number a double, so bigints and decimals are strings. So is a JSON column, whose `null` would
else be taken for NULL.
"""

import json
from collections.abc import Iterable, Iterator, Sequence

from etl_feed.engine.formats.base import Output, Writer, runs_of_rows
from etl_feed.engine.formats.data_types import ELEMENT, DataFormat, ListOf, array_of, element_of
from etl_feed.engine.formats.members import UNUSABLE_MEMBER_NAMES, MemberWriter
from etl_feed.engine.model.columns import Column, Kind

_AS_STRINGS = ("text", "json", "bigint", "decimal", "numeric")


class JsonLines(DataFormat):
    name = "jsonl"
    has_members = True
    unusable_table_names = UNUSABLE_MEMBER_NAMES

    def select(self, column: Column, value: str) -> str:
        if isinstance(self.column_type(column), ListOf):
            selected = array_of(value, self._scalar(element_of(column), ELEMENT))
        else:
            selected = self._scalar(column, value)
        return f"coalesce(to_json({selected}), 'null')"

    def _scalar(self, column: Column, value: str) -> str:
        selected, receiver_type = super().select(column, value), self.receiver_type(column)
        if column.kind is Kind.BYTES:
            return f"replace(encode({selected}, 'base64'), chr(10), '')"
        if receiver_type == "boolean" or column.kind is Kind.TEXT:  # a cast would drop the blanks of a char(n)
            return selected
        return f"({selected})::text" if receiver_type.startswith(_AS_STRINGS) else selected

    def writer(self, output: Output) -> Writer:
        return JsonLinesWriter(output)


class JsonLinesWriter(MemberWriter):
    suffix = ".jsonl"

    def heading(self, columns: Sequence[Column]) -> bytes:
        return b""

    def records(self, columns: Sequence[Column], block: bytes) -> Iterator[tuple[int, Iterable[bytes]]]:
        names = (json.dumps(column.name, ensure_ascii=False).replace("%", "%%") for column in columns)
        line = ("{" + ",".join(f"{name}:%s" for name in names) + "}\n").encode()
        # JSON has escaped every control character, which left COPY only the backslashes to double.
        cells = block.replace(b"\\\\", b"\\").replace(b"\n", b"\t").split(b"\t")[:-1]
        for run in runs_of_rows(line * (len(cells) // len(columns)) % tuple(cells), self.output):
            yield len(run), [run]


FORMAT = JsonLines
