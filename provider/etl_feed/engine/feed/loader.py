"""Reads a feed file, and traces each problem to its line."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from etl_feed.engine.feed.document import MAX_BYTES, Node, Unreadable, parse
from etl_feed.engine.feed.models import Feed
from etl_feed.engine.feed.names import ARMOUR
from etl_feed.engine.feed.problems import InvalidSettings, KeyPath, Problem, listing
from etl_feed.engine.feed.settings import OLD_SPELLINGS, Job
from etl_feed.engine.feed.sql import has_line_comment
from etl_feed.engine.model.errors import FeedError

_SPELLINGS = {**OLD_SPELLINGS, **Job.spellings}
_VARIABLE = re.compile(r"\$\{(?:([A-Za-z_]\w*)(?::-([^{}]*))?\})?", re.ASCII)


def load_feed(path: str | os.PathLike[str]) -> Feed:
    """Read a feed file. Raises one FeedError that gives the file, line and key of every problem."""
    file = Path(path)
    try:
        with file.open("rb") as stream:
            root, located = parse(stream.read(MAX_BYTES + 1))
    except OSError as error:
        raise FeedError(f"{file}: cannot read this feed file: {error.strerror}") from None
    except Unreadable as error:
        raise FeedError(f"{file}:{error.line}: {error}") from None
    if not isinstance(root.content, dict):
        raise FeedError(f"{file}:{root.line}: a feed file holds `key: value` pairs, such as `name: expenses`")

    values = root.as_text()
    folder = file.absolute().parent
    problems = list(_interpret(root.pairs, values, folder))
    for place, nodes, settings in _entries(root, values, "tenants"):
        problems += [problem.under(*place) for problem in _interpret(nodes, settings, folder)]
    for place, nodes, _ in _entries(root, values, "tables"):
        problems += [problem.under(*place) for problem in _swallowed_sql(nodes)]
    if "tenants_from" in root.pairs:
        problems += [problem.under("tenants_from") for problem in _swallowed_sql(root.pairs["tenants_from"].pairs)]
    try:
        feed = Feed.model_validate(values)
    except InvalidSettings as error:
        problems += [*error.problems, *_hidden_behind(list(error.problems), values)]
    if not problems and not located:
        return feed

    located += dict.fromkeys(_locate(root, problem) for problem in problems)
    lines = [f"{file}:{line}: {problem}" for line, problem in sorted(located, key=lambda entry: entry[0])]
    raise FeedError(lines[0] if len(lines) == 1 else listing(lines, file.name))


def _entries(root: Node, values: dict[str, Any], key: str) -> Iterator[tuple[KeyPath, dict[str, Node], Any]]:
    """The path, nodes and values of each tenant, or of each table."""
    if listed := root.pairs.get(key):
        if isinstance(listed.content, list):
            for index, entry in enumerate(listed.content):
                yield (key, index), entry.pairs, values[key][index]
        else:
            yield (key, 0), listed.pairs, values[key]


def _swallowed_sql(table: dict[str, Node]) -> Iterator[Problem]:
    """Once YAML has joined the lines, a comment would silently hide the conditions after it."""
    pieces: dict[KeyPath, Node] = {(key,): table[key] for key in ("where", "query") if key in table}
    if "expressions" in table:
        pieces |= {("expressions", column): node for column, node in table["expressions"].pairs.items()}
    for path, node in pieces.items():
        with suppress(ValueError):  # the model refuses SQL that cannot be scanned
            if node.folded and has_line_comment(str(node.content)):
                yield Problem(
                    path, "YAML joins these lines, so the -- comment would hide the rest; start them with `|`"
                )


def _interpret(nodes: dict[str, Node], settings: dict[str, Any], folder: Path) -> Iterator[Problem]:
    """Apply to `settings` what holds in a file, but not for a model that is built in Python."""
    for key, node in nodes.items():
        name, value = OLD_SPELLINGS.get(key, key), settings[key]
        if name in ("id", "csv_null") and node.is_null:
            settings[key] = node.content  # here, NULL is a word like any other
        elif name == "value" and (node.is_null or not str(value).strip()):
            yield Problem((key,), "is blank or null; put the text in quotes, or remove the key to use the `id`")
        elif name == "job" and "arguments" in node.pairs:
            value["arguments"] = node.pairs["arguments"].as_json()
        elif name == "pgp_public_key" and isinstance(value, str) and value.strip() and ARMOUR not in value:
            settings[key] = str(folder / value)
        elif name == "export_location" and isinstance(value, str):
            try:
                settings[key] = _VARIABLE.sub(_variable, value)
            except ValueError as error:
                settings[key] = "/"  # so that it is not refused a second time
                yield Problem((key,), str(error))


def _variable(found: re.Match[str]) -> str:
    name, default = found.groups()
    if name is None:
        raise ValueError("write a variable as ${NAME} or ${NAME:-default}")
    value: str | None = os.environ.get(name) or default
    if value is None:
        raise ValueError(f"the environment variable {name} is not set; set it, or write ${{{name}:-/a/default}}")
    return value


def _hidden_behind(problems: list[Problem], values: dict[str, Any]) -> list[Problem]:
    """The rules between settings run only on valid values. Take the bad ones out, to hear of the rest now."""
    spoilt: set[str] = set()
    for problem in problems:
        if key := _remove(values, problem.path):
            spoilt |= {_SPELLINGS.get(key, key), *re.findall(r"`(\w+)[`:]", problem.message)}
    try:
        Feed.model_validate(values)
    except InvalidSettings as error:
        # What mentions a removed setting may be there only because of its removal.
        return [problem for problem in error.problems if spoilt.isdisjoint(re.findall(r"\w+", str(problem)))]
    return []


def _remove(values: Any, path: KeyPath) -> str | None:
    """Remove the setting that the path runs through, at the top, in a tenant or in a table, and return its key."""
    if len(path) > 2 and path[0] in ("tables", "tenants"):
        entries = values[path[0]]
        values, path = entries[int(path[1])] if isinstance(entries, list) else entries, path[2:]
    elif not path or path[0] in ("tables", "tenants", "tenants_from"):
        return None
    key = _written(values, str(path[0]))
    values.pop(key, None)
    return key


def _written(mapping: dict[str, Any], name: str) -> str:
    return name if name in mapping else next((key for key in mapping if _SPELLINGS.get(key) == name), name)


def _locate(root: Node, problem: Problem) -> tuple[int, Problem]:
    """The line of the problem's key, or of the nearest thing around it, and the problem with its keys as written."""
    node, path = root, list(problem.path)
    for position, step in enumerate(path):
        if isinstance(step, int):
            if isinstance(node.content, list):  # else one value stands for a list of one
                node = node.content[min(step, len(node.content) - 1)]
        elif (key := _written(node.pairs, step)) in node.pairs:
            node, path[position] = node.pairs[key], key
        else:
            break
    return node.line, Problem(tuple(path), problem.message)
