"""Finding a rejected row again in a table without a key.

Its hash survives a move of the row, as by VACUUM FULL. Its place survives a new spelling of its values, as after a
renamed enum label. So the ledger keeps both.
"""

from dataclasses import replace

from etl_feed.engine.database import Database
from etl_feed.engine.export.plan import row_hash, signature
from etl_feed.engine.export.share import Share
from etl_feed.engine.model.sqltext import array

# A rewrite makes a new file, in which another row of the same transaction may get the same ctid.
_PLACE = "concat_ws(' ', tableoid, pg_relation_filenode(tableoid), ctid, xmin)"
_UNTRACEABLE = "was rejected, and cannot be found again: its table has no key, and has lost or renamed a column since"


def find_again(source: Database, share: Share) -> None:
    """Give the open rejects the hashes that their rows have now."""
    plan = share.plan
    if plan.target.key or not share.open_rejects:
        return
    # Columns may have been added since.
    columns = list(plan.relation.columns.values())
    first_columns = {signature(columns[:count]): columns[:count] for count in range(1, len(columns) + 1)}
    old_keys = [reject.key for reject in share.open_rejects]
    found: dict[str, str] = {}
    for earlier in (first_columns.keys() & map(_signature_in, old_keys)) - {signature(columns)}:
        found |= _present_keys(source, share, row_hash(first_columns[earlier]), old_keys)
    if plan.relation.has_transaction_ids:
        found |= _present_keys(source, share, _PLACE, [reject.place for reject in share.open_rejects])
    share.open_rejects = [
        replace(reject, key=found.get(reject.place) or found.get(reject.key, reject.key))
        for reject in share.open_rejects
    ]
    for reject in share.open_rejects:
        if _signature_in(reject.key) not in first_columns and share.selection.rows != "true":
            share.refused[reject.key] = replace(reject, code="untraceable", message=_UNTRACEABLE)


def note_places(source: Database, share: Share) -> None:
    plan = share.plan
    if share.refused and not plan.target.key and plan.relation.has_transaction_ids:
        query = plan.query([plan.key_text, f"min({_PLACE})"], share.selection.rows, plan.has_key_in(share.refused))
        for key, place in source.rows(f"{query} GROUP BY 1"):
            share.refused[key] = replace(share.refused[key], place=place)


def _present_keys(source: Database, share: Share, known_by: str, known: list[str]) -> dict[str, str]:
    """Of several rows that fit, an unchanged one is taken: the others go anyway."""
    plan = share.plan
    query = plan.query([f"DISTINCT ON (1) {known_by}", plan.key_text], f"{known_by} = ANY({array(known, 'text')})")
    return dict(source.rows(f"{query} ORDER BY 1, ({share.selection.rows}) IS TRUE"))


def _signature_in(key: str) -> str:
    return key.rstrip("}").rpartition("-")[2]
