"""Text, lists, choices and amounts, read as people write them."""

import re
from decimal import Decimal
from typing import Annotated, Any, Literal, TypeVar, get_args
from uuid import UUID

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema

from etl_feed.engine.feed.base import is_blank
from etl_feed.engine.feed.problems import quoted, suggestion

T = TypeVar("T")

CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
NUMBER = r"[0-9]{1,15}(?:\.[0-9]{1,9})?"
_BYTES = {"b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "kib": 2**10, "mib": 2**20, "gib": 2**30}


def _as_text(value: object) -> object:
    return str(value) if isinstance(value, int | UUID) and not isinstance(value, bool) else value


def _storable(text: str) -> str:
    if re.search(r"[\0\ud800-\udfff]", text):
        raise ValueError("must be valid Unicode, with no NUL character")
    return text


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("is blank; give it a value, or remove it")
    return text


def _one_line(text: str) -> str:
    if CONTROL_CHARACTER.search(text):
        raise ValueError("must be one line, with no control characters")
    return text


AnyText = Annotated[str, BeforeValidator(_as_text), AfterValidator(_storable)]
Text = Annotated[AnyText, AfterValidator(_not_blank)]
Line = Annotated[Text, AfterValidator(_one_line)]


def matching(pattern: str, rule: str) -> AfterValidator:
    compiled = re.compile(pattern)

    def check(text: str) -> str:
        if not compiled.fullmatch(text):
            raise ValueError(f"{quoted(text)} is not {rule}")
        return text

    return AfterValidator(check)


def _as_list(value: object) -> list[object]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _split_at_commas(value: object) -> list[object]:
    items: list[object] = []
    for item in _as_list(value):
        # Blank pieces are dropped only beside others: a list of blanks must not pass for "all tenants".
        pieces = [piece.strip() for piece in re.split("[,;]", item)] if isinstance(item, str) else []
        items += [piece for piece in pieces if piece] or [item]
    return items


Several = Annotated[list[T], BeforeValidator(_as_list)]
CommaSeparated = Annotated[list[T], BeforeValidator(_split_at_commas)]


def any_case(choices: Any, blank: str | None = None) -> BeforeValidator:
    """Accept a Literal's words in any letter case."""
    words = get_args(choices)

    def choose(value: object) -> str:
        word = blank if is_blank(value) else str(value).strip().lower()
        if word is None or word not in words:
            hint = suggestion(word or "", words, otherwise="use one of them")
            raise ValueError(f"{quoted(word or '')} is not one of {', '.join(words)}; {hint}")
        return word

    return BeforeValidator(choose)


_DbType = Literal["mssql", "oracle", "db2", "sybase", "postgres", "mysql", "sqlite"]
DB_TYPES = get_args(_DbType)
_OnOrphan = Literal["send", "reject", "set_null"]
_Format = Literal["sql", "csv", "jsonl", "parquet"]
_Upload = Literal["rename", "direct"]
_OnSchemaChange = Literal["fail", "ignore", "add"]
_Deletes = Literal["ignore", "mirror"]
_Layout = Literal["steps", "compact", "mapped"]

DbType = Annotated[_DbType, any_case(_DbType, blank="mssql")]
OnOrphan = Annotated[_OnOrphan, any_case(_OnOrphan)]
FileFormat = Annotated[_Format, any_case(_Format)]
Upload = Annotated[_Upload, any_case(_Upload)]
OnSchemaChange = Annotated[_OnSchemaChange, any_case(_OnSchemaChange)]
Deletes = Annotated[_Deletes, any_case(_Deletes)]
_RowSecurity = Literal["refuse", "apply"]
RowSecurity = Annotated[_RowSecurity, any_case(_RowSecurity)]
Layout = Annotated[_Layout, any_case(_Layout)]


def _whole_number(value: object) -> object:
    # pydantic would read True as 1, and "10.000", which is ten thousand in much of the world, as 10.
    if isinstance(value, bool) or (isinstance(value, str) and "." in value):
        raise ValueError("must be a whole number, in digits alone")
    return value


def unambiguous(number: str) -> Decimal:
    if re.fullmatch(r"[1-9][0-9]{0,2}\.[0-9]{3}", number):
        raise ValueError(f"{number} may have a decimal point or a thousands separator; use digits alone")
    return Decimal(number)


def _size(value: object) -> int:
    found = re.fullmatch(rf"({NUMBER}) ?([a-z]*)", str(value).strip().lower())
    if not found or not (found[2] in _BYTES or found[0].isdigit()):
        raise ValueError(f"{quoted(value)} is not a size; write it as 10 MB, 500 kB or 8 MiB")
    size = int(unambiguous(found[1]) * _BYTES[found[2] or "b"])
    if size < 1:
        raise ValueError("must be at least one byte")
    return size


def _percentage(value: object) -> str:
    found = re.fullmatch(rf"({NUMBER}) ?%", str(value).strip())
    if not found or Decimal(found[1]) > 100:
        raise ValueError(f"{quoted(value)} is not a percentage from 0% to 100%, such as 0.5%")
    return f"{found[1]}%"


def _count_or_percentage(value: object) -> int | str:
    text = str(value).strip()
    if text.endswith("%"):
        return _percentage(text)
    if not re.fullmatch("[0-9]{1,15}", text):
        raise ValueError(f"{quoted(value)} is neither a count, such as 10, nor a percentage, such as 0.5%")
    return int(text)


def written_as(*json_types: str, examples: list[object]) -> WithJsonSchema:
    return WithJsonSchema({"anyOf": [{"type": name} for name in json_types], "examples": examples})


_DIGITS_ALONE = BeforeValidator(_whole_number)

Parallelism = Annotated[int, Field(ge=1, le=32), _DIGITS_ALONE]
Retries = Annotated[int, Field(ge=0, le=1000), _DIGITS_ALONE]
Positive = Annotated[int, Field(ge=1, le=10**15), _DIGITS_ALONE]
Size = Annotated[int, BeforeValidator(_size), written_as("string", "integer", examples=["10 MB"])]
Percentage = Annotated[str, BeforeValidator(_percentage), written_as("string", examples=["50%"])]
CountOrPercentage = Annotated[
    int | str, BeforeValidator(_count_or_percentage), written_as("string", "integer", examples=[10, "0.5%"])
]
