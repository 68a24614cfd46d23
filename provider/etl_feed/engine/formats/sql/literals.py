"""Turns COPY text into SQL literals, a whole column of a block at a time, so that no Python runs per ordinary value.

COPY escapes tabs and backspaces in values, and Postgres text cannot hold NUL. So these three are free to be marks.
"""

import re
from binascii import hexlify
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import compress, count
from typing import NamedTuple

COPY_OPTIONS = r"FORMAT text, NULL E'\b'"
NULL = b"\b"

# No client or code page changes these. After /*, even in a literal, FreeTDS's isql sees no more GO.
SAFE_ASCII = bytes(range(0x20, 0x7F)).translate(None, b"'\\$&*")
# For scripts that fix their own encoding.
SAFE_UTF8 = SAFE_ASCII + b"$&*" + bytes(range(0x80, 0x100))

_MOST_PER_BYTE = len(r"\0024")
_PART_BYTES = 100_000
_SAMPLE = 64  # values that tell whether a column repeats itself

# Spells a part of a long value when it is called, so that the whole is never in memory in its longer, spelled form.
Part = Callable[[], bytes]
Value = bytes | memoryview


class Spelled(NamedTuple):
    """`form % value` is a literal, of at most `width` bytes."""

    form: bytes
    values: list[bytes]
    width: int
    nulls: int = 0


@dataclass(frozen=True)
class Plain:
    """Literals of values that need no escaping: numbers, dates, hex."""

    form: bytes
    null: bytes
    width: int | None = None  # of the longest value, where that is known

    def spell(self, values: list[bytes]) -> Spelled:
        if nulls := values.count(NULL):
            return self._finished(self._wrap(b"\t".join(values)), nulls)
        return self._untouched(values)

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

    def _untouched(self, values: list[bytes]) -> Spelled:
        return Spelled(self.form, values, len(self.form) + (self.width or max(map(len, values))))

    def _finished(self, literals: list[bytes], nulls: int) -> Spelled:
        return Spelled(b"%s", literals, max(map(len, literals)), nulls)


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

    def spell(self, values: list[bytes]) -> Spelled:
        joined = b"\t".join(values)
        unsafe = joined.translate(None, self.escaping.safe)
        if len(unsafe) == len(values) - 1:  # only the tabs are left
            return self._untouched(values)
        sample, nulls = values[:_SAMPLE], unsafe.count(NULL)
        if len(set(sample)) * 2 > len(sample):
            return self._finished(self._literals(values, joined, unsafe), nulls)
        # Names of places and kinds repeat, so each is spelled once.
        distinct = list(set(values))
        joined = b"\t".join(distinct)
        literals = self._literals(distinct, joined, joined.translate(None, self.escaping.safe))
        literal_of = dict(zip(distinct, literals, strict=True))
        return Spelled(b"%s", list(map(literal_of.__getitem__, values)), max(map(len, literals)), nulls)

    def _literals(self, values: list[bytes], joined: bytes, unsafe: bytes) -> list[bytes]:
        literals = self._wrap(joined.replace(b"'", b"''"))
        needs_escaping = unsafe.translate(None, b"'" + NULL).split(b"\t")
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
