"""The tenant column, its values, and an id for each."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence

from etl_feed.engine.commands.init.queries import TenantQuery, query_of_register
from etl_feed.engine.database import Database
from etl_feed.engine.model.columns import INTEGER_KINDS, Kind
from etl_feed.engine.model.errors import FeedError
from etl_feed.engine.model.secret_names import words
from etl_feed.engine.model.sqltext import identifier
from etl_feed.engine.source.catalog import Relation, match_name, suggestion
from etl_feed.engine.source.secret_columns import secret_columns

MAX_TENANTS = 1000
_MANY_TENANTS = 20
_OWNERS = "org|organi[sz]ation|company|workspace|account|client|customer|store|shop|merchant|team|site"
_TENANT_COLUMNS = ("tenant(_?(id|key|code|uuid))?", f"({_OWNERS})_?id")

Place = tuple[Relation, str]  # a table and its column


def find_tenant_column(
    source: Database, relations: Sequence[Relation], asked_for: str | None, notes: list[str]
) -> str | None:
    counts = Counter(name for relation in relations for name in relation.columns)
    if asked_for is not None:
        if found := match_name(asked_for, counts):
            return found
        raise FeedError(f"No table has a column {asked_for}.{suggestion(asked_for, counts)}")
    likely = _matching(_TENANT_COLUMNS, [name for name, _ in counts.most_common()])
    is_filled = {name: _is_filled(source, relations, name) for name in likely}
    if empty := [name for name in likely if is_filled[name] is False]:
        notes.append(f"No row has a value in {' or '.join(empty)}, so that was not taken for the tenant column.")
    if guesses := [name for wanted in (True, None) for name in likely if is_filled[name] is wanted]:
        rivals = f" It could also be {' or '.join(guesses[1:])}." if guesses[1:] else ""
        notes.append(
            f"The tenant column {guesses[0]} is a guess.{rivals} If it is wrong, start again with --tenant-column."
        )
        return guesses[0]
    notes.append("No column looks like a tenant's, so one tenant gets all rows. Else, give --tenant-column.")
    return None


def _is_filled(source: Database, relations: Sequence[Relation], column: str) -> bool | None:
    """Whether any row has a value in it; None if its tables have no rows yet."""
    tables = [relation.sql for relation in relations if column in relation.columns]
    if any(source.rows(f"SELECT FROM {table} WHERE {identifier(column)}::text ~ '\\S' LIMIT 1") for table in tables):
        return True
    return False if any(source.rows(f"SELECT FROM {table} LIMIT 1") for table in tables) else None


def namesakes(relations: Sequence[Relation], column: str) -> list[Relation]:
    """The tables whose column of this name means something else: it points elsewhere, or has another type."""
    holders = [relation for relation in relations if column in relation.columns]
    parents = {r.oid: {key.parent_oid for key in r.foreign_keys if key.columns == [column]} for r in holders}
    register = next((oid for oid, _ in Counter(oid for oids in parents.values() for oid in oids).most_common(1)), None)
    usual = [relation for relation in holders if register in parents[relation.oid]] or holders
    [(sort, _)] = Counter(_sort((relation, column)) for relation in usual).most_common(1)
    # A parent that has the column itself passes it on.
    fitting = {register, *(relation.oid for relation in holders)}
    return [r for r in holders if not parents[r.oid] <= fitting or _sort((r, column)) not in (sort, Kind.TEXT)]


def has_sure_tenant_column(relations: Sequence[Relation]) -> bool:
    return bool(_matching(_TENANT_COLUMNS[:1], [name for relation in relations for name in relation.columns]))


def find_query(
    source: Database, relations: Sequence[Relation], column: str, register: Place | None
) -> TenantQuery | None:
    stem = _stem(column)
    if not (register := register or _named_after(stem, relations)):
        return None
    relation, key = register
    texts = {words(name): name for name, column in relation.columns.items() if column.type.kind == Kind.TEXT}
    slugs = [texts[name] for name in _matching([f"({stem}_)?(slug|subdomain|handle)"], list(texts))]
    slugs += [key] if relation.columns[key].type.kind == Kind.TEXT else []
    secrets = secret_columns(source, relation, slugs)
    return query_of_register(source, relation, key, [name for name in slugs if name not in secrets], _slug(stem))


def _stem(column: str) -> str:
    return re.sub("_?id$", "", words(column)) or "tenant"


def list_tenants(
    source: Database, relations: Sequence[Relation], column: str, register: Place | None, notes: list[str]
) -> dict[str, str]:
    """Each id's value."""
    holders = [(relation, column) for relation in relations if column in relation.columns]
    typed = [place for place in holders if _sort(place) != Kind.TEXT]  # text may hold what the others cannot take
    values = _values(source, [register] if register else typed or holders, notes)
    stem = _stem(column)
    register = register or _named_after(stem, relations)
    return _ids(stem, values, _names(source, register, stem, values) if register else {})


def _sort(place: Place) -> Kind:
    kind = place[0].columns[place[1]].type.kind
    return Kind.BIGINT if kind in (*INTEGER_KINDS, Kind.DECIMAL) else kind


def _values(source: Database, holders: Sequence[Place], notes: list[str]) -> list[str]:
    # Made distinct before they become text: two spellings of one value would be two tenants with the same rows.
    each = " UNION ".join(
        f"SELECT DISTINCT {identifier(name)}{'::text' if table.columns[name].type.enum_labels else ''} FROM {table.sql}"
        for table, name in holders
    )
    rows = source.rows(
        f"""SELECT v::text FROM ({each}) t (v) WHERE v::text ~ '\\S'
            ORDER BY length(v::text), 1 LIMIT {MAX_TENANTS + 1}"""
    )
    if len(rows) > MAX_TENANTS:
        notes.append(f"Only the first {MAX_TENANTS:,} tenants are listed. Is this the right tenant column?")
    elif len(rows) > _MANY_TENANTS:
        notes.append(f"All {len(rows):,} values of the tenant column are tenants. Delete those that need no file.")
    if not rows:
        notes.append("The tenant column holds no value yet, so the one tenant is an example.")
    return [value for (value,) in rows[:MAX_TENANTS]] or ["1"]


def _named_after(stem: str, relations: Sequence[Relation]) -> Place | None:
    """Many applications declare no foreign key from `company_id` to `companies`."""
    spellings = (stem, f"{stem}s", f"{stem[:-1]}ies")
    found = [relation for relation in relations if words(relation.name) in spellings and len(relation.primary_key) == 1]
    return (found[0], found[0].primary_key[0]) if len(found) == 1 else None


def _names(source: Database, register: Place, stem: str, values: Sequence[str]) -> dict[str, list[str | None]]:
    """By value, what the tenant is called, the best first."""
    relation, key = register
    texts = {words(name): name for name, column in relation.columns.items() if column.type.kind == Kind.TEXT}
    patterns = [f"({stem}_)?{label}" for label in ("slug", "subdomain|handle", "name", "(display|company)_name|title")]
    labels = [texts[name] for name in _matching(patterns, list(texts))]
    secrets = secret_columns(source, relation, labels)
    outputs = ", ".join(f"{identifier(name)}::text" for name in [key, *labels] if name not in secrets)
    query = f"SELECT {outputs} FROM {relation.sql} WHERE {identifier(key)}::text".replace("%", "%%")
    return {value: names for value, *names in source.rows(f"{query} = ANY(%s)", [list(values)])}


def _ids(stem: str, values: Sequence[str], names: Mapping[str, Sequence[str | None]]) -> dict[str, str]:
    tenants: dict[str, str] = {}
    for value in values:
        wanted = next(filter(None, (_slug(name or "") for name in names.get(value, ()))), _slug(value))
        if not wanted[:1].isalpha() or wanted == "roll_up":
            wanted = f"{_slug(stem) or 'tenant'}_{wanted}".rstrip("_")
        tenant, number = wanted, 1
        while tenant in tenants:
            number += 1
            tenant = f"{wanted}_{number}"
        tenants[tenant] = value
    return tenants


def _slug(text: str) -> str:
    plain = "".join(c for c in unicodedata.normalize("NFKD", text.casefold()) if not unicodedata.combining(c))
    return re.sub("[^a-z0-9-]+", "_", plain)[:40].strip("_-")


def _matching(patterns: Sequence[str], names: Sequence[str]) -> list[str]:
    """In the order of the patterns."""
    return [name for pattern in patterns for name in names if re.fullmatch(pattern, name, re.IGNORECASE)]
