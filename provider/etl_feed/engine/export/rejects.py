"""Finding the rows that the receiver could not load, before any row is written."""

from collections.abc import Iterable, Sequence
from typing import Any

from etl_feed.engine.database import Database
from etl_feed.engine.export.plan import Link, TablePlan
from etl_feed.engine.export.share import ANY_KEY, Share
from etl_feed.engine.formats.base import Check, Format
from etl_feed.engine.ledger.receiver import IN_DOUBT, Reject
from etl_feed.engine.model.errors import PermanentError
from etl_feed.engine.model.sqltext import any_of, identifier, literal

ORPHAN = "orphan"
MOST_REJECTS = 100_000  # for a table: their keys go into its queries
MOST_LISTED_ORPHANS = 1000  # for a table: their keys go into every watermark


def try_again(share: Share) -> None:
    share.also_send(share.plan.has_key_in({reject.key for reject in share.open_rejects if reject.refused}))


def find_bad_values(source: Database, file_format: Format, share: Share) -> None:
    plan = share.plan
    checks = [(c.name, check) for c in plan.target.columns for check in file_format.checks(c, plan.values[c.name])]
    for column in plan.target.key:
        origin = plan.relation.columns.get(column.name)
        if not (origin and origin.not_null and plan.key_is_unique):
            checks.insert(
                0,
                (column.name, Check(f"{plan.values[column.name]} IS NULL", "null_key", "is NULL, and a key cannot be")),
            )
    if not checks:
        return
    first_failure = " ".join(f"WHEN {check.fails_if} THEN {number}" for number, (_, check) in enumerate(checks))
    failures = any_of(*(check.fails_if for _, check in checks))
    query = plan.query([_each_once(plan), f"CASE {first_failure} END"], share.selection.rows, failures)
    for key, number in source.rows(f"{query} LIMIT {MOST_REJECTS + 1}"):
        name, check = checks[number]
        share.refused[key] = Reject(plan.target.name, key, name, check.code, check.message)
    _check_room(share, share.refused.values())


def check_key_is_unique(source: Database, share: Share) -> None:
    """Of two rows with one key, the receiver would keep one."""
    plan = share.plan
    if plan.key_is_unique or not plan.target.key:
        return
    rows = share.selection.rows if plan.table.max_lateness is not None else "true"
    filled = [f"{value} IS NOT NULL" for value in plan.key_values]
    if key := source.value(f"{plan.query([plan.key_text], rows, *filled)} GROUP BY 1 HAVING count(*) > 1 LIMIT 1"):
        raise PermanentError(
            f"Table {plan.table.name} has several rows with the key {_shown(plan, key)}. "
            "Name a `key` that is unique, or set `append_only: true`."
        )


def find_orphans(source: Database, shares: Sequence[Share], *, whole_tables: bool) -> None:
    """Rejecting a row orphans its children in turn, so this goes on until no parent has new rejects."""
    by_plan = {share.plan: share for share in shares}
    links = [(share, link) for share in shares if share.plan.on_orphan != "send" for link in share.plan.links]
    for share, link in links:
        if by_plan[link.parent].count.deleted:
            _find_dated_children(source, share, link)
    rejects_when_checked: dict[Link, int] = {}
    lost_parents: set[tuple[Share, str, Share, str]] = set()
    while due := [(s, k) for s, k in links if rejects_when_checked.get(k) != len(by_plan[k.parent].refused)]:
        for share, link in due:
            parent = by_plan[link.parent]
            rejects_when_checked[link] = len(parent.refused)
            orphans = _follow_link(source, share, link, parent, whole_tables)
            lost_parents |= {(share, key, parent, parent_key) for key, parent_key in orphans}
    for share, key, parent, parent_key in lost_parents:
        if key in share.refused:  # so it is not written, and keeps its pointer at the receiver
            parent.still_referenced.add(parent_key)
    for share in shares:
        share.nulled = {place: note for place, note in share.nulled.items() if note.key not in share.refused}
        if whole_tables and share.plan.target.key:
            # A row that nobody touched goes again when it loses its parent, and when it gets it back.
            notes = [note for note in share.open_rejects if not note.refused]
            changed = {(note.key, note.column) for note in notes} ^ share.nulled.keys()
            in_doubt = {note.key for note in notes if note.code == IN_DOUBT}
            share.also_send(share.plan.has_key_in({key for key, _ in changed} | in_doubt))


def orphan_keys(share: Share) -> list[str] | None:
    keys = {note.key for note in share.rejects if note.code in (ORPHAN, IN_DOUBT)}
    return sorted(keys) if len(keys) <= MOST_LISTED_ORPHANS else None


def _find_dated_children(source: Database, share: Share, link: Link) -> None:
    """Only a mirror knows the rows of a dated file that may or may not have arrived."""
    if not share.mirror or share.due == "true":
        return
    filled = [f"{identifier(name)} IS NOT NULL" for name in link.columns]
    query = share.plan.query([share.plan.key_text], f"({share.due}) IS NOT TRUE", *filled, _lacks_parent(link))
    source.execute(f"DECLARE old_orphans CURSOR FOR {query}")  # there may be very many that never went
    while keys := [key for (key,) in source.rows(f"FETCH {MOST_REJECTS} FROM old_orphans")]:
        share.dated_children.update(share.mirror.possibly_received(keys))
        if len(share.dated_children) > MOST_REJECTS:
            break  # following the link refuses that many
    source.execute("CLOSE old_orphans")


def _follow_link(
    source: Database, share: Share, link: Link, parent: Share, whole_tables: bool
) -> list[tuple[str, str]]:
    """Returns the key of each orphan, and of the parent that it lacks."""
    plan = share.plan
    to_null = plan.columns_to_null(link)
    # A mirrored parent's delete would fail at the receiver for as long as an old child points to it.
    old_rows_matter = whole_tables and (bool(to_null) or parent.mirror is not None)
    # An old row arrived after its parent, so the parent's being rejected now is nothing to it.
    in_question = any_of(share.selection.rows, plan.has_key_in({note.key for note in share.open_rejects}))
    orphaned = [_lacks_parent(link, parent.due, parent.plan.lacks_key_in(parent.refused))]
    if parent.refused:
        orphaned.append(any_of(in_question, _lacks_parent(link, parent.due)))
    query = plan.query(
        [_each_once(plan), _referenced_key(plan, link), f"({share.selection.rows}) IS TRUE"],
        share.maybe_held if old_rows_matter else share.selection.rows,
        *(f"{identifier(name)} IS NOT NULL" for name in link.columns),
        *orphaned,
    )
    message = f"it points to a row of {parent.plan.target.name} that this tenant will not have"
    orphans = source.rows(f"{query} LIMIT {MOST_REJECTS + 1}")
    if len(orphans) > MOST_REJECTS:  # also when they are old rows, which are no rejects
        raise _too_many(share, Reject(plan.target.name, orphans[0][0], ", ".join(link.columns), ORPHAN, message))
    for key, parent_key, selected in orphans:
        if not (selected or plan.target.key):  # an old row without a key can never be written again
            parent.still_referenced.add(parent_key)
        elif to_null:
            for name in to_null:
                share.nulled[key, name] = Reject(plan.target.name, key, name, ORPHAN, message, refused=False)
        else:
            share.refused.setdefault(key, Reject(plan.target.name, key, ", ".join(link.columns), ORPHAN, message))
    _check_room(share, share.rejects)
    return [(key, parent_key) for key, parent_key, _ in orphans]


def _lacks_parent(link: Link, *parent_conditions: str) -> str:
    columns = [f"{identifier(name)} AS etl_parent_{n}" for n, name in enumerate(link.parent_columns)]
    match = " AND ".join(f"etl_parent_{n} = {identifier(name)}" for n, name in enumerate(link.columns))
    return f"NOT EXISTS (SELECT FROM ({link.parent.query(columns, *parent_conditions)}) etl_parent WHERE {match})"


def _referenced_key(plan: TablePlan, link: Link) -> str:
    child_of = dict(zip(link.parent_columns, link.columns, strict=True))
    key = link.parent.target.key
    if not key or any(column.name not in child_of for column in key):
        return literal(ANY_KEY)
    return link.parent.key_text_of({column.name: plan.values[child_of[column.name]] for column in key})


def _each_once(plan: TablePlan) -> str:
    """Rows that share a hash or a NULL key must not use up a query's LIMIT, and hide other rejects."""
    return f"DISTINCT {plan.key_text}"


def _check_room(share: Share, rejects: Iterable[Reject]) -> None:
    found = list(rejects)
    if len(found) > MOST_REJECTS:
        raise _too_many(share, found[0])


def _too_many(share: Share, example: Reject) -> PermanentError:
    return PermanentError(
        f"More than {MOST_REJECTS:,} rows of {share.plan.table.name} do not fit the receiver, which is more than a "
        f"feed keeps track of. One is {_describe(share.plan, example)}. "
        "Mend the column under `expressions`, or leave such rows out with `where`."
    )


def check_max_rejects(shares: Sequence[Share], limit: int | str, rows: int) -> None:
    """`rows` is the number of rows that a percentage is taken of."""
    new = []
    for share in shares:
        known = {reject.key for reject in share.open_rejects if reject.refused}
        new += [(share.plan, reject) for key, reject in share.refused.items() if key not in known]
    if len(new) > (limit if isinstance(limit, int) else rows * float(limit.rstrip("%")) / 100):
        dated = any(reject.code == ORPHAN for _, reject in new) and any(share.due != "true" for share in shares)
        hint = " For a parent from before start_date, send its dates first." if dated else ""
        raise PermanentError(
            f"{len(new):,} new row(s) were rejected, and max_rejects is {limit}: "
            f"{'; '.join(_describe(*example) for example in new[:3])}{'; ...' if len(new) > 3 else ''}. "
            f"The view etl_feed.etl_reject lists all. Mend them in the source, or raise max_rejects.{hint}"
        )


def _describe(plan: TablePlan, reject: Reject) -> str:
    return (
        f"table {plan.table.name}, key {_shown(plan, reject.key)}, column {reject.column}: "
        f"{reject.message.rstrip('.')} ({reject.code})"
    )


def _shown(plan: TablePlan, key: Any) -> str:
    names = ",".join(plan.shape.key) or "md5 of the row"
    return f"({names})=({key[1:-1][:200]})"
