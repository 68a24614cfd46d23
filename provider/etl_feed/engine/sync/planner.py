"""Matching the feed's tables with the source's catalog, the format, and the tables that the receiver has."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from etl_feed.engine.database import Database, DatabaseError
from etl_feed.engine.feed import Table, TenantFeed
from etl_feed.engine.formats.base import Format
from etl_feed.engine.model.columns import Kind, Target
from etl_feed.engine.model.errors import EtlFeedError, PermanentError, raise_all
from etl_feed.engine.model.records import Shape
from etl_feed.engine.model.sqltext import all_of, identifier, literal
from etl_feed.engine.source import links
from etl_feed.engine.source.catalog import Relation, SourceColumn, find_relation, find_relations, match_name, suggestion
from etl_feed.engine.source.plan import TablePlan
from etl_feed.engine.source.secret_columns import secret_columns
from etl_feed.engine.source.snapshot import lock_waits_explained
from etl_feed.engine.source.types import SourceType, resolve_types
from etl_feed.engine.source.volatility import differs_each_run
from etl_feed.engine.sync.drift import follow_drift
from etl_feed.engine.sync.fitting import fit_for_use
from etl_feed.engine.sync.known_plans import KnownPlans
from etl_feed.engine.sync.renames import follow_renames, with_places

_TIME_KINDS = (Kind.TIMESTAMPTZ, Kind.TIMESTAMP, Kind.DATE)


@dataclass(frozen=True)
class FeedPlan:
    tables: list[TablePlan]  # parents first
    cycles: list[list[str]]


def plan_tables(
    source: Database,
    feed: TenantFeed,
    file_format: Format,
    shapes: Mapping[str, Shape],
    ruled_on: Mapping[str, set[str]],
    *,
    in_snapshot: bool = False,
) -> FeedPlan:
    plans, problems = [], []
    with lock_waits_explained(source) if not in_snapshot else source.transaction():
        known = KnownPlans(feed)
        relations = find_relations(source, [table.name_parts for table in feed.tables])
        for table, relation in zip(feed.tables, relations, strict=True):
            try:
                planner = TablePlanner(source, feed, file_format, table, relation)
                plans.append(planner.recall_or_plan(known, shapes.get(table.target), ruled_on.get(table.target)))
            except PermanentError as problem:
                if in_snapshot:  # a failed query has ended the transaction
                    raise
                problems.append(problem)
        problems += [] if in_snapshot else _unreadable(source, plans)
    by_name = {plan.table.name: plan for plan in reversed(plans)}
    for plan in plans:
        plan.links, plan.heirs = links.catalog_links(plan, plans), links.heirs(plan, plans)
        for reference in plan.table.references:
            try:
                if reference.table in by_name:
                    plan.links.append(links.declared_link(plan, reference, by_name[reference.table]))
            except PermanentError as problem:
                problems.append(problem)
    raise_all(problems)
    planned = FeedPlan(*links.parents_first(plans))
    if feed.script_creates_tables:
        fit_for_use(planned.tables, file_format, shapes)
    return planned


def _unreadable(source: Database, plans: Sequence[TablePlan]) -> list[PermanentError]:
    """Has Postgres check the feed's own SQL, and the rights on all that it reads: in one go, unless that fails."""
    queries, problems = [plan.query(plan.values.values()) for plan in plans], []
    with suppress(PermanentError):
        source.execute("; ".join(["SELECT", *(f"{query} LIMIT 0" for query in queries)]))
        return []
    for plan, query in zip(plans, queries, strict=True):
        try:
            _result_types(source, plan.table, query)
        except PermanentError as problem:
            problems.append(problem)
    return problems


def _result_types(source: Database, table: Table, query: str) -> list[tuple[int, int]]:
    try:
        return source.result_types(query)
    except DatabaseError as error:
        if not isinstance(error, PermanentError):
            raise
        way_out = "Check its `where` and `expressions`, the tenant's `value`, and the role's rights."
        if "row-level security" in error.reason:
            way_out = (
                "A policy could hide rows unnoticed. If the tenant is to get just the rows that it shows this "
                "role, set `row_security: apply`; else give the role BYPASSRLS."
            )
        raise PermanentError(f"Table {table.name} cannot be read: {error.reason}. {way_out}") from None


class TablePlanner:
    """Finds all that is wrong with one table before giving up on it."""

    def __init__(
        self, source: Database, feed: TenantFeed, file_format: Format, table: Table, relation: Relation | None
    ) -> None:
        self._source, self._feed, self._format, self._table = source, feed, file_format, table
        self._relation = relation or find_relation(source, table.name_parts)
        self._problems: list[EtlFeedError] = []
        self._has_read_rows = False

    def recall_or_plan(self, known: KnownPlans, shape: Shape | None, ruled_on: Collection[str] | None) -> TablePlan:
        key = known.key(self._table, self._relation, shape, ruled_on)
        if plan := known.get(key, self._scope()[1]):
            raise_all(self._problems)
            return plan
        self._problems.clear()
        plan = self.plan(shape, ruled_on)
        if not (self._has_read_rows or self._table.expressions):  # their types are not in the table's catalog entry
            known.add(key, plan)
        return plan

    def plan(self, shape: Shape | None, ruled_on: Collection[str] | None) -> TablePlan:
        table, relation = self._table, self._relation
        expressions = {match_name(name, relation.columns) or name: sql for name, sql in table.expressions.items()}
        available = [*relation.columns, *(name for name in expressions if name not in relation.columns)]
        if shape:
            given_up = {match_name(name, shape.at_receiver(shape.sent)) or name for name in table.exclude}
            shape = follow_renames(shape, relation, taken={*available, *given_up})
        once_sent = {name for types in shape.types.values() for name in types} if shape else set()
        excluded = self._names("exclude", table.exclude, {*available, *once_sent})
        listed = self._names("columns", table.columns or [], available)
        names = [name for name in dict.fromkeys([*(listed or available), *expressions]) if name not in excluded]
        key = self._key(names, available)
        declared = {
            found: declared_type
            for name, declared_type in table.types_for(self._feed.tenant, self._format.name).items()
            for found in self._names("target_types", [name], {*available, *once_sent})
        }
        ignored = self._names("ignore_changes", table.ignore_changes, available)
        if not key and (table.append_only or not self._feed.deletes_from(table)):  # else its rows would all look new
            ignored += [name for name, sql in expressions.items() if name not in ignored and differs_each_run(sql)]
        cursor, (tenant_column, scope) = self._cursor(), self._scope()
        plain = [name for name in names if name not in expressions]
        self._check_grants([*plain, tenant_column, cursor.name if cursor else None])
        if "." in table.target and table.target != table.name_parts[-1] and self._feed.format == "sql":
            self._problem("has a dot in its `target`, which names no schema. Set `target_schema`.")
        raise_all(self._problems)

        raw = {name: f"(\n{expressions[name]}\n)" if name in expressions else identifier(name) for name in names}
        types = self._types(raw, expressions, scope)
        wanted = Target(
            table.target,
            tuple(types[name].column(name, is_key=name in key, declared_type=declared.get(name)) for name in names),
        )
        raise_all(PermanentError(f"Table {table.name}: {problem}") for problem in self._format.problems(wanted))
        target, new_shape = follow_drift(
            self._feed,
            table,
            self._format,
            wanted=wanted,
            source_columns=list(relation.columns),
            asked_for={*listed, *expressions, *key},
            ruled_out={*excluded, *(once_sent - set(listed) if listed else ())},
            shape=shape,
            ruled_on=ruled_on,
            find_secrets=lambda new: self._secrets(new, scope),
        )
        sent = [column.name for column in target.columns]
        return TablePlan(
            table=table,
            relation=relation,
            target=target,
            shape=with_places(new_shape, relation),
            values={name: types[name].value(raw[name]) for name in sent},
            types={name: types[name] for name in sent},
            expressions=expressions,
            ignored=ignored,
            scope=scope,
            cursor=cursor,
            key_is_unique=not set(key) & set(expressions)
            and any(set(unique) <= {*key, tenant_column} for unique in relation.unique_keys),
            on_orphan=table.on_orphan or self._feed.on_orphan,
            tenant_column=tenant_column,
            deletes=self._feed.deletes_from(table),
            full_check_every=table.full_check_every or self._feed.full_check_every,
        )

    def _secrets(self, columns: list[str], scope: str) -> Mapping[str, str]:
        self._has_read_rows |= bool(columns)
        return secret_columns(self._source, self._relation, columns, scope=scope)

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

    def _check_grants(self, read: Iterable[str | None]) -> None:
        relation = self._relation
        if barred := [name for name in dict.fromkeys(read) if name and not relation.columns[name].is_granted]:
            role = self._source.value("SELECT current_user")
            self._problem(
                f"has columns that role {role} may not read: {', '.join(barred)}. Leave them out with `exclude` or "
                f"`columns`, or run: GRANT SELECT ({', '.join(map(identifier, barred))}) ON {relation.sql} "
                f"TO {identifier(role)};"
            )

    def _key(self, names: list[str], available: list[str]) -> list[str]:
        if self._table.append_only:
            return []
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
        lies_apart = feed.schema_is_its_own and len(table.name_parts) == 1
        if column:
            tests.append(f"{identifier(column)} = {value}")
        elif feed.tenant_column and not (table.shared or table.names_tenant or lies_apart):
            self._problem(
                f"has no column {feed.tenant_column}, so every tenant would get all its rows. "
                "Use :tenant in its `where`, or set `shared: true`."
            )
        return column, all_of(*tests)

    def _types(self, raw: dict[str, str], expressions: Collection[str], scope: str) -> dict[str, SourceType]:
        query = f"SELECT {', '.join(raw.values())} FROM {self._relation.sql} WHERE {scope}"
        results = dict(zip(raw, _result_types(self._source, self._table, query), strict=True)) if expressions else {}
        derived = {name: result for name, result in results.items() if name in expressions}
        resolved = resolve_types(self._source, *zip(*derived.values(), strict=True)) if derived else []
        types = {name: column.type for name, column in self._relation.columns.items()}
        return types | dict(zip(derived, resolved, strict=True))
