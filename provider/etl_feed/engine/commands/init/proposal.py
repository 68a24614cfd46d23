"""Reading a database's catalog, and proposing tables and tenants."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from etl_feed.engine.commands.init.ownership import Ownership, Scope
from etl_feed.engine.database import Database
from etl_feed.engine.export.plan import can_be_mirrored
from etl_feed.engine.model.columns import Kind
from etl_feed.engine.model.errors import FeedError
from etl_feed.engine.model.sqltext import identifier
from etl_feed.engine.source.catalog import Relation, describe, match_name, suggestion

MAX_TENANTS = 1000
_MANY_TENANTS = 20

# Partitions and heirs are read through their parent.
_TABLES = """
    SELECT c.oid, n.nspname, c.relname, has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT')
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'p') AND n.nspname !~ '^pg_' AND n.nspname NOT IN ('information_schema', 'etl_feed')
      AND NOT EXISTS (SELECT FROM pg_inherits WHERE inhrelid = c.oid)
      AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e')
    ORDER BY 2, 3
"""
_OWNERS = "org|organi[sz]ation|company|workspace|account|client|customer|store|shop|merchant|team|site"
# In each list, the first pattern that matches wins.
_TENANT_COLUMNS = ("tenant(_?(id|key|code|uuid))?", f"({_OWNERS})_?id")
_CURSORS = (".*(updat|modif|chang).*", ".*(creat|insert).*", ".*")
_SECRET = re.compile("password|passwd|secret|token|api_?key|card_?number", re.IGNORECASE)


@dataclass
class ProposedTable:
    settings: dict[str, Any]
    remarks: list[str] = field(default_factory=list)


@dataclass
class Proposal:
    tenant_column: str | None = None
    tables: list[ProposedTable] = field(default_factory=list)
    undecided: list[ProposedTable] = field(default_factory=list)  # nothing says whose their rows are
    tenants: dict[str, str] = field(default_factory=dict)  # each id's value
    notes: list[str] = field(default_factory=list)  # what the feed's author must know before the first run


def propose(
    source: Database, *, schemas: Sequence[str] = (), tenant_column: str | None = None, single_tenant: bool = False
) -> Proposal:
    proposal = Proposal()
    relations = _relations(source, schemas, proposal.notes)
    column = None if single_tenant else _tenant_column(relations, tenant_column, proposal.notes)
    scopes, ownership = {relation.oid: Scope(None) for relation in relations}, None
    if column:
        keywords = {word for (word,) in source.rows("SELECT word FROM pg_get_keywords() WHERE catcode <> 'U'")}
        ownership = Ownership(relations, column, keywords)
        holders = [(relation, column) for relation in relations if column in relation.columns]
        values = _values(source, [ownership.register] if ownership.register else holders, proposal.notes)
        proposal.tenant_column, proposal.tenants, scopes = column, _tenant_ids(column, values), ownership.scopes
    names = Counter(relation.name.casefold() for relation in relations)
    for relation in relations:
        table = _table(relation, scopes.get(relation.oid), name_is_taken=names[relation.name.casefold()] > 1)
        if parents := ownership and ownership.parents_that_may_be_absent(relation):
            table.remarks.append(
                f"Its rows may point to rows of {' and '.join(parents)} that the tenant does not get: see `on_orphan`."
            )
        (proposal.tables if relation.oid in scopes else proposal.undecided).append(table)
    if secrets := [f"{t.settings['name']}.{name}" for t in proposal.tables for name in t.settings.get("exclude", ())]:
        proposal.notes.append(f"Columns that look secret are excluded: {', '.join(secrets)}.")
    if proposal.undecided:
        left_out = ", ".join(table.settings["name"] for table in proposal.undecided)
        proposal.notes.append(f"These tables are commented out, since nothing says whose their rows are: {left_out}.")
    return proposal


def _relations(source: Database, schemas: Sequence[str], notes: list[str]) -> list[Relation]:
    found = source.rows(_TABLES)
    present = {row[1] for row in found}
    wanted = {match_name(schema, present) or schema for schema in schemas} or present
    for schema in wanted - present:
        raise FeedError(f"There is no table in a schema {schema} of {source.label}.{suggestion(schema, present)}")
    found = [row for row in found if row[1] in wanted]
    described = [describe(source, oid, schema, name) for oid, schema, name, readable in found if readable]
    relations = [relation for relation in described if relation.columns]
    if not relations:
        raise FeedError(f"There is no table that this role may read in {source.label}. Grant it SELECT.")
    if barred := [f"{schema}.{name}" for _, schema, name, readable in found if not readable]:
        notes.append(f"These tables are left out, since this role may not read them: {', '.join(barred)}.")
    return relations


def _tenant_column(relations: Sequence[Relation], asked_for: str | None, notes: list[str]) -> str | None:
    counts = Counter(name for relation in relations for name in relation.columns)
    if asked_for is not None:
        if found := match_name(asked_for, counts):
            return found
        raise FeedError(f"No table has a column {asked_for}.{suggestion(asked_for, counts)}")
    if guess := _first_match(_TENANT_COLUMNS, [name for name, _ in counts.most_common()]):
        notes.append(f"The tenant column {guess} is a guess. If it is wrong, start again with --tenant-column.")
    else:
        notes.append("No column looks like a tenant's, so one tenant gets all rows. Else, give --tenant-column.")
    return guess


def _values(source: Database, holders: Sequence[tuple[Relation, str]], notes: list[str]) -> list[str]:
    each = [f"SELECT DISTINCT {identifier(column)}::text FROM {relation.sql}" for relation, column in holders]
    rows = source.rows(
        f"SELECT v FROM ({' UNION '.join(each)}) t (v) WHERE v ~ '\\S' ORDER BY length(v), v LIMIT {MAX_TENANTS + 1}"
    )
    if len(rows) > MAX_TENANTS:
        notes.append(f"Only the first {MAX_TENANTS:,} tenants are listed. Is this the right tenant column?")
    elif len(rows) > _MANY_TENANTS:
        notes.append(f"All {len(rows):,} values of the tenant column are tenants. Delete those that need no file.")
    if not rows:
        notes.append("The tenant column holds no value yet, so the one tenant is an example.")
    return [value for (value,) in rows[:MAX_TENANTS]] or ["1"]


def _tenant_ids(column: str, values: Sequence[str]) -> dict[str, str]:
    stem = _slug(re.sub("_?id$", "", column, flags=re.IGNORECASE)) or "tenant"
    tenants: dict[str, str] = {}
    for value in values:
        wanted = _slug(value)
        if not wanted[:1].isalpha() or wanted == "roll_up":
            wanted = f"{stem}_{wanted}".rstrip("_")
        tenant, number = wanted, 1
        while tenant in tenants:
            number += 1
            tenant = f"{wanted}_{number}"
        tenants[tenant] = value
    return tenants


def _slug(text: str) -> str:
    return re.sub("[^a-z0-9-]+", "_", text.lower()).strip("_-")[:40]


def _table(relation: Relation, scope: Scope | None, *, name_is_taken: bool) -> ProposedTable:
    parts = (part if re.fullmatch(r"\w+", part) else identifier(part) for part in (relation.schema, relation.name))
    table = ProposedTable({"name": ".".join(parts)}, [scope.reason] if scope and scope.reason else [])
    settings, columns = table.settings, relation.columns
    if name_is_taken:
        settings["target"] = f"{relation.schema}_{relation.name}"
    whole_keys = (key for key in relation.unique_keys if all(columns[name].not_null for name in key))
    key = relation.primary_key or next(whole_keys, [])
    if not key:
        settings["append_only"] = True
        table.remarks.append("It has no key, so a changed row arrives as a new one. If you can, name a `key` instead.")
    elif not relation.primary_key:
        settings["key"] = key
    if cursor := _cursor(relation):
        settings["cursor"] = cursor
    texts = [name for name, column in columns.items() if column.type.kind in (Kind.TEXT, Kind.BYTES)]
    secrets = [name for name in texts if _SECRET.search(name) and name not in key]
    if 0 < len(secrets) < len(columns):
        settings["exclude"] = secrets
    if key and all(can_be_mirrored(columns[name].type.pg_type) for name in key):
        settings["deletes"] = "mirror"
    if scope is None:
        settings["shared"] = True
    elif scope.where:
        if scope.by_reference:
            table.remarks.append("If every tenant may see all its rows, replace `where` with `shared: true`.")
        settings["where"] = scope.where
    return table


def _cursor(relation: Relation) -> str | None:
    kinds = {name: column.type.kind for name, column in relation.columns.items()}
    times = [name for name, kind in kinds.items() if kind in (Kind.TIMESTAMPTZ, Kind.TIMESTAMP)]
    dates = [name for name, kind in kinds.items() if kind == Kind.DATE]
    return _first_match(_CURSORS, times) or _first_match(_CURSORS[:-1], dates)


def _first_match(patterns: Sequence[str], names: Sequence[str]) -> str | None:
    return next((name for pattern in patterns for name in names if re.fullmatch(pattern, name, re.IGNORECASE)), None)
