from contextlib import ExitStack

import pytest

from sandbox.pgbouncer import PgBouncer


@pytest.fixture
def rig(rig):
    rig.source.execute(
        """CREATE TABLE expense (id int PRIMARY KEY, note text, spent_at timestamptz, took interval);
           INSERT INTO expense VALUES (1, 'taxi', '2026-03-04 05:06+02', '-1 day 2 h'), (2, 'Café', NULL, NULL)"""
    )
    rig.configure("expense")
    return rig


@pytest.fixture
def reader(rig):
    """The feed's own role at the source, with no rights yet."""
    role = rig.source.as_new_role()
    rig.connect("source", role.airflow_connection())
    return role


@pytest.fixture
def pooled(rig):
    """Puts the connection `source` or `ledger` behind PgBouncer, and returns that database as seen through it."""
    with ExitStack() as stack:

        def put_behind_pooler(conn_id, mode, **settings):
            direct = getattr(rig, conn_id)
            behind = direct.at(stack.enter_context(PgBouncer(direct, mode, **settings)).port)
            rig.connect(conn_id, behind.airflow_connection())
            return behind

        yield put_behind_pooler
