"""Quoting for the queries that we send to Postgres."""

from collections.abc import Iterable

BINARY_COPY = "FORMAT binary"


def identifier(*parts: str) -> str:
    return ".".join('"' + part.replace('"', '""') + '"' for part in parts)


def literal(value: object) -> str:
    """An untyped literal, which Postgres reads as the type of whatever it is compared with."""
    return "E'" + str(value).replace("\\", "\\\\").replace("'", "''") + "'"


def array(values: Iterable[object], element_type: str) -> str:
    elements = ",".join('"' + str(value).replace("\\", "\\\\").replace('"', '\\"') + '"' for value in values)
    return f"{literal('{' + elements + '}')}::{element_type}[]"


def all_of(*tests: str) -> str:
    return _join("AND", tests, neutral="true", decisive="false")


def any_of(*tests: str) -> str:
    return _join("OR", tests, neutral="false", decisive="true")


def _join(operator: str, tests: Iterable[str], *, neutral: str, decisive: str) -> str:
    kept = [test for test in tests if test != neutral]
    if decisive in kept:
        return decisive
    return "(" + f" {operator} ".join(f"({test})" for test in kept) + ")" if kept else neutral
