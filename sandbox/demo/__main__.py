"""Start everything, run the example feed twice, and stop everything."""

import argparse
import signal
import sys

from sandbox.demo.story import DemoFailed, tell
from sandbox.demo.world import World, example_world


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m sandbox.demo", description=__doc__)
    parser.add_argument("--keep-running", action="store_true", help="leave Airflow's web UI up until Ctrl-C")
    keep_running = parser.parse_args().keep_running
    sys.stdout.reconfigure(line_buffering=True)

    print("Starting Postgres, four SFTP servers, a mail sink and Airflow, all on 127.0.0.1.")
    try:
        with example_world() as world:
            if keep_running:
                _print_login(world)
            tell(world)
            if keep_running:
                _print_login(world)
                _print_places(world)
                print("\nCtrl-C stops everything and removes its data.")
                signal.pause()
    except DemoFailed as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        print("\nStopped.")


def _print_login(world: World) -> None:
    print(f"\nAirflow:   {world.airflow.url}  (user {world.airflow.user}, password {world.airflow.password})")


def _print_places(world: World) -> None:
    print(f"Source:    {world.source.uri}")
    print(f"Ledger:    {world.ledger.uri}")
    print(f"Exports:   {world.exports}")
    for tenant in world.tenants:
        print(f"{tenant.name + ':':<10} {tenant.inbox}")
    print(f"Commands:  . {world.airflow.write_shell_profile()} && airflow etl-feed status dags/feeds/expenses.yaml")


main()
