"""A first load and the runs after it, which all go on from that one load."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from benchmarks.feeds import Feed
from benchmarks.measuring import Sample
from benchmarks.stage import Stage
from sandbox.postgres import Database

CHANGED_ROWS = 1000
FURTHER_DAYS = 3
_ROWS_A_REPORT = 8

# Kept with the source: the rows that a history changes, as they were. They lie evenly spread; one in 11 is deleted.
_REMEMBER = """
    CREATE TABLE IF NOT EXISTS history.original AS
    SELECT id, row_number() OVER (ORDER BY id) %% 11 = 0 AS deleted, expense
    FROM (SELECT DISTINCT ON (report_id) id, expense FROM expense WHERE report_id %% %(gap)s = 0
          ORDER BY report_id, id LIMIT %(count)s) spread
"""
_RESTORE = """
    DELETE FROM expense WHERE id IN (SELECT id FROM history.original);
    INSERT INTO expense SELECT (expense).* FROM history.original
"""
_UPDATE = """
    UPDATE expense SET amount = amount + 1, updated_at = now()
    WHERE id IN (SELECT id FROM history.original WHERE NOT deleted)
"""
_DELETE = "DELETE FROM expense WHERE id IN (SELECT id FROM history.original WHERE deleted)"
# Another table, all of whose rows were written anew. No day gives the changed ones these amounts.
_REBUILD = """
    CREATE SCHEMA rebuilt; CREATE TABLE rebuilt.expense AS TABLE expense;
    ALTER TABLE rebuilt.expense ADD PRIMARY KEY (id);
    UPDATE rebuilt.expense SET amount = -1 WHERE id IN (SELECT id FROM history.original)
"""


@dataclass(frozen=True)
class History:
    """Runs its steps in order. `prefix` starts the names of its samples."""

    steps: tuple[str, ...]
    prefix: str = ""
    script: str = "bench"
    divisor: int = 1

    def cases(self) -> dict[str, "History"]:
        """For each step, the history that ends with it."""
        return {self.prefix + step: replace(self, steps=self.steps[: at + 1]) for at, step in enumerate(self.steps)}

    def __call__(self, stage: Stage) -> Iterator[tuple[str, Sample]]:
        rows = stage.rows // self.divisor
        source = stage.source(rows, self.script)
        changed, deleted = _prepare(source, rows)
        feed, empty_ledger = Feed(stage, source, "postgres"), stage.ledger_bytes()
        try:
            for step in self.steps:
                for _ in range(FURTHER_DAYS if step == "later-days" else 1):
                    if step != "postgres":
                        _change(stage, source, feed, step)
                    sample = feed.run(rows if step == "postgres" else changed, deleted if step == "day" else 0)
                    if step in (self.steps[0], self.steps[-1]):  # weighing rewrites the ledger, which takes long
                        sample = replace(sample, ledger_bytes_a_row=(stage.ledger_bytes() - empty_ledger) / rows)
                    yield self.prefix + step, sample
        finally:
            source.execute(_RESTORE)


def _prepare(source: Database, rows: int) -> tuple[int, int]:
    """Returns how many rows a day updates and deletes, which is fewer in a tiny table."""
    count = CHANGED_ROWS * 11 // 10
    source.execute("CREATE SCHEMA IF NOT EXISTS history; CREATE OR REPLACE VIEW history.expense AS TABLE expense")
    source.execute(_REMEMBER, {"gap": max(1, rows // _ROWS_A_REPORT // count), "count": count})
    source.execute(_RESTORE)  # the last history may have been killed
    source.execute("VACUUM ANALYZE history.original")
    counts = "SELECT count(*) FILTER (WHERE NOT deleted), count(*) FILTER (WHERE deleted) FROM history.original"
    return source.query(counts)[0]


def _change(stage: Stage, source: Database, feed: Feed, step: str) -> None:
    """The rebuilt table and the view have the first table's name, and so its place at the receiver."""
    source.execute(f"{_UPDATE}; {_DELETE}")
    if step == "rebuilt":
        if not source.query("SELECT FROM pg_namespace WHERE nspname = 'rebuilt'"):
            source.execute(_REBUILD)
            source.execute("VACUUM ANALYZE rebuilt.expense")
        feed.settings["tables"] = [{"name": "rebuilt.expense"}]
    elif step == "view":
        feed.settings["tables"] = [{"name": "history.expense", "key": "id"}]
    else:
        feed.settings["tables"] = [{"name": "expense"}]
    stage.flush()
