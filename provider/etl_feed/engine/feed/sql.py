"""Just enough of Postgres's lexical rules to read table names, and to keep an author's SQL inside its brackets."""

import re
from collections.abc import Iterator
from typing import Annotated

from pydantic import AfterValidator

from etl_feed.engine.feed.problems import quoted
from etl_feed.engine.feed.values import Text

MAX_NAME_BYTES = 63  # Postgres cuts longer names short, and might then find another table
TENANT = ":tenant"

_LETTER = r"(?:[A-Za-z_]|[^\x00-\x7f])"
_WORD = rf"{_LETTER}(?:{_LETTER}|[0-9$])*+"
_TOKEN = re.compile(
    rf"""
      (?P<blank>\s+)
    | (?P<comment>--[^\r\n]*|/\*)
    | [Ee]'(?:[^'\\]|\\.|'')*+' | '[^']*' | "[^"]*"
    | (?P<tag>\$(?:{_LETTER}(?:{_LETTER}|[0-9])*+)?\$) .*? (?P=tag)
    | (?P<unclosed>[Ee]?' | " | \$(?:{_LETTER}(?:{_LETTER}|[0-9])*+)?\$)
    | :: | :?{_WORD} | .
    """,
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_COMMENT_EDGE = re.compile(r"/\*|\*/")
_NAME_PART = r'"(?:[^"]|"")++"|[^".\s](?:[^".]*[^".\s])?'
_TABLE_NAME = re.compile(rf"(?:({_NAME_PART})\.)?({_NAME_PART})")


def _tokens(sql: str) -> Iterator[re.Match[str]]:
    """Everything but white space. A string, a quoted name or a comment is one token."""
    position = 0
    while token := _TOKEN.match(sql, position):
        if token["unclosed"]:
            raise ValueError(f"the quote that opens {quoted(sql[position:])} is never closed")
        position = _comment_end(sql, position) if token[0] == "/*" else token.end()
        if not token["blank"]:
            yield token


def _comment_end(sql: str, start: int) -> int:
    depth = 0
    for edge in _COMMENT_EDGE.finditer(sql, start):
        depth += 1 if edge[0] == "/*" else -1
        if depth == 0:
            return edge.end()
    raise ValueError(f"the comment {quoted(sql[start:])} is never closed")


def _expression(sql: str) -> str:
    tokens = [token[0] for token in _tokens(sql) if not token["comment"]]
    if not tokens:
        raise ValueError("holds only a comment; give an SQL expression, or remove it")
    if tokens[0].upper() == "WHERE":
        raise ValueError("must be the condition alone; remove the word WHERE")
    if ";" in tokens:
        raise ValueError("must be one SQL expression; remove the `;`")
    awaited: list[str] = []
    for token in tokens:
        if token in ("(", "["):
            awaited.append(")" if token == "(" else "]")
        elif token in (")", "]") and (not awaited or awaited.pop() != token):
            raise ValueError(f"has a `{token}` that closes no bracket")
    if awaited:
        raise ValueError(f"lacks a closing `{awaited[-1]}`")
    return sql


def _query(sql: str) -> str:
    """Without its closing `;`."""
    tokens = [token for token in _tokens(sql) if not token["comment"]]
    if tokens and tokens[-1][0] == ";":
        sql = sql[: tokens.pop().start()]
    if not tokens or any(token[0] == ";" for token in tokens):
        raise ValueError("must be one SELECT")
    return _expression(sql)


def names_tenant(sql: str) -> bool:
    return any(token[0] == TENANT for token in _tokens(sql))


def has_line_comment(sql: str) -> bool:
    return any(token[0].startswith("--") for token in _tokens(sql))


def bind_tenant(sql: str, literal: str) -> str:
    pieces: list[str] = []
    position = 0
    for token in _tokens(sql):
        if token[0] == TENANT:
            # In `LIKE:tenant`, the E of an E'...' literal would join the word before it.
            gap = " " if sql[token.start() - 1 : token.start()].isalnum() else ""
            pieces += [sql[position : token.start()], gap, literal]
            position = token.end()
    return "".join(pieces) + sql[position:]


def name_parts(name: str) -> tuple[str, ...]:
    found = _TABLE_NAME.fullmatch(name)
    if not found:
        raise ValueError(
            f"{quoted(name)} must be `table` or `schema.table`; put a part that holds a dot in double quotes"
        )
    return tuple(
        _short_enough(part[1:-1].replace('""', '"') if part.startswith('"') else part)
        for part in found.groups()
        if part
    )


def _table_name(name: str) -> str:
    name_parts(name)
    return name


def _short_enough(name: str) -> str:
    if len(name.encode()) > MAX_NAME_BYTES:
        raise ValueError(f"{quoted(name)} is longer than the {MAX_NAME_BYTES} bytes that a name in Postgres can have")
    return name


Expression = Annotated[Text, AfterValidator(_expression)]
TableName = Annotated[Text, AfterValidator(_table_name)]
ColumnName = Annotated[Text, AfterValidator(_short_enough)]
Query = Annotated[Text, AfterValidator(_query)]
