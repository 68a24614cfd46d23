"""Two runs of the daily example. A transaction stays open across the first, and a customer signs up after it."""

import contextlib
import json
import time

from sandbox.airflow import Airflow
from sandbox.demo.world import World
from sandbox.processes import wait_until

DAG_ID = "expenses"

_LATE_CHANGE = "UPDATE expense SET amount = 999.99, updated_at = now() WHERE id = 101 RETURNING updated_at"
_OTHER_CHANGES = """
    INSERT INTO expense VALUES (9000001, 1, 1, 'Night train', 89.00, 'EUR', current_date, NULL, now());
    UPDATE report SET status = 'approved', updated_at = now() WHERE id IN (2, 3);
    DELETE FROM expense WHERE id = 201;
"""
_SIGN_UP = """
    INSERT INTO customer VALUES (4, 'hooli', 'data@hooli.example', 'sqlite');
    INSERT INTO report VALUES (9001, 4, 'First trip', 'draft');
    INSERT INTO expense VALUES (9000002, 4, 9001, 'Ferry', 12.50, 'USD', current_date, NULL, now());
"""


class DemoFailed(Exception):
    pass


def tell(world: World) -> None:
    """Print each step, and raise DemoFailed as soon as a run fails or a receiver differs from the source."""
    airflow = world.airflow
    with contextlib.closing(world.source.connect()) as slow_writer, slow_writer.cursor() as cursor:
        cursor.execute(_LATE_CHANGE)
        [(changed_at,)] = cursor.fetchall()
        print("\nA slow transaction changes acme's expense 101, and stays open.")
        print("Run 1, started by the schedule, sends each tenant all its committed rows.")
        airflow.unpause(DAG_ID)
        _follow_run(world, airflow.first_run(DAG_ID))
        slow_writer.commit()

    [(watermark,)] = world.ledger.query(
        "SELECT startdate FROM etl_feed.alex_xmdbtool_etl"
        " WHERE feed = %s AND tenant = 'acme' AND script_type = 'INCREMENTAL' AND isactive = 1",
        [DAG_ID],
    )
    world.source.execute(_OTHER_CHANGES)
    print("\nThe slow transaction commits. Others add an expense, approve two reports and delete an expense.")
    world.source.execute(_SIGN_UP)
    print("A new customer, hooli, signs up. Nobody edits the feed.")
    print("Run 2, started by hand, sends hooli all its rows, and the others only what changed.")
    _follow_run(world, airflow.trigger(DAG_ID))

    [(amount,)] = world.tenants[0].query("SELECT amount FROM expense WHERE id = 101")
    lateness = (watermark - changed_at).total_seconds()
    print(
        f"\nacme has the late change (amount {amount}), though it is stamped {lateness:.0f} s before run 1's watermark:"
    )
    print("a filter on `updated_at >= watermark` would have lost it.")
    print(f"Every receiver equals its part of the source. The tenants got {len(world.mail.messages)} mails with logs.")


def _follow_run(world: World, run_id: str) -> None:
    started = time.monotonic()
    states = wait_until(lambda: _states_after_success(world.airflow, run_id), "the run to end", 600, interval=0.5)
    print(f"Its tasks, {', '.join(states)}, succeeded in {time.monotonic() - started:.0f} s.\n")

    line = "  {:<8} {:<33} {:>5} {:>8}  {:<12} {}".format
    print(line("tenant", "file on its SFTP server", "rows", "deleted", "loaded into", "against the source"))
    customers = {slug for (slug,) in world.source.query("SELECT slug FROM customer")}
    for tenant in (tenant for tenant in world.tenants if tenant.name in customers):
        manifests = tenant.load_new_deliveries()  # two, if the nightly run has fallen due meanwhile
        tables = [table for manifest in manifests for table in manifest["tables"]]
        rows, deleted = (sum(table[count] for table in tables) for count in ("rows", "deleted"))
        if differing := tenant.differing_tables(world.source):
            raise DemoFailed(f"{tenant.name}'s database differs from the source in {', '.join(differing)}.")
        print(line(tenant.name, manifests[-1]["files"][0]["name"], rows, deleted, tenant.engine, "equal"))


def _states_after_success(airflow: Airflow, run_id: str) -> dict[str, str | None] | None:
    """Gives up at a task's first failure, since its retry is minutes away."""
    has_succeeded = airflow.runs(DAG_ID)[run_id] == "success"
    states = airflow.task_states(DAG_ID, run_id)
    for task, state in states.items():
        if state in ("failed", "up_for_retry"):
            entries = map(json.loads, airflow.task_log(DAG_ID, run_id, task.partition("[")[0]).splitlines())
            errors = [error for entry in entries for error in entry.get("error_detail", [])]
            causes = (f"{error['exc_type']}: {error['exc_value']}" for error in errors)
            raise DemoFailed("\n".join([f"The task {task} failed.", *causes]))
    return states if has_succeeded else None
