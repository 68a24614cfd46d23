"""Reading a database's catalog, and proposing tables and tenants."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from etl_feed.engine.commands.init.ownership import Ownership, Scope
from etl_feed.engine.commands.init.queries import TenantQuery, TenantSchemas, tenant_schemas
from etl_feed.engine.commands.init.tables import ProposedTable, propose_table
from etl_feed.engine.commands.init.tenants import (
    find_query,
    find_tenant_column,
    has_sure_tenant_column,
    list_tenants,
    namesakes,
)
from etl_feed.engine.database import Database
from etl_feed.engine.model.errors import FeedError
from etl_feed.engine.model.sqltext import identifier
from etl_feed.engine.source.catalog import Relation, describe, match_name, suggestion
from etl_feed.engine.source.secret_columns import secret_columns

# Partitions and heirs are read through their parent.
_TABLES = """
    SELECT c.oid, n.nspname, c.relname,
           has_schema_privilege(n.oid, 'USAGE') AND has_any_column_privilege(c.oid, 'SELECT'),
           row_security_active(c.oid)
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'p') AND n.nspname !~ '^pg_' AND n.nspname NOT IN ('information_schema', 'etl_feed')
      AND NOT EXISTS (SELECT FROM pg_inherits WHERE inhrelid = c.oid)
      AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e')
    ORDER BY 2, 3
"""


@dataclass
class Proposal:
    tenant_column: str | None = None
    tables: list[ProposedTable] = field(default_factory=list)
    undecided: list[ProposedTable] = field(default_factory=list)  # nothing says whose their rows are
    secret: list[ProposedTable] = field(default_factory=list)
    tenants: dict[str, str] = field(default_factory=dict)  # each id's value
    query: TenantQuery | None = None  # in place of `tenants`
    notes: list[str] = field(default_factory=list)  # what the feed's author must know before the first run

    @property
    def withheld(self) -> list[str]:
        """The columns, and the whole tables, that look secret."""
        columns = [
            f"{table.settings['name']}.{name}"
            for table in self.tables
            for name in table.settings.get("exclude", ())
            if name not in table.barred
        ]
        return [*columns, *(table.settings["name"] for table in self.secret)]


def propose(
    source: Database, *, schemas: Sequence[str] = (), tenant_column: str | None = None, single_tenant: bool = False
) -> Proposal:
    proposal = Proposal()
    found = _tables(source, schemas)
    if not (single_tenant or tenant_column) and (own := tenant_schemas(source, (row[1:3] for row in found))):
        # One schema stands for all, of which there may be thousands.
        notes, copies = list[str](), {*own.names[1:]}
        relations = _relations(source, [row for row in found if row[1] not in copies], notes)
        if not has_sure_tenant_column([relation for relation in relations if relation.schema == own.names[0]]):
            return _propose_for_schemas(source, relations, own, Proposal(query=own.query, notes=notes))
    whole = {relation.oid: relation for relation in _relations(source, found, proposal.notes)}
    relations = [relation.granted_part for relation in whole.values()]
    column = None if single_tenant else find_tenant_column(source, relations, tenant_column, proposal.notes)
    scopes, ownership = {relation.oid: Scope(None) for relation in relations}, None
    if column:
        others = namesakes(relations, column)
        _note(proposal.notes, f"These tables are left out, since their {column} means something else", others)
        relations = [relation for relation in relations if relation not in others]
        keywords = {word for (word,) in source.rows("SELECT word FROM pg_get_keywords() WHERE catcode <> 'U'")}
        ownership = Ownership(relations, column, keywords)
        proposal.tenant_column, scopes = column, ownership.scopes
        proposal.query = find_query(source, relations, column, ownership.register)
        if not proposal.query:
            proposal.tenants = list_tenants(source, relations, column, ownership.register, proposal.notes)
        _note(
            proposal.notes,
            "A tenant's rows point to rows that have no tenant (NULL), which nobody gets. If all may see those, list "
            "the table again, with another `target`, `shared: true` and a `where` that picks them",
            [pointer for pointer, query in ownership.pointers_to_nobodys_rows() if source.value(query)],
        )
    names = Counter(relation.name.casefold() for relation in relations)
    for relation in relations:
        is_taken = names[relation.name.casefold()] > 1
        table = _table(source, whole[relation.oid], scopes.get(relation.oid), name_is_taken=is_taken)
        if parents := ownership and ownership.parents_that_may_be_absent(relation):
            table.remarks.append(
                f"Its rows may point to rows of {' and '.join(parents)} that the tenant does not get: see `on_orphan`."
            )
        group = proposal.tables if relation.oid in scopes else proposal.undecided
        (proposal.secret if table.is_secret else group).append(table)
    _note_what_is_held_back(proposal)
    return proposal


def _propose_for_schemas(
    source: Database, relations: list[Relation], own: TenantSchemas, proposal: Proposal
) -> Proposal:
    proposal.notes.append(
        f"{len(own.names):,} schemas have the same tables, so each is taken for a tenant's, and {own.names[0]} was "
        "read for all. If that is wrong, start again with --tenant-column, --single-tenant or --schema."
    )
    names = {relation.name.casefold() for relation in relations if relation.schema == own.names[0]}
    for relation in relations:
        is_own = relation.schema == own.names[0]
        is_taken = not is_own and relation.name.casefold() in names
        table = _table(source, relation, Scope(None) if is_own else None, name_is_taken=is_taken)
        if is_own:
            table.settings["name"] = relation.name if relation.name.isidentifier() else identifier(relation.name)
        (proposal.secret if table.is_secret else proposal.tables if is_own else proposal.undecided).append(table)
    _note_what_is_held_back(proposal)
    return proposal


def _table(source: Database, whole: Relation, scope: Scope | None, *, name_is_taken: bool) -> ProposedTable:
    relation = whole.granted_part
    secrets = secret_columns(source, relation, relation.columns)
    table = propose_table(relation, scope, secrets, name_is_taken=name_is_taken)
    if barred := [name for name in whole.columns if name not in relation.columns]:
        table.barred = barred
        table.settings["exclude"] = [*table.settings.get("exclude", ()), *barred]
        table.remarks.append(f"This role may not read {', '.join(barred)}.")
    return table


def _note_what_is_held_back(proposal: Proposal) -> None:
    if not proposal.tables:
        raise FeedError(
            f"No table is left to send, since these look secret: {', '.join(proposal.withheld)}. "
            "Give another --schema or --tenant-column, or write the feed file yourself."
        )
    found = f"Withheld, since they look secret: {', '.join(proposal.withheld)}." if proposal.withheld else ""
    proposal.notes.append(
        f"{found or 'No column looks secret.'} This is a guess, from names and a sample of the values: "
        "put whatever else a tenant must not see under `exclude`."
    )
    undecided = [table.settings["name"] for table in proposal.undecided]
    _note(proposal.notes, "These tables are commented out, since nothing says whose their rows are", undecided)


def _note(notes: list[str], text: str, things: Sequence[object]) -> None:
    if things:
        notes.append(f"{text}: {', '.join(map(str, things))}.")


def _tables(source: Database, schemas: Sequence[str]) -> list[tuple[Any, ...]]:
    found = source.rows(_TABLES)
    present = {row[1] for row in found}
    wanted = {match_name(schema, present) or schema for schema in schemas} or present
    for schema in wanted - present:
        raise FeedError(f"There is no table in a schema {schema} of {source.label}.{suggestion(schema, present)}")
    return [row for row in found if row[1] in wanted]


def _relations(source: Database, found: Sequence[tuple[Any, ...]], notes: list[str]) -> list[Relation]:
    relations, barred, guarded = [], [], []
    for oid, schema, name, readable, has_policy in found:
        if not readable:
            barred.append(f"{schema}.{name}")
        elif has_policy:
            guarded.append(f"{schema}.{name}")
        elif (relation := describe(source, oid, schema, name)).columns:
            relations.append(relation)
    if not relations:
        right = "BYPASSRLS, since row-level security hides rows from it" if guarded else "SELECT"
        raise FeedError(f"There is no table that this role may read in {source.label}. Grant it {right}.")
    _note(notes, "These tables are left out, since this role may not read them", barred)
    _note(
        notes,
        "These tables need `row_security: apply`, and are left out, since they have row-level security and this role "
        "lacks BYPASSRLS",
        guarded,
    )
    return relations
