"""Run a feed under seeded faults, and check all that its tenants receive. See docs/chaos.md."""

import argparse
import sys
import time

from sandbox.postgres import Postgres
from tests.chaos.mutants import MUTANTS
from tests.chaos.trial import open_harness


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--faults", type=int, default=100, help="how many must hit a run (default: 100)")
    parser.add_argument("--seed", type=int, default=1, help="(default: 1)")
    parser.add_argument("--mutant", choices=MUTANTS, help="give up a guarantee, to see the checks fail")
    parser.add_argument("--trace", action="store_true", help="list each fault, and how each process ended")
    options = parser.parse_args()
    started = time.monotonic()

    def progress(record):
        lines = record.trace if options.trace else []
        print(*lines, f"{record.total} faults after {time.monotonic() - started:.0f} s", sep="\n", flush=True)

    with Postgres() as postgres, open_harness(postgres) as harness:
        record = harness.seeded(options.faults, options.seed, mutant=options.mutant, progress=progress)
    print(f"\n{record}")
    return 1 if record.violations else 0


if __name__ == "__main__":
    sys.exit(main())
