"""Work, memory and the ledger grow no faster than the job."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

import psutil
import pytest

from tests.engine.sync.observing import commit_one_by_one, moved, open_rejects

MOST_BACKEND_MB = 100
MOST_PLAN_ROWS_A_ROW = 100
OTHER_SESSIONS = """SELECT pid FROM pg_stat_activity
                    WHERE datname = current_database() AND pid <> pg_backend_pid() AND backend_type LIKE 'client%'"""
NARROW = {"name": "page", "target_types": {"views": "integer"}}
many_partitions = pytest.mark.parametrize("partitions", [100, pytest.param(1000, marks=pytest.mark.heavy)])


@contextmanager
def small_backends(database):
    """Fails if a session's own memory passes the limit, and ends that session before it fills the machine."""
    ended, sizes = threading.Event(), []

    def watch():
        with closing(database.connect(autocommit=True)) as connection, connection.cursor() as cursor:
            while not ended.wait(0.02):
                cursor.execute(OTHER_SESSIONS)
                for (pid,) in cursor.fetchall():
                    with suppress(psutil.NoSuchProcess):
                        memory = psutil.Process(pid).memory_info()
                        sizes.append((memory.rss - memory.shared) / 1e6)
                        if sizes[-1] > MOST_BACKEND_MB:
                            cursor.execute("SELECT pg_terminate_backend(%s)", [pid])

    with ThreadPoolExecutor() as threads:
        watching = threads.submit(watch)
        try:
            yield
        finally:
            ended.set()
            watching.result()
            assert max(sizes) <= MOST_BACKEND_MB


def create_pages(rig, partitions):
    rig.source.execute("CREATE TABLE page (id int PRIMARY KEY, views bigint) PARTITION BY HASH (id)")
    bounds = f"FOR VALUES WITH (MODULUS {partitions}, REMAINDER %s)"
    create = f"EXECUTE format('CREATE TABLE page_%s PARTITION OF page {bounds}', n, n - 1)"
    commit_one_by_one(rig.source, create, partitions)


@many_partitions
def test_many_commits_beside_an_open_writer_take_little_of_the_sources_memory(rig, partitions):
    create_pages(rig, partitions)
    rig.configure("page")
    rig.run()
    with closing(rig.source.connect()) as writer:
        writer.cursor().execute("INSERT INTO page VALUES (0, 0)")
        commit_one_by_one(rig.source, "INSERT INTO page VALUES (n, n)", 50_000)
        with small_backends(rig.source):
            assert [moved(rig), moved(rig)] == [(50_000, 0), (0, 0)]
        writer.commit()
    assert moved(rig) == (1, 0)
    rig.assert_equal("page")


@many_partitions
def test_many_rejects_take_little_of_the_sources_memory(rig, partitions):
    create_pages(rig, partitions)
    rig.source.execute("INSERT INTO page SELECT n, (n % 2) * 1e12 FROM generate_series(1, 40000) n")
    rig.configure(NARROW, max_rejects="100%")
    with small_backends(rig.source):
        assert [moved(rig), moved(rig)] == [(20_000, 0), (0, 0)]
    assert len(open_rejects(rig)) == 20_000
    rig.assert_equal("page", where="views = 0")


@contextmanager
def linear_work(postgres, database, rows):
    """Counts the rows that pass each node of each query's plan, since a table's own counters miss a rescanned CTE."""
    explain = {"log_min_duration": 0, "log_analyze": "on", "log_timing": "off", "log_nested_statements": "on"}
    database.execute(f"ALTER DATABASE {database.name} SET session_preload_libraries = auto_explain")
    for name, value in explain.items():
        database.execute(f"ALTER DATABASE {database.name} SET auto_explain.{name} = {value}")
    start = postgres.log.stat().st_size
    yield
    nodes = re.findall(rb"actual rows=(\d+) loops=(\d+)", postgres.log.read_bytes()[start:])
    assert rows <= sum(max(1, int(each)) * int(loops) for each, loops in nodes) <= MOST_PLAN_ROWS_A_ROW * rows


def create_chain(rig, length, direction=1):
    """Each row points to its neighbour, but for the one with id 0."""
    for database in rig.source, rig.receiver:
        database.execute("CREATE TABLE step (id int PRIMARY KEY, after int REFERENCES step)")
    rig.receiver.execute("CREATE INDEX ON step (after)")
    rig.source.execute(
        f"""INSERT INTO step SELECT n * {direction}, nullif(n - 1, -1) * {direction}
            FROM generate_series(0, {length - 1}) n ORDER BY md5(n::text); ANALYZE step"""
    )
    rig.configure("step")


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("length", [3000, pytest.param(100_000, marks=pytest.mark.heavy)])
def test_a_chain_of_rows_takes_linear_work_and_loads_in_order(rig, postgres, length, direction):
    create_chain(rig, length, direction)
    with linear_work(postgres, rig.source, length):
        assert moved(rig) == (length, 0)
    rig.assert_equal("step")
    # Postgres checks a foreign key after each statement, so the order shows only in the file itself.
    lines = [line.split("\t") for line in rig.delivered()[0].read_text().splitlines()]
    sent = [int(cells[0]) for cells in lines if len(cells) == 2 and cells[0].lstrip("-").isdigit()]
    assert sent == [n * direction for n in range(length)]


def test_a_chain_of_orphans_takes_linear_work(rig, postgres):
    create_chain(rig, 300)
    rig.configure({"name": "step", "where": "id <> 100"}, on_orphan="reject", max_rejects="100%")
    with linear_work(postgres, rig.source, 300):
        assert moved(rig) == (100, 0)
    assert len(open_rejects(rig)) == 199
    rig.assert_equal("step", where="id < 100")


def ledger_bytes(rig):
    rig.ledger.execute("VACUUM FULL")
    tables = "FROM pg_class WHERE relnamespace = 'etl_feed'::regnamespace AND relkind = 'r'"
    return rig.ledger.query(f"SELECT sum(pg_total_relation_size(oid)) {tables}")[0][0]


@pytest.mark.parametrize("rejects", [5_000, pytest.param(100_000, marks=pytest.mark.heavy)])
def test_rejects_that_stay_open_do_not_grow_the_ledger(rig, rejects):
    rig.source.execute("CREATE TABLE page (id int PRIMARY KEY, views bigint)")
    rig.source.execute("INSERT INTO page SELECT generate_series(1, %s), 1e12", [rejects])
    rig.configure(NARROW, max_rejects="100%")
    rig.run()
    before = ledger_bytes(rig)
    for mended in 1, 2, 3:
        rig.source.execute("UPDATE page SET views = 0 WHERE id = %s", [mended])
        assert moved(rig) == (1, 0)
    assert ledger_bytes(rig) - before < 150_000
    assert len(open_rejects(rig)) == rejects - 3
    rig.assert_equal("page", where="views = 0")
