"""A tenant who takes CSV. Python's own reader cannot tell NULL from empty text, and forgives too much."""

import itertools
import json
import re
import zipfile

from etl_feed.engine.model.sqltext import identifier
from tests.receivers.base import LoadError, Receiver

_KEY = """
    SELECT attname FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY (indkey)
    WHERE indrelid = %s::regclass AND indisprimary
"""


def read_records(data, delimiter=",", null=""):
    """The records of a file that keeps strictly to RFC 4180. The NULL marker without quotes is None."""
    between = re.escape(delimiter)
    field = re.compile(rf'(?:"((?:[^"]|"")*+)"|([^"\r\n{between}]*))({between}|\r\n)')
    text, position, records = data.decode(), 0, [[]]
    while position < len(text):
        if not (match := field.match(text, position)):
            raise LoadError(f"not RFC 4180 at {text[position : position + 40]!a}")
        quoted, bare, end = match.groups()
        records[-1].append(quoted.replace('""', '"') if bare is None else None if bare == null else bare)
        if end == "\r\n":
            records.append([])
        position = match.end()
    return records[:-1]


class CsvReceiver(Receiver):
    """Keeps the rows in memory. It looks the key up in the source, so as not to take the manifest's word for it."""

    dialect = "csv"

    def __init__(self, source):
        self._source = source
        self._tables = {}
        self._row_numbers = itertools.count()

    @property
    def settings(self):
        return {"format": "csv"}

    def load(self, path):
        """Parts come one by one, and only the first has a manifest of its name."""
        manifest = path.with_name(f"{path.name}.manifest.json")
        for table in json.loads(manifest.read_text())["tables"] if manifest.exists() else ():
            if table.get("replace"):
                self._tables[table["name"]] = {}
        with zipfile.ZipFile(path) as archive:
            for member in archive.namelist():
                table, deleted = re.fullmatch(r"(.+?)(\.deleted)?\.csv", member).groups()
                header, *records = read_records(archive.read(member))
                self._apply(table, [dict(zip(header, record, strict=True)) for record in records], deleted)

    def execute(self, statement):
        raise NotImplementedError("CSV has no database")

    def rows(self, table):
        return list(self._tables[table].values())

    def _apply(self, table, rows, deleted):
        key = [name for (name,) in self._source.query(_KEY, [identifier(table)])]
        held = self._tables.setdefault(table, {})
        for row in rows:
            identity = tuple(row[name] for name in key) or next(self._row_numbers)
            if deleted:
                held.pop(identity, None)
            else:
                held[identity] = row
