"""What a run did, as its tenant and the public views tell it."""

import re

from etl_feed.engine.model.errors import PermanentError


def moved(rig, **overrides):
    """Run, and return the rows sent and deleted over all tables, as the manifest has them."""
    rig.run(**overrides)
    tables = rig.manifests()[-1]["tables"]
    return sum(table["rows"] for table in tables), sum(table["deleted"] for table in tables)


def ids(rig, table="expense"):
    return rig.received(f"SELECT id FROM {table} ORDER BY 1")


def open_rejects(rig):
    return rig.ledger.query("SELECT table_name, row_key FROM etl_feed.etl_reject WHERE is_open ORDER BY 1, 2")


def read_from(rig, source):
    rig.source = source
    rig.connect("source", source.airflow_connection())


def assert_stops_for_accept(rig, *, rows, deletes):
    """Returns the message."""
    outcome = rig.fail()
    assert isinstance(outcome.error, PermanentError)
    assert "accept" in outcome.message
    assert {f"{rows:,}", f"{deletes:,}"} <= set(re.findall(r"\b\d+(?:,\d{3})*\b", outcome.message)), outcome.message
    return outcome.message


def commit_one_by_one(database, statement, count):
    """The statement may use the number `n`."""
    database.execute(f"DO $$ BEGIN FOR n IN 1..{count} LOOP {statement}; COMMIT; END LOOP; END $$")
