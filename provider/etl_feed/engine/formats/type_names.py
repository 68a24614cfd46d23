"""Reads the name of a receiver's type, by a table of the names that its dialect knows."""

import re
from collections.abc import Callable, Mapping
from functools import lru_cache, partial

from etl_feed.engine.formats.column_types import ColumnType, decimal, integer

# A dialect's types by name. A number in a name is the most that may stand there, and is passed to the function.
TypeTable = Mapping[str, ColumnType | Callable[..., ColumnType]]

INTEGER_TYPES: TypeTable = {"smallint": integer(16), "int": integer(32), "integer": integer(32), "bigint": integer(64)}


def decimal_types(precision: int, scale: int | None = None, *, holds_nan: bool = False) -> TypeTable:
    arguments = [f"({precision})", f"({precision},{scale or precision})"]
    return {name + each: partial(decimal, holds_nan=holds_nan) for name in ("decimal", "numeric") for each in arguments}


_ARGUMENT = re.compile(r"(?<=[(,])[0-9]{1,9}")


def tidy(name: str) -> str:
    """A type's name in one spelling, so that `DECIMAL (9, 2)` is `decimal(9,2)`."""
    return re.sub(r" ?([(,]) ?| (\))", r"\1\2", " ".join(name.lower().split()))


@lru_cache(maxsize=1024)  # each tenant's columns are held against all of a dialect's patterns
def _without_numbers(name: str) -> str:
    return _ARGUMENT.sub("0", name)


def parse(name: str, known: TypeTable) -> ColumnType:
    """The type of this tidy name. Raises ValueError with the reason if there is none."""
    bare = _without_numbers(name)
    for pattern, meaning in known.items():
        if _without_numbers(pattern) == bare:
            arguments = [int(number) for number in _ARGUMENT.findall(name)]
            if any(given > int(most) for given, most in zip(arguments, _ARGUMENT.findall(pattern), strict=True)):
                raise ValueError(f"the largest is {pattern}")
            return meaning if isinstance(meaning, ColumnType) else meaning(*arguments)
    raise ValueError("the known types are " + ", ".join(_ARGUMENT.sub("n", pattern) for pattern in known))
