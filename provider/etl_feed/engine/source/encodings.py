"""Text that a database lets in, but cannot give out as UTF-8. One such value would fail its table's whole COPY."""

from functools import cache

from psycopg2.extensions import encodings

from etl_feed.engine.model.columns import Kind
from etl_feed.engine.model.sqltext import literal

UNCHECKED = "SQL_ASCII"  # takes any bytes. As the target of a conversion, it leaves them as they are
KINDS_WITH_TEXT = (Kind.TEXT, Kind.JSON, Kind.ARRAY, Kind.OTHER)

_MORE = r"[\x80-\xbf]"
_UTF8_LETTERS = (
    r"[\x01-\x7f]",
    rf"[\xc2-\xdf]{_MORE}",
    rf"(?:\xe0[\xa0-\xbf]|[\xe1-\xec\xee\xef]{_MORE}|\xed[\x80-\x9f]){_MORE}",
    rf"(?:\xf0[\x90-\xbf]|[\xf1-\xf3]{_MORE}|\xf4[\x80-\x8f]){_MORE}{_MORE}",
)
_UTF8 = f"^(?:{'|'.join(_UTF8_LETTERS)})*$"


def has_no_utf8(encoding: str, value: str) -> str | None:
    """A condition, or none if the encoding lets in no such text. In these encodings, a pattern's letters are bytes."""
    text = f'({value})::text COLLATE "C"'
    if encoding == UNCHECKED:
        return f"{text} !~ {literal(_UTF8)}"
    unassigned = _unassigned_bytes(encoding)
    return f"{text} ~ {literal(f'[{unassigned}]')}" if unassigned else None


@cache
def _unassigned_bytes(encoding: str) -> str:
    if not encoding.startswith(("WIN", "LATIN", "ISO_8859")):
        return ""
    letters = bytes(range(256)).decode(encodings[encoding], "replace")
    return "".join(rf"\x{byte:x}" for byte, letter in enumerate(letters) if letter == "\N{REPLACEMENT CHARACTER}")
