"""Turns COPY text into SQL literals, many values at a time.

COPY escapes tabs and backspaces in values, and Postgres text cannot hold NUL. So these three are free to be marks.
"""

import re
from binascii import hexlify
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import compress, count

COPY_OPTIONS = r"FORMAT text, NULL E'\b'"
NULL = b"\b"

# No client or code page changes these. After /*, even in a literal, FreeTDS's isql sees no more GO.
SAFE_ASCII = bytes(range(0x20, 0x7F)).translate(None, b"'\\$&*")
# For scripts that fix their own encoding.
SAFE_UTF8 = SAFE_ASCII + b"$&*" + bytes(range(0x80, 0x100))

_MOST_PER_BYTE = len(r"\0024")
_PART_BYTES = 100_000

# Spells a part of a long value when it is called, so that the whole is never in memory in its longer, spelled form.
Part = Callable[[], bytes]
Value = bytes | memoryview


@dataclass(frozen=True)
class Plain:
    """Literals of values that need no escaping: numbers, dates, hex."""

    form: bytes
    null: bytes

    @property
    def safe(self) -> bytes:
        """The bytes that stand in `form` as COPY writes them."""
        return SAFE_UTF8

    def spell(self, values: list[bytes]) -> list[bytes]:
        return self._wrap(b"\t".join(values))

    def pieces(self, value: Value, limit: int) -> list[Part]:
        """Literals of at most `limit` bytes, which make up a long value."""
        size = (limit - len(self.form)) // 2 * 2  # hex digits stay in pairs
        return [partial(_spell, self.form, bytes, part) for part in _cut(value, size)]

    def parts(self, value: Value) -> list[Part]:
        """One literal for a long value, a part at a time."""
        return _in_parts(self.form, bytes, value)

    def _wrap(self, joined: bytes) -> list[bytes]:
        before, after = self.form.split(b"%s")
        literals = before + joined.replace(b"\t", after + b"\t" + before) + after
        return (literals.replace(self.form % NULL, self.null) if NULL in joined else literals).split(b"\t")


@dataclass(frozen=True)
class Escaping:
    """How a dialect writes text that holds more than `safe` bytes and quotes."""

    safe: bytes
    form: bytes
    encode: Callable[[bytes], bytes]  # from UTF-8 values between NULs, to their escaped forms between tabs

    def literals(self, values: bytes) -> list[bytes]:
        before, after = self.form.split(b"%s")
        return (before + self.encode(values).replace(b"\t", after + b"\t" + before) + after).split(b"\t")


@dataclass(frozen=True, kw_only=True)
class Escaped(Plain):
    """Literals of any text."""

    escaping: Escaping

    @property
    def safe(self) -> bytes:
        return self.escaping.safe

    def spell(self, values: list[bytes]) -> list[bytes]:
        joined = b"\t".join(values)
        literals = self._wrap(joined.replace(b"'", b"''"))
        needs_escaping = joined.translate(None, self.safe + b"'" + NULL).split(b"\t")
        if odd := b"\0".join(compress(values, needs_escaping)):
            escaped = self.escaping.literals(_undo_copy_escapes(odd))
            for row, literal in zip(compress(count(), needs_escaping), escaped, strict=True):
                literals[row] = literal
        return literals

    def pieces(self, value: Value, limit: int) -> list[Part]:
        if not _has_other(value, self.escaping.safe):
            return super().pieces(value, limit)
        parts = _cut(value, (limit - len(self.escaping.form)) // _MOST_PER_BYTE)
        return [partial(_spell, self.escaping.form, self._escape, part) for part in parts]

    def parts(self, value: Value) -> list[Part]:
        if _has_other(value, self.escaping.safe + b"'"):
            return _in_parts(self.escaping.form, self._escape, value)
        return _in_parts(self.form, lambda part: part.replace(b"'", b"''"), value)

    def _escape(self, part: bytes) -> bytes:
        return self.escaping.encode(_undo_copy_escapes(part))


def _has_other(value: Value, allowed: bytes) -> bool:
    return re.search(b"[^" + re.escape(allowed) + b"]", value) is not None


def _cut(value: Value, size: int) -> Iterator[memoryview]:
    """Never inside a character, or one of COPY's escapes."""
    whole, start = memoryview(value), 0
    while start < len(whole):
        end = min(start + size, len(whole))
        while end < len(whole) and whole[end] & 0xC0 == 0x80:
            end -= 1
        end -= (end - start - len(bytes(whole[start:end]).rstrip(b"\\"))) % 2
        yield whole[start:end]
        start = end


def _spell(form: bytes, encode: Callable[[bytes], bytes], part: Value) -> bytes:
    return form % encode(bytes(part))


def _in_parts(form: bytes, encode: Callable[[bytes], bytes], value: Value) -> list[Part]:
    before, after = form.split(b"%s")
    return [lambda: before, *(partial(_spell, b"%s", encode, part) for part in _cut(value, _PART_BYTES)), lambda: after]


def _undo_copy_escapes(text: bytes) -> bytes:
    """COPY's escapes are a subset of Python's, and Latin-1 carries the other bytes through."""
    return text.decode("unicode_escape").encode("latin-1") if b"\\" in text else text


def utf8_hex(values: bytes) -> bytes:
    return _hex(values, unit=1)


def utf16_hex(values: bytes) -> bytes:
    return _hex(values.decode().encode("utf-16-le"), unit=2)


def _hex(values: bytes, unit: int) -> bytes:
    # Blanks between the units keep the zeros of two neighbours from being taken for a NUL.
    return hexlify(values, b" ", unit).replace(b"00" * unit, b"\t").translate(None, b" ")


_PYTHON_TO_SQL_ESCAPES = [
    (rb"\\", rb"\005c"),
    (rb"\t", rb"\0009"),
    (rb"\n", rb"\000a"),
    (rb"\r", rb"\000d"),
    (rb"\x00", b"\t"),
    (rb"\x", rb"\00"),
    (rb"\u", b"\\"),
    (rb"\U00", rb"\+"),
    (b"$", rb"\0024"),
    (b"&", rb"\0026"),
    (b"*", rb"\002a"),
    (b"'", b"''"),
]


def unicode_escapes(values: bytes) -> bytes:
    r"""The escapes of standard SQL's U&'...': \00e9 and \+01f600."""
    text = values.decode().encode("unicode_escape")
    for python, sql in _PYTHON_TO_SQL_ESCAPES:
        text = text.replace(python, sql)
    return text
