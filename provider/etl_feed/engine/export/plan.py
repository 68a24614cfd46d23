"""A table of the feed, matched with the source's catalog."""

import hashlib
import json
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from etl_feed.engine.database import Database, DatabaseError
from etl_feed.engine.feed import Table, TenantFeed
from etl_feed.engine.formats.base import Format
from etl_feed.engine.model.columns import Kind, Target
from etl_feed.engine.model.errors import EtlFeedError, PermanentError, raise_all
from etl_feed.engine.model.records import Shape
from etl_feed.engine.model.sqltext import all_of, array, identifier, literal
from etl_feed.engine.source.catalog import Relation, SourceColumn, find_relation, match_name, suggestion
from etl_feed.engine.source.secret_columns import secret_columns
from etl_feed.engine.source.types import SourceType, resolve_types
from etl_feed.engine.sync.drift import follow_drift

_TIME_KINDS = (Kind.TIMESTAMPTZ, Kind.TIMESTAMP, Kind.DATE)
# 1.0 and 1.00 are one key, as are 0 and -0.
_ONE_SPELLING = {Kind.DECIMAL: "trim_scale({})", Kind.REAL: "({} + '0')", Kind.DOUBLE: "({} + '0')"}
_TYPES_OF_MANY_SPELLINGS = re.compile(r"interval|jsonb|num(multi)?range|(numeric|real|double precision)\[")


def can_be_mirrored(key_type: str) -> bool:
    """The mirror would take a new spelling for a new key, and delete the row under the old one."""
    return not _TYPES_OF_MANY_SPELLINGS.match(key_type)


def signature(columns: Sequence[SourceColumn]) -> str:
    return hashlib.sha256(str([(column.position, column.name) for column in columns]).encode()).hexdigest()[:8]


def row_hash(columns: Sequence[SourceColumn]) -> str:
    """What stands in for a key: the hash of the source's row, and which columns it covers."""
    row = ", ".join(identifier(column.name) for column in columns)
    return f"ARRAY[md5(ROW({row})::text) || '-{signature(columns)}']::text"


@dataclass(eq=False)
class Link:
    """A foreign key, from the catalog or from `references`, between two tables of the feed."""

    columns: list[str]
    parent: "TablePlan"
    parent_columns: list[str]


@dataclass(eq=False)
class TablePlan:
    table: Table
    relation: Relation
    target: Target
    shape: Shape
    values: dict[str, str]  # by column, the SQL that gives it
    scope: str  # the condition for this tenant's rows
    cursor: SourceColumn | None  # only if it holds a time
    key_is_unique: bool  # by an index
    on_orphan: str
    tenant_column: str | None
    fingerprint: str
    enum_labels: dict[str, str]
    links: list[Link] = field(default_factory=list)

    @property
    def key_values(self) -> list[str]:
        return [self.values[column.name] for column in self.target.key]

    @property
    def key_text(self) -> str:
        """A row's identity in the ledger."""
        return self.key_text_of(self.values) if self.target.key else row_hash(list(self.relation.columns.values()))

    def key_text_of(self, values: Mapping[str, str]) -> str:
        kinds = {column.name: column.kind for column in self.target.key}
        parts = [_ONE_SPELLING.get(kinds[name], "({})").format(values[name]) for name in self.shape.key]
        return f"ARRAY[{', '.join(f'{part}::text' for part in parts)}]::text"

    def columns_to_null(self, link: Link) -> list[str]:
        """For an orphan. A row without a key could not be mended once its parent arrives, so it waits as a reject."""
        if self.on_orphan != "set_null" or not self.target.key:
            return []
        return [name for name in link.columns if name != self.tenant_column and name not in self.shape.key]

    def has_key_in(self, keys: Collection[str]) -> str:
        return f"{self.key_text} = ANY({array(sorted(keys), 'text')})" if keys else "false"

    def lacks_key_in(self, keys: Collection[str]) -> str:
        return f"NOT ({self.has_key_in(keys)})" if keys else "true"

    def query(self, outputs: Iterable[str], *conditions: str) -> str:
        # No alias: the feed's own SQL may name the table.
        return f"SELECT {', '.join(outputs)} FROM {self.relation.sql} WHERE {all_of(self.scope, *conditions)}"


class TablePlanner:
    """Finds all that is wrong with one table before giving up on it."""

    def __init__(self, source: Database, feed: TenantFeed, file_format: Format, table: Table) -> None:
        self._source, self._feed, self._format, self._table = source, feed, file_format, table
        self._relation = find_relation(source, table.name_parts)
        self._problems: list[EtlFeedError] = []

    def plan(self, shape: Shape | None) -> TablePlan:
        table, relation = self._table, self._relation
        once_sent = {name for types in shape.types.values() for name in types} if shape else set()
        expressions = {match_name(name, relation.columns) or name: sql for name, sql in table.expressions.items()}
        available = [*relation.columns, *(name for name in expressions if name not in relation.columns)]
        excluded = self._names("exclude", table.exclude, {*available, *once_sent})
        listed = self._names("columns", table.columns or [], available)
        names = [name for name in dict.fromkeys([*(listed or available), *expressions]) if name not in excluded]
        key = self._key(names, available)
        declared = {
            found: declared_type
            for name, declared_type in table.types_for(self._feed.tenant, self._format.name).items()
            for found in self._names("target_types", [name], {*available, *once_sent})
        }
        cursor, (tenant_column, scope) = self._cursor(), self._scope()
        if "." in table.target and table.target != table.name_parts[-1] and self._feed.format == "sql":
            self._problem("has a dot in its `target`, which names no schema: tables go into the login's default one.")
        raise_all(self._problems)

        raw = {name: f"(\n{expressions[name]}\n)" if name in expressions else identifier(name) for name in names}
        types = self._types(raw, expressions, scope)
        wanted = Target(
            table.target,
            tuple(types[name].column(name, is_key=name in key, declared_type=declared.get(name)) for name in names),
        )
        unsuited = [*self._format.problems(wanted), *self._mirror_problems(wanted)]
        raise_all(PermanentError(f"Table {table.name}: {problem}") for problem in unsuited)
        target, new_shape = follow_drift(
            self._feed,
            table,
            self._format,
            wanted=wanted,
            source_columns=list(relation.columns),
            asked_for={*listed, *expressions, *key},
            ruled_out={*excluded, *(once_sent - set(listed) if listed else ())},
            shape=shape,
            find_secrets=lambda new: secret_columns(self._source, relation, new, scope=scope),
        )
        sent = [column.name for column in target.columns]
        return TablePlan(
            table=table,
            relation=relation,
            target=target,
            shape=new_shape,
            values={name: types[name].value(raw[name]) for name in sent},
            scope=scope,
            cursor=cursor,
            key_is_unique=not set(key) & set(expressions)
            and any(set(unique) <= {*key, tenant_column} for unique in relation.unique_keys),
            on_orphan=table.on_orphan or self._feed.on_orphan,
            tenant_column=tenant_column,
            fingerprint=self._fingerprint(target, expressions, tenant_column),
            enum_labels={oid: label for name in sent for oid, label in types[name].enum_labels.items()},
        )

    def _mirror_problems(self, target: Target) -> list[str]:
        return [
            f"its key column {column.name} is {column.pg_type}, whose equal values can be spelled differently, so "
            "`deletes: mirror` cannot follow it; cast it to text under expressions, or name another key"
            for column in target.key
            if self._table.deletes == "mirror" and not can_be_mirrored(column.pg_type)
        ]

    def _problem(self, text: str) -> None:
        self._problems.append(PermanentError(f"Table {self._table.name} {text}"))

    def _names(self, setting: str, written: Iterable[str], available: Collection[str]) -> list[str]:
        found = []
        for name in written:
            if match := match_name(name, available):
                found.append(match)
            else:
                hint = suggestion(name, available) or f" It has {', '.join(self._relation.columns)}."
                self._problem(f"has no column {name}, which `{setting}` names.{hint}")
        return found

    def _key(self, names: list[str], available: list[str]) -> list[str]:
        if self._table.append_only:
            return []
        if not self._table.key and not self._relation.primary_key:
            self._problem("has no primary key. Name its `key`, or set `append_only: true`.")
        key = self._names("key", self._table.key or self._relation.primary_key, available)
        for name in key:
            if name not in names:
                self._problem(f"leaves out its key column {name}. Send it, or name another `key`.")
        return key

    def _cursor(self) -> SourceColumn | None:
        for name in self._names("cursor", filter(None, [self._table.cursor]), self._relation.columns):
            column = self._relation.columns[name]
            if column.type.kind in _TIME_KINDS:
                return column
            if self._table.max_lateness is not None:
                self._problem(f"has max_lateness, so its cursor must be a timestamp; {name} is {column.type.pg_type}.")
        return None

    def _scope(self) -> tuple[str | None, str]:
        table, feed = self._table, self._feed
        value = literal(feed.value)
        where = table.where_for(value)
        tests = [f"\n{where}\n"] if where else []
        column = None if table.shared else match_name(feed.tenant_column or "", self._relation.columns)
        if column:
            tests.append(f"{identifier(column)} = {value}")
        elif feed.tenant_column and not table.shared and not table.names_tenant:
            self._problem(
                f"has no column {feed.tenant_column}, so every tenant would get all its rows. "
                "Use :tenant in its `where`, or set `shared: true`."
            )
        return column, all_of(*tests)

    def _types(self, raw: dict[str, str], expressions: Collection[str], scope: str) -> dict[str, SourceType]:
        """Also has Postgres check the feed's own SQL, and the rights on all that it reads."""
        try:
            results = self._source.result_types(
                f"SELECT {', '.join(raw.values())} FROM {self._relation.sql} WHERE {scope}"
            )
        except DatabaseError as error:
            if not isinstance(error, PermanentError):
                raise
            way_out = "Check its `where` and `expressions`, the tenant's `value`, and the role's rights."
            if "row-level security" in error.reason:
                way_out = "A policy could hide rows unnoticed: give the role BYPASSRLS, or export a view."
            raise PermanentError(f"Table {self._table.name} cannot be read: {error.reason}. {way_out}") from None
        derived = {name: result for name, result in zip(raw, results, strict=True) if name in expressions}
        resolved = resolve_types(self._source, *zip(*derived.values(), strict=True)) if derived else []
        types = {name: column.type for name, column in self._relation.columns.items()}
        return types | dict(zip(derived, resolved, strict=True))

    def _fingerprint(self, target: Target, expressions: dict[str, str], tenant_column: str | None) -> str:
        """Of all that can bring old rows or values into view. Changing this makes every tenant's tables go whole."""
        positions = {name: column.position for name, column in self._relation.columns.items()}
        columns = sorted(
            [c.name, c.pg_type, c.is_key, c.declared_type, positions.get(c.name), expressions.get(c.name)]
            for c in target.columns
        )
        # Without a key, sending the table again for a changed column would double it.
        facts = [columns if target.key else [], self._table.where, tenant_column, self._feed.value, self._format.name]
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:24]
