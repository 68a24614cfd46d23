"""One table's entry in the feed file."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from etl_feed.engine.commands.init.ownership import Scope
from etl_feed.engine.model.columns import Kind
from etl_feed.engine.model.secret_names import words
from etl_feed.engine.model.sqltext import identifier
from etl_feed.engine.source.catalog import Relation

# The whole name, since `password_changed_at` does not move with the rest of its row.
_UPDATE_STAMP = re.compile(
    r"(row|record|sys)?(date|time|ts|dt)?(last)?(updated?|modified|modify|modification|changed?|write)"
    r"(at|on|date|time|datetime|timestamp|ts|dt)?(utc|gmt)?|mtime"
)


@dataclass
class ProposedTable:
    settings: dict[str, Any]
    remarks: list[str] = field(default_factory=list)
    barred: list[str] = field(default_factory=list)  # the columns that the role may not read
    is_secret: bool = False  # it cannot go without a secret: each of its keys has one, or nothing else is there


def propose_table(
    relation: Relation, scope: Scope | None, secrets: Mapping[str, str], *, name_is_taken: bool
) -> ProposedTable:
    parts = (part if re.fullmatch(r"\w+", part) else identifier(part) for part in (relation.schema, relation.name))
    table = ProposedTable({"name": ".".join(parts)}, [scope.reason] if scope and scope.reason else [])
    settings, columns = table.settings, relation.columns
    if name_is_taken:
        settings["target"] = f"{relation.schema}_{relation.name}"
    whole_keys = [key for key in relation.unique_keys if all(columns[name].not_null for name in key)]
    keys = list(filter(None, [relation.primary_key, *whole_keys]))
    key = min(keys, key=lambda key: any(name in secrets for name in key), default=[])
    _key_settings(table, relation, key)
    if cursor := _update_stamp(relation):
        settings["cursor"] = cursor
    if secrets:
        table.is_secret = any(name in secrets for name in key) or len(secrets) == len(columns)
        table.remarks.append(f"Looks secret: {', '.join(f'{name} ({why})' for name, why in secrets.items())}.")
    if len(secrets) < len(columns) and (excluded := [name for name in secrets if name not in key]):
        settings["exclude"] = excluded
    if scope is None:
        settings["where"] = "whose_column = :tenant"  # fails until a person decides
    elif scope.where:
        if scope.by_reference:
            table.remarks.append("If every tenant may see all its rows, replace `where` with `shared: true`.")
        settings["where"] = scope.where
    return table


def _key_settings(table: ProposedTable, relation: Relation, key: list[str]) -> None:
    """How the receiver follows rows that change or go."""
    if not key:
        table.remarks.append(
            "It has no key, so it is replaced whole when a row changes or goes. Name a `key` if you can; "
            "for a log that only gains rows, set `append_only: true`."
        )
    elif key != relation.primary_key:
        table.settings["key"] = key


def _update_stamp(relation: Relation) -> str | None:
    own_name = words(relation.name).removesuffix("s")
    for kinds in ((Kind.TIMESTAMPTZ, Kind.TIMESTAMP), (Kind.DATE,)):
        for name, column in relation.columns.items():
            spelled = words(name).removeprefix(f"{own_name}_").replace("_", "")
            if column.type.kind in kinds and _UPDATE_STAMP.fullmatch(spelled):
                return name
    return None
