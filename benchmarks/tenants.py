"""Time a feed of many tenants, and count its connections: `python -m benchmarks.tenants`."""

import argparse
import json
import multiprocessing
import os
import statistics
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import psutil

from benchmarks.completeness import require
from benchmarks.estate import DAG_FILE, ROWS, Estate
from sandbox import folders
from sandbox.airflow import Airflow
from sandbox.postgres import Postgres
from sandbox.processes import wait_until
from sandbox.proxy import Proxy
from sandbox.releases import released_code
from sandbox.sftp import Sshd

CASES = ("scheduler", "unchanged", "hung", "connections", "parsing")
LIMITS = {"max_source_connections": 3, "max_sftp_connections": 2}
CROWD = 12  # jobs that compete for those
HUNG, SFTP_TIMEOUT_SECONDS = 20, 30
ROUNDS = 3


@contextmanager
def scheduling(estate: Estate, feeds: Sequence[Path], slots: int, **connections: str) -> Iterator[Airflow]:
    """With a DAG for each feed, and LocalExecutor."""
    dags = folders.scratch("dags")
    for number, feed in enumerate(feeds):
        (dags / f"feed_{number}.py").write_text(DAG_FILE.format(feed=str(feed)))
    env = {name: value for name, value in estate.environment().items() if name.startswith("AIRFLOW_CONN_")}
    env |= {"AIRFLOW__CORE__PARALLELISM": str(slots), "AIRFLOW__LOGGING__LOGGING_LEVEL": "INFO"}
    env |= {"AIRFLOW__SCHEDULER__SCHEDULER_IDLE_SLEEP_TIME": "1", "AIRFLOW__DAG_PROCESSOR__REFRESH_INTERVAL": "300"}
    with Airflow(estate.postgres.create_database(), dags, connections=connections, env=env) as airflow:
        for feed in feeds:  # no DAG run pays for Airflow's start
            airflow.wait_for_dag(json.loads(feed.read_text())["name"])
        yield airflow


def _dag_run(estate: Estate, airflow: Airflow, feed: Path, ends_as: str = "success") -> tuple[float, float, float]:
    """Its seconds, those until its last delivery, and the CPU seconds of all Airflow's processes."""
    dag_id = json.loads(feed.read_text())["name"]
    airflow.unpause(dag_id)
    before = _cpu_of(airflow)
    run_id = airflow.trigger(dag_id)
    # A shard's task shows no progress for minutes, but its tenants' runs do.
    progress = partial(estate.ledger.query, "SELECT max(id) FROM etl_feed.run")
    wait_until(lambda: airflow.runs(dag_id)[run_id] in ("success", "failed"), dag_id, interval=2, progress=progress)
    require("The DAG run's state", airflow.runs(dag_id)[run_id], ends_as)
    cpu = _cpu_of(airflow) - before
    estate.check_deliveries(feed)
    [(start, end)] = airflow.metadata.query("SELECT start_date, end_date FROM dag_run WHERE dag_id = %s", [dag_id])
    [(last,)] = estate.ledger.query("SELECT max(delivered_at) FROM etl_feed.run WHERE dag_id = %s", [dag_id])
    return (end - start).total_seconds(), (last - start).total_seconds(), cpu


def _cpu_of(airflow: Airflow) -> float:
    roots = [psutil.Process(daemon.pid) for daemon in airflow.daemons.values()]
    return sum(sum(each.cpu_times()[:4]) for root in roots for each in (root, *root.children(recursive=True)))


def time_scheduler(estate: Estate, sizes: list[int], jobs: int) -> None:
    commands = [estate.run(estate.new_feed(tenants, queried=True), jobs) for tenants in sizes]
    feeds = [estate.new_feed(tenants, queried=True) for tenants in sizes]
    heads = f"| Tenants | `run --jobs {jobs}` (s) | Its CPU (s) | DAG run (s) | Airflow's CPU (s) | Ratio | Of CPU |"
    print(heads, "|---" * 7 + "|", sep="\n")
    with scheduling(estate, feeds, jobs) as airflow:
        for tenants, command, feed in zip(sizes, commands, feeds, strict=True):
            seconds, _, cpu = _dag_run(estate, airflow, feed)
            figures = f"{command.seconds:.1f} | {command.cpu_seconds:.1f} | {seconds:.1f} | {cpu:.1f}"
            ratios = f"{seconds / command.seconds:.2f} | {cpu / command.cpu_seconds:.2f}"
            print(f"| {tenants} | {figures} | {ratios} |", flush=True)


def time_hung_servers(estate: Estate, tenants: int, slots: int) -> None:
    """They all stand behind one silent host, which takes as many connections as there are hung tenants."""
    settings = {"sftp_timeout": f"{SFTP_TIMEOUT_SECONDS} s", "retries": 0, "max_sftp_connections": HUNG}
    healthy = estate.new_feed(tenants, queried=True, **settings)
    mixed = estate.new_feed(tenants + HUNG, queried=True, hung=HUNG, **settings)
    with Proxy(estate.sshd.port) as silent:
        silent.stall()
        with scheduling(estate, [healthy, mixed], slots, hung=estate.sshd.airflow_connection(port=silent.port)) as flow:
            alone, among = _dag_run(estate, flow, healthy)[1], _dag_run(estate, flow, mixed, ends_as="failed")[1]
    print(
        f"\nThe last of {tenants} tenants has its file after {alone:.0f} s, and after {among:.0f} s when {HUNG} more "
        f"have a server that hangs: {(among - alone) / SFTP_TIMEOUT_SECONDS:.2f} times sftp_timeout later."
    )


def time_unchanged(estate: Estate, tenants: int) -> None:
    """Later runs of a feed. The command's own start is taken off, by the same for a feed of one tenant."""
    old_ledger = estate.postgres.create_database().airflow_connection()
    releases = {"0.1.0": {"PYTHONPATH": str(released_code()), "AIRFLOW_CONN_LEDGER": old_ledger}, "this one": {}}
    feeds = {release: [estate.new_feed(size) for size in (1, tenants + 1)] for release in releases}

    def cpu_for_each(release: str) -> float:
        one, many = [estate.run(feed, 1, releases[release]).cpu_seconds for feed in feeds[release]]
        return (many - one) / tenants

    # They take turns, since the machine's own speed varies. The first round is the first load.
    _, *rounds = [[cpu_for_each(release) for release in releases] for _ in range(1 + ROUNDS)]
    print("\n| CPU for a tenant with no changes (s) | In 0.1.0 (s) | Ratio |", "|---" * 3 + "|", sep="\n")
    for old, new in rounds:
        print(f"| {new:.3f} | {old:.3f} | {new / old:.2f} |")
    print(f"\nThe median ratio is {statistics.median(new / old for old, new in rounds):.2f}.", flush=True)


def count_connections(estate: Estate, tenants: int) -> None:
    with estate.peak_connections() as peaks:
        estate.run(estate.new_feed(tenants, **LIMITS), CROWD)
    print(f"\n| Connections, with {CROWD} jobs | Most at one time | Setting |", "|---" * 3 + "|", sep="\n")
    print(f"| source | {peaks['source']} | {LIMITS['max_source_connections']} |")
    print(f"| SFTP host | {peaks['sftp']} | {LIMITS['max_sftp_connections']} |")
    print(f"| ledger | {peaks['ledger']} | none |", flush=True)


def time_parsing(estate: Estate, sizes: list[int]) -> None:
    """Every connection, Airflow's own too, leads through a proxy that counts."""
    with Proxy(estate.postgres.port) as postgres, Proxy(estate.sshd.port) as sftp:
        os.environ.update(estate.environment(postgres.port, sftp.port))
        import airflow.dag_processing.processor  # noqa: F401 (Airflow forks each parse from a process that has this)

        heads = "\n| Layout | Tenants | Tasks | Parse (s) | Serialise (s) | Serialised (MB) | Connections |"
        print(heads, "|---" * 7 + "|", sep="\n")
        for layout, tenants in ((layout, tenants) for layout in ("steps", "compact", "mapped") for tenants in sizes):
            feed = estate.new_feed(tenants, layout=layout)
            feed.with_suffix(".py").write_text(DAG_FILE.format(feed=str(feed)))
            samples = [_in_a_fork(feed.with_suffix(".py")) for _ in range(3)]
            tasks, parse, serialise, size = map(statistics.median, zip(*samples, strict=True))
            figures = f"{parse:.2f} | {serialise:.2f} | {size / 1e6:.2f} | {postgres.connections + sftp.connections}"
            print(f"| {layout} | {tenants} | {tasks} | {figures} |", flush=True)


def _in_a_fork(dag_file: Path) -> tuple[int, float, float, int]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(_parse, dag_file).result()


def _parse(dag_file: Path) -> tuple[int, float, float, int]:
    from airflow.dag_processing.dagbag import DagBag
    from airflow.serialization.serialized_objects import DagSerialization

    started = time.perf_counter()
    bag = DagBag(dag_file)
    parsed = time.perf_counter()
    if bag.import_errors:
        raise RuntimeError(bag.import_errors)
    [dag] = bag.dags.values()
    serialised = DagSerialization.to_dict(dag)
    return len(dag.tasks), parsed - started, time.perf_counter() - parsed, len(json.dumps(serialised))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tenants", description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES, help=f"of {', '.join(CASES)} (default: all)")
    parser.add_argument("--tenants", type=int, nargs="+", default=[20, 200], help="(default: 20 200)")
    parser.add_argument("--tables", type=int, default=20, help="(default: %(default)s)")
    parser.add_argument("--jobs", type=int, default=4, help="of the timed runs (default: %(default)s)")
    args = parser.parse_args()
    if unknown := set(args.cases).difference(CASES):
        parser.error(f"there is no case {min(unknown)}")
    os.environ["AIRFLOW__LOGGING__LOGGING_LEVEL"] = "WARNING"
    with Postgres(fsync=True) as postgres, Sshd() as sshd:
        estate = Estate(postgres, sshd, max(args.tenants) + HUNG, args.tables)
        print(f"{args.tables} tables, each with {ROWS} rows a tenant. Every delivery is checked.\n")
        estate.run(estate.new_feed(1), 1)  # no case pays for compiling bytecode, or for making the ledger
        cases = {
            "scheduler": lambda: time_scheduler(estate, args.tenants, args.jobs),
            "unchanged": lambda: time_unchanged(estate, min(args.tenants)),
            "hung": lambda: time_hung_servers(estate, min(args.tenants), args.jobs),
            "connections": lambda: count_connections(estate, min(3 * CROWD, max(args.tenants))),
            "parsing": lambda: time_parsing(estate, args.tenants),
        }
        for name in (name for name in CASES if name in args.cases):  # parsing comes last, since it imports Airflow
            cases[name]()


if __name__ == "__main__":
    main()
