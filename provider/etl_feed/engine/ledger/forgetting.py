"""Removing all that the ledger knows of one tenant of a feed."""

from etl_feed.engine.database import Database
from etl_feed.engine.ledger.runs import Run, find_runs
from etl_feed.engine.model.sqltext import identifier

# Read from the catalog, so that no table of a later migration is missed. Those that hang on a run go with it.
_TABLES_OF_STREAMS = """
    SELECT relname FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid
    WHERE relnamespace = 'etl_feed'::regnamespace AND relkind = 'r' AND attname = 'stream_id'
"""
_WITHOUT_TENANT = """(SELECT coalesce(jsonb_agg(entry ORDER BY n), '[]') FROM jsonb_array_elements({column})
                      WITH ORDINALITY e (entry, n) WHERE entry ->> '{key}' IS DISTINCT FROM %(tenant)s)"""


def runs_of(ledger: Database, stream_id: int) -> list[Run]:
    return find_runs(ledger, "stream_id = %s ORDER BY id", stream_id)


def lock_stream(ledger: Database, stream_id: int) -> None:
    """Until the transaction ends, no run of it can begin or take the claim."""
    ledger.execute("SELECT FROM etl_feed.stream WHERE id = %s FOR UPDATE", [stream_id])


def forget_stream(ledger: Database, stream_id: int) -> None:
    deletes = ", ".join(
        f"t{number} AS (DELETE FROM {identifier('etl_feed', table)} WHERE stream_id = %(stream)s)"
        for number, (table,) in enumerate(ledger.rows(_TABLES_OF_STREAMS))
    )
    # In one statement, at whose end the foreign keys are checked.
    ledger.execute(f"WITH {deletes} DELETE FROM etl_feed.stream WHERE id = %(stream)s", {"stream": stream_id})


def strike_from_lists(ledger: Database, feed: str, tenant: str) -> None:
    ledger.execute(
        f"""UPDATE etl_feed.listing SET rows = {_WITHOUT_TENANT.format(column="rows", key="id")},
                                        tenants = {_WITHOUT_TENANT.format(column="tenants", key="tenant")}
            WHERE feed = %(feed)s;
            UPDATE etl_feed.roster SET tenants = array_remove(tenants, %(tenant)s),
                                       selection = array_remove(selection, %(tenant)s)
            WHERE feed = %(feed)s AND %(tenant)s = ANY(tenants || selection)""",
        {"feed": feed, "tenant": tenant},
    )
