"""A tenant who takes Parquet or JSON lines into DuckDB, with the program of the manual."""

import re
import sys
from pathlib import Path
from unittest.mock import patch

import duckdb

from etl_feed.engine.model.sqltext import identifier
from tests.receivers.base import LoadError, Receiver

[_LOADER] = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/data-files.md").read_text(), re.S)


class DuckDbReceiver(Receiver):
    def __init__(self, folder, file_format):
        self.dialect = file_format
        self._file = str(folder / "warehouse.duckdb")
        self._db = duckdb.connect(self._file)
        self._db.execute("SET TimeZone = 'UTC'; SET GLOBAL autoinstall_known_extensions = false")

    @property
    def settings(self):
        return {"format": self.dialect}

    def load(self, path):
        """Loads all that is new in its folder."""
        try:
            with patch.object(sys, "argv", ["load.py", self._file, str(path.parent)]):
                exec(_LOADER, {})
        except (SystemExit, OSError, duckdb.Error) as error:
            raise LoadError(str(error)) from error

    def execute(self, statement):
        return self._db.execute(statement).fetchall()

    def rows(self, table):
        types = {name: kind for name, kind, *_ in self.execute(f"DESCRIBE {identifier(table)}")}
        selected = ", ".join(_as_text(identifier(name), kind) for name, kind in types.items())
        rows = self.execute(f"SELECT {selected} FROM {identifier(table)}")
        return [dict(zip(types, map(_for_postgres, row), strict=True)) for row in rows]

    def close(self):
        self._db.close()


def _as_text(value, kind):
    if kind.endswith("[]"):
        return f"[{_as_text('item', kind[:-2])} FOR item IN {value}]"
    return f"'\\x' || hex({value})" if kind == "BLOB" else f"{value}::text"


def _for_postgres(value):
    if not isinstance(value, list):
        return value
    items = ("NULL" if item is None else '"' + re.sub(r'["\\]', r"\\\g<0>", item) + '"' for item in value)
    return "{" + ",".join(items) + "}"
