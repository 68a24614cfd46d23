"""The source database, and the writers that keep changing it."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from random import Random

SCHEMA = Path(__file__).with_name("schema.sql").read_text()
TENANTS = {"acme": 1, "globex": 2}
WRITERS = 3

OWN_EXPENSES = "report_id IN (SELECT id FROM report WHERE tenant_id = :tenant)"
FEED_TABLES = [
    {"name": "currency", "cursor": "updated_at", "shared": True},
    {"name": "report", "cursor": "updated_at"},
    {"name": "expense", "cursor": "updated_at", "where": OWN_EXPENSES, "batch_size": 25},
    {"name": "journal", "cursor": "updated_at"},
    {"name": "tally", "cursor": "updated_at"},
    {"name": "chip", "cursor": "updated_at"},
    {"name": "receipt", "cursor": "updated_at", "append_only": True},
]
KEYLESS = ("chip", "receipt")

# Each writer keeps to its own rows, so none waits for another.
_START = """
    INSERT INTO currency (id, rate) VALUES (%(writer)s, 1);
    INSERT INTO tally (tenant_id, writer) VALUES (1, %(writer)s), (2, %(writer)s);
    INSERT INTO report (tenant_id, writer, currency_id)
    SELECT 1 + n %% 2, %(writer)s, %(writer)s FROM generate_series(1, 16) n;
    INSERT INTO expense (report_id) SELECT id FROM report, generate_series(1, 4) WHERE writer = %(writer)s
"""
_ONE_EXPENSE = "(SELECT min(id) FROM expense WHERE report_id = %(report)s)"
_ONE_CHIP = "ctid = (SELECT ctid FROM chip WHERE writer = %(writer)s ORDER BY updated_at LIMIT 1)"
_CHANGES = [
    """WITH new AS (INSERT INTO report (tenant_id, writer, currency_id) VALUES (%(tenant)s, %(writer)s, %(writer)s)
                    RETURNING id)
       INSERT INTO expense (report_id) SELECT id FROM new, generate_series(1, 4)""",
    "INSERT INTO expense (report_id) VALUES (%(report)s)",
    "UPDATE expense SET amount = DEFAULT, updated_at = now() WHERE report_id = %(report)s",
    f"UPDATE expense SET report_id = %(other)s, updated_at = now() WHERE id = {_ONE_EXPENSE}",
    "UPDATE report SET tenant_id = 3 - tenant_id, updated_at = now() WHERE id = %(report)s",
    "UPDATE currency SET rate = rate + 0.0001, updated_at = now() WHERE id = %(writer)s",
    f"DELETE FROM expense WHERE id = {_ONE_EXPENSE}",
    "DELETE FROM expense WHERE report_id = %(report)s; DELETE FROM report WHERE id = %(report)s",
    "INSERT INTO chip SELECT %(tenant)s, %(writer)s, %(report)s FROM generate_series(1, 2)",
    f"INSERT INTO chip SELECT * FROM chip WHERE {_ONE_CHIP}",
    f"UPDATE chip SET tenant_id = %(tenant)s, worth = worth + 1, updated_at = now() WHERE {_ONE_CHIP}",
    f"DELETE FROM chip WHERE {_ONE_CHIP}",
]
_FEWEST_REPORTS = 8
_BALANCE = """
    UPDATE report SET total = sums.total, updated_at = now()
    FROM (SELECT r.id, coalesce(sum(amount), 0) AS total FROM report r LEFT JOIN expense ON report_id = r.id
          WHERE writer = %(writer)s GROUP BY r.id) sums
    WHERE report.id = sums.id AND report.total <> sums.total;
    INSERT INTO journal (tenant_id, writer) VALUES (1, %(writer)s), (2, %(writer)s);
    INSERT INTO receipt (tenant_id, writer) VALUES (1, %(writer)s), (2, %(writer)s);
    UPDATE tally t SET commits = commits + 1, updated_at = now(), total = (
        SELECT coalesce(sum(total), 0) FROM report WHERE (tenant_id, writer) = (t.tenant_id, t.writer)
    ), chips = (
        SELECT coalesce(sum(worth), 0) FROM chip WHERE (tenant_id, writer) = (t.tenant_id, t.writer)
    ) WHERE writer = %(writer)s
"""


def fill(source):
    source.execute(SCHEMA)
    for writer in range(WRITERS):
        source.execute(f"{_START}; {_BALANCE}", {"writer": writer})


def contents(database, tenant=None):
    """The rows of each table: all, or a tenant's share. The receiver judges repeats in an append_only table."""
    rows = {}
    for table in FEED_TABLES:
        where = "true" if tenant is None or table.get("shared") else table.get("where", "tenant_id = :tenant")
        once = "DISTINCT" if table.get("append_only") else ""
        query = (
            f"SELECT {once} t::text FROM {table['name']} t WHERE {where.replace(':tenant', str(TENANTS.get(tenant)))}"
        )
        rows[table["name"]] = Counter(row for (row,) in database.query(query))
    return rows


@contextmanager
def writing(source, seed):
    stop = threading.Event()
    with ThreadPoolExecutor(WRITERS) as pool:
        writers = [pool.submit(_write, source, n, Random(f"{seed}/writer {n}"), stop) for n in range(WRITERS)]
        try:
            yield
        finally:
            stop.set()
    for writer in writers:
        writer.result()


def _write(source, writer, random, stop):
    longest_pause = 0.1 * 3**writer  # the slowest writer's transactions stay open across several runs
    with closing(source.connect()) as connection, connection.cursor() as cursor:
        while not stop.is_set():
            for _ in range(random.randint(1, 4)):
                cursor.execute("SELECT id FROM report WHERE writer = %s ORDER BY id", [writer])
                reports = [report for (report,) in cursor]
                report, other = random.sample(reports, 2)
                change = random.choice(_CHANGES) if len(reports) > _FEWEST_REPORTS else _CHANGES[0]
                ending = random.choices(["RELEASE", "ROLLBACK TO"], [4, 1])[0]
                cursor.execute(
                    f"SAVEPOINT change; {change}; {ending} change",
                    {"writer": writer, "report": report, "other": other, "tenant": random.randint(1, 2)},
                )
                stop.wait(random.uniform(0, longest_pause))
            cursor.execute(_BALANCE, {"writer": writer})
            stop.wait(random.uniform(0, longest_pause))
            random.choices([connection.commit, connection.rollback], [9, 1])[0]()
