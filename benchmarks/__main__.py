"""Run this package and its peers in turn, on one table and one SFTP server. docs/performance.md has the method."""

import argparse
import os
import platform
import sys
from importlib.metadata import version
from pathlib import Path

import psutil

from benchmarks.cases import CASES, DEFAULT_GROUPS, GROUPS, chosen
from benchmarks.feeds import Feed
from benchmarks.measuring import Sample
from benchmarks.results import Results
from benchmarks.stage import Stage, open_stage
from sandbox import folders


def main() -> None:
    args = _arguments()
    earlier = Results.read(args.output) if args.add else None
    if earlier and earlier.rows != args.rows:
        sys.exit(f"{args.output} is about {earlier.rows} rows. Ask for as many, or leave out --add.")
    args.output.parent.mkdir(parents=True, exist_ok=True)
    with open_stage(args.rows, args.data.resolve()) as stage:
        results = earlier or Results(args.rows, _machine(stage))
        _warm_up(stage)
        for number in range(1, args.runs + 1):
            for name in chosen(args.cases):
                stage.clear()
                found = CASES[name](stage)
                for label, sample in [(name, found)] if isinstance(found, Sample) else found:
                    results.samples.setdefault(label, []).append(sample)
                    print(f"Run {number} of {args.runs}: {label} took {sample.seconds:.1f} s", file=sys.stderr)
                    results.write(args.output)
    print(results.report())
    print(f"Every output had all its rows. The samples are in {args.output}.")


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog="groups of cases:\n" + "\n".join(f"  {group}: {' '.join(cases)}" for group, cases in GROUPS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("cases", nargs="*", default=DEFAULT_GROUPS, help="cases, groups or `all` (default: %(default)s)")
    add("--rows", type=int, default=10_000_000, help="the size of the table (default: %(default)s)")
    add("--runs", type=int, default=3, help="of each case (default: %(default)s)")
    add("--data", type=Path, default=folders.home() / "bench", help="keeps tables and peers (default: %(default)s)")
    add("--output", type=Path, default=Path("build/bench.json"), help="takes the samples (default: %(default)s)")
    add("--add", action="store_true", help="add to the samples that the output already holds")
    args = parser.parse_args()
    if unknown := set(args.cases) - {"all", *GROUPS, *CASES}:
        parser.error(f"there is no case {', '.join(sorted(unknown))}; --help lists them")
    if args.rows < 1000 or args.runs < 1:
        parser.error("--rows must be at least 1000, and --runs at least 1")
    if args.add and not args.output.exists():
        parser.error(f"there is no {args.output} to add to")
    return args


def _warm_up(stage: Stage) -> None:
    """No case pays for a cold table, or for compiling bytecode."""
    stage.source(stage.rows).query("SELECT count(note) FROM expense")
    Feed(stage, stage.source(0), "mssql").run(0)


def _machine(stage: Stage) -> str:
    [(postgres,)] = stage.ledger.query("SHOW server_version")
    return (
        f"{os.cpu_count()} cores ({platform.machine()}), {psutil.virtual_memory().total / 2**30:.0f} GiB; "
        f"Python {platform.python_version()}, Airflow {version('apache-airflow')}, Postgres {postgres}"
    )


if __name__ == "__main__":
    main()
