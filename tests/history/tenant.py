"""The tenant's database: Postgres for scripts, or dictionaries for CSV."""

import zipfile

from tests.history.plan import KEYS, REFERENCES
from tests.history.rows import Session, comparable
from tests.receivers.csv_files import read_records


def text_of(path):
    if path.suffix != ".zip":
        return path.read_text()
    with zipfile.ZipFile(path) as archive:
        return "".join(archive.read(member).decode() for member in archive.namelist())


class ScriptTenant:
    """Where the feed looks after orphans, it enforces the foreign keys: a row sent or deleted too early fails."""

    def __init__(self, database, plan):
        self._database, self._plan, self._has_tables = database, plan, False
        self._session = Session(database)
        self._session.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        self.close = self._session.close

    def load(self, path):
        loaded = self._database.psql(path, check=False)
        assert not loaded.returncode, f"does not load: {loaded.stderr}"
        if not self._has_tables and self._plan.on_orphan != "send":
            for table, links in REFERENCES.items():
                for column, parent in links.items():
                    self._session.execute(f"ALTER TABLE {table} ADD FOREIGN KEY ({column}) REFERENCES {parent}")
        self._has_tables = True

    def rows(self, table):
        found = self._session.rows(f"TABLE {table}") if self._has_tables else []
        return [comparable(row, self._plan.options[table]) for row in found]

    def empty(self, tables):
        self._session.execute(f"TRUNCATE {', '.join(tables)}")


class CsvTenant:
    def __init__(self, plan):
        self._plan, self._tables = plan, {table: {} for table in plan.tables}

    def load(self, path):
        with zipfile.ZipFile(path) as archive:
            for table, held in self._tables.items():
                held.update(self._read(archive, f"{table}.csv", table))
                for key in self._read(archive, f"{table}.deleted.csv", table):
                    held.pop(key, None)

    def _read(self, archive, member, table):
        if member not in archive.namelist():
            return {}
        header, *records = read_records(archive.read(member))
        rows = [dict(zip(header, record, strict=True)) for record in records]
        return {tuple(row[name] for name in KEYS[table]): row for row in rows}

    def rows(self, table):
        return [comparable(row, self._plan.options[table]) for row in self._tables[table].values()]

    def empty(self, tables):
        for table in tables:
            self._tables[table].clear()

    def close(self):
        pass
