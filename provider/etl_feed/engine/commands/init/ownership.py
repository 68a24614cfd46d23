"""Which of a table's rows are a tenant's, as far as the tenant column and the foreign keys tell."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from etl_feed.engine.model.sqltext import identifier
from etl_feed.engine.source.catalog import Relation

# A table that many others point to would get a filter that nobody can read.
_LONGEST_WHERE = 2000


@dataclass(frozen=True)
class Scope:
    where: str | None  # none where the tenant column is enough
    reason: str = ""
    by_reference: bool = False  # the rows are nobody's, and the tenant gets those that its own rows point to
    owner: "Edge | None" = None  # the key that leads to a row's tenant
    takes_nobodys: bool = False  # also the rows in which that key is NULL, if its own rows point to them


@dataclass(frozen=True)
class Edge:
    child: Relation
    columns: list[str]
    parent: Relation
    parent_columns: list[str]

    @property
    def is_optional(self) -> bool:
        return not all(self.child.columns[name].not_null for name in self.columns)


class Ownership:
    """`scopes` is by table, and lacks the tables of which nothing can be told."""

    def __init__(self, relations: Sequence[Relation], tenant_column: str, keywords: Collection[str]) -> None:
        self._column, self._keywords = tenant_column, keywords
        self._all_edges = list(_edges(relations))
        self._edges = [edge for edge in self._all_edges if edge.parent is not edge.child]
        self.scopes = {relation.oid: Scope(None) for relation in relations if tenant_column in relation.columns}
        self.register = self._find_register()
        if self.register and self.register[0].oid not in self.scopes:
            relation, key = self.register
            self.scopes[relation.oid] = Scope(f"{self._name(key)} = :tenant", "This is the list of tenants.")
        while self._adopt_children():
            pass
        self.scopes = {relation: self._with_nobodys_rows(scope) for relation, scope in self.scopes.items()}
        self._visited = set(self.scopes)
        for relation in relations:
            self._adopt_parent(relation)

    def parents_that_may_be_absent(self, relation: Relation) -> list[str]:
        """The tables that it points to, of which a tenant does not surely get every row that it needs."""
        scope = self.scopes.get(relation.oid)
        if scope and not scope.where:
            return []
        edges = [edge for edge in self._edges if edge.child is relation and edge.parent.oid in self.scopes]
        if scope:
            edges = [edge for edge in edges if edge != scope.owner and not self.scopes[edge.parent.oid].by_reference]
        return sorted({edge.parent.name for edge in edges})

    def pointers_to_nobodys_rows(self) -> Iterator[tuple[str, str]]:
        """Each foreign key to a table whose rows may lack a tenant, and a query for whether it leads to such a row."""
        for edge in self._all_edges:
            scope, empty = self.scopes.get(edge.child.oid), self._may_lack_tenant_in(edge.parent)
            if scope and empty and edge != scope.owner and not self.scopes[edge.parent.oid].takes_nobodys:
                pairs = zip(edge.columns, edge.parent_columns, strict=True)
                tests = [f"c.{identifier(ours)} = p.{identifier(theirs)}" for ours, theirs in pairs]
                tests += [f"c.{identifier(name)} IS NOT NULL" for name in self._may_lack_tenant_in(edge.child)]
                tests.append(f"({' OR '.join(f'p.{identifier(name)} IS NULL' for name in empty)})")
                yield (
                    f"{edge.child}.{'+'.join(edge.columns)} to {edge.parent}",
                    f"SELECT EXISTS (SELECT FROM {edge.child.sql} c, {edge.parent.sql} p WHERE {' AND '.join(tests)})",
                )

    def _may_lack_tenant_in(self, relation: Relation) -> list[str]:
        """The columns that say whose a row is, and may be NULL."""
        scope = self.scopes.get(relation.oid)
        names = scope.owner.columns if scope and scope.owner else relation.columns.keys() & {self._column}
        return [name for name in names if not relation.columns[name].not_null]

    def _find_register(self) -> tuple[Relation, str] | None:
        """The table and column that the tenant column points to."""
        targets = {
            (edge.parent.oid, edge.parent_columns[0]): edge.parent
            for edge in self._edges
            if edge.columns == [self._column]
        }
        if len(targets) != 1:
            return None
        [((_, key), relation)] = targets.items()
        return relation, key

    def _adopt_children(self) -> bool:
        """A row belongs to the tenant of the row that it points to. Keys that cannot be NULL are followed first."""
        ways = [edge for edge in self._edges if edge.parent.oid in self.scopes and edge.child.oid not in self.scopes]
        for edge in [edge for edge in ways if not edge.is_optional] or ways:
            if edge.child.oid in self.scopes:
                continue
            reason = f"A row goes to the tenant of its {edge.parent.name}."
            if edge.is_optional:
                reason += f" Where {', '.join(edge.columns)} is NULL, it goes to nobody."
            self.scopes[edge.child.oid] = Scope(
                self._among(edge.columns, edge.parent, edge.parent_columns), reason, owner=edge
            )
        return bool(ways)

    def _with_nobodys_rows(self, scope: Scope) -> Scope:
        """A key that may be NULL need not be what ties a row to its tenant: the tenant's rows may point to it."""
        if not (scope.owner and scope.owner.is_optional):
            return scope
        ways = [
            edge
            for edge in self._edges
            if edge.parent is scope.owner.child and (user := self.scopes.get(edge.child.oid)) and edge != user.owner
        ]
        needed, users = self._pointed_to(ways)
        if not needed:
            return scope
        lacks_owner = " OR ".join(f"{self._name(name)} IS NULL" for name in scope.owner.columns)
        return replace(
            scope,
            where=f"{scope.where}\nOR ({lacks_owner}) AND ({needed})",
            reason=f"{scope.reason.removesuffix('.')}, but to those that need it for {users}.",
            takes_nobodys=True,
        )

    def _adopt_parent(self, relation: Relation) -> None:
        """A table such as `address` may hold every tenant's rows, so each gets only those that it needs."""
        if relation.oid in self._visited:
            return
        self._visited.add(relation.oid)
        ways = [edge for edge in self._edges if edge.parent is relation]
        for edge in ways:
            self._adopt_parent(edge.child)
        where, users = self._pointed_to([edge for edge in ways if edge.child.oid in self.scopes])
        if where:
            self.scopes[relation.oid] = Scope(where, f"Only the rows that the tenant needs for {users}.", True)

    def _pointed_to(self, ways: Sequence[Edge]) -> tuple[str, str]:
        """The test for the rows that these keys lead to, or none if it is too long; and the keys' tables."""
        where = "\nOR ".join(self._among(edge.parent_columns, edge.child, edge.columns) for edge in ways)
        return where if len(where) <= _LONGEST_WHERE else "", ", ".join(dict.fromkeys(edge.child.name for edge in ways))

    def _among(self, columns: Sequence[str], other: Relation, other_columns: Sequence[str]) -> str:
        # Qualified, since a column that the other table loses would silently be taken from the outer one.
        table = self._name(other.name)
        theirs = ", ".join(f"{table}.{self._name(column)}" for column in other_columns)
        ours = ", ".join(map(self._name, columns))
        condition = self.scopes[other.oid].where or f"{table}.{self._name(self._column)} = :tenant"
        condition = condition.replace("\n", "\n  ")
        query = f"SELECT {theirs} FROM {self._name(other.schema)}.{table} WHERE"
        query += f"\n  {condition}" if "SELECT" in condition else f" {condition}"
        return f"{ours if len(columns) == 1 else f'({ours})'} IN ({query})"

    def _name(self, name: str) -> str:
        return name if re.fullmatch("[a-z_][a-z0-9_]*", name) and name not in self._keywords else identifier(name)


def _edges(relations: Sequence[Relation]) -> Iterator[Edge]:
    by_oid = {relation.oid: relation for relation in relations}
    for child in relations:
        keys = [key for key in child.foreign_keys if set(key.columns) <= set(child.columns)]
        for key in sorted(keys, key=lambda key: child.columns[key.columns[0]].position):
            if parent := by_oid.get(key.parent_oid):
                yield Edge(child, key.columns, parent, key.parent_columns)
