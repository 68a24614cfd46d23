"""Tenants that a query gives. Customers may have typed its values, so each row is checked as in a feed file."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from etl_feed.engine.feed.base import is_blank
from etl_feed.engine.feed.names import ARMOUR, MAX_ID_LENGTH
from etl_feed.engine.feed.problems import InvalidSettings, Problem, describe, quoted
from etl_feed.engine.feed.tenant import Tenant
from etl_feed.engine.model.errors import FeedError

MAX_TENANTS = 50_000

Row = Mapping[str, Any]

_ONLY_IN_THE_FILE = ("job", "export_location", "sql_end_delimiter")  # a program, a local path, and SQL
_BLANK_COUNTS = ("csv_null", "csv_delimiter")
_NO_ID = "is NULL or blank"


def check_columns(columns: Sequence[str], feed: str) -> None:
    problems = [] if "id" in columns else [Problem(("id",), "is required; name a column so, as in `slug AS id`")]
    names = Counter(Tenant.spellings.get(column, column) for column in columns)
    for name, count in names.items():
        if name not in Tenant.model_fields:
            problems.append(Problem((name,), Tenant._unknown_key(name)))
        elif name in _ONLY_IN_THE_FILE:
            problems.append(Problem((name,), "cannot come from a query; set it in the feed file"))
        elif count > 1:
            problems.append(Problem((name,), "is in the query twice; keep one"))
    if problems:
        raise FeedError(describe(problems, f"The query in `tenants_from` of {feed}"))


def read_rows(rows: Iterable[Row], listed: Collection[Tenant]) -> tuple[list[Tenant], dict[str, list[Problem]]]:
    """The tenants, and by id what is wrong with some.

    A bad row keeps its sound columns, so that no other tenant can take its rows or its folder meanwhile.
    """
    read = [_read(row) for row in rows]
    taken, uses = {tenant.id.lower() for tenant in listed}, Counter(tenant.id.lower() for tenant, _ in read)
    tenants: dict[str, Tenant] = {}
    refused: dict[str, list[Problem]] = {}
    for tenant, problems in read:
        if tenant.id.lower() in taken:
            problems.append(Problem(("id",), "is also under `tenants`; leave it out of the query"))
            # So that the listed tenant goes on: the row gets nothing, so it can be mixed up with nobody.
            tenant = Tenant.model_construct(id=f"{tenant.id} (queried)", local_only=True, source_schema=None)
        elif uses[tenant.id.lower()] > 1 and not any(problem.path == ("id",) for problem in problems):
            problems.append(Problem(("id",), "is in several rows, letter case aside"))
        tenants[tenant.id] = tenant
        if problems:
            refused[tenant.id] = problems
    return list(tenants.values()), refused


def _read(row: Row) -> tuple[Tenant, list[Problem]]:
    given = {Tenant.spellings.get(name, name): value for name, value in row.items()}
    # Forms store an empty text for what nobody filled in. It must not switch off a setting such as the feed's key.
    values = {name: value for name, value in given.items() if _is_given(name, value)}
    problems = list(_unfit(given, values))
    try:
        tenant = Tenant.model_validate(values)
    except InvalidSettings as error:
        named = {problem.path[0] for problem in problems}
        problems += [problem for problem in error.problems if problem.path[0] not in named]
    if not problems:
        return tenant, []
    spoilt = {problem.path[0] for problem in problems}
    sound = Tenant.model_validate({"id": "x"} | {name: value for name, value in values.items() if name not in spoilt})
    label = _label(values.get("id")) if "id" in spoilt else sound.id
    # What it would inherit in their place could be another tenant's.
    nowhere: Row = {"id": label, "value": f"({label})", "sftp_conn_id": None, "remote_dir": None, "email": []}
    nowhere = {**nowhere, "destination": None, "destination_conn_id": None}
    return sound.model_copy(update={name: nowhere[name] for name in nowhere if name in spoilt}), problems


def _is_given(name: str, value: object) -> bool:
    return value is not None and (name in _BLANK_COUNTS or not is_blank(value))


def _unfit(given: Row, values: Row) -> Iterator[Problem]:
    if "id" not in values:
        yield Problem(("id",), _NO_ID)
    if "value" in given and "value" not in values:  # its id could be another customer's value
        yield Problem(("value",), f"{_NO_ID}; give every row one, or leave the column out to use the `id`")
    if "pgp_public_key" in values and ARMOUR not in str(values["pgp_public_key"]):
        yield Problem(("pgp_public_key",), "must be an armoured public key block; a query can name no file")


def _label(bad_id: object) -> str:
    """What to call a row that has no usable id. It is no tenant's id, and harmless in a path."""
    shown = re.sub(r"[^\w .@-]", "?", quoted(bad_id).strip("'\""))[: MAX_ID_LENGTH // 2]
    return "(no id)" if bad_id is None else f"{shown} (bad id)"
