"""A time counts only if all the rows arrived."""

import hashlib
import json
import zipfile
from pathlib import Path
from typing import IO
from unittest import mock

import pyarrow.parquet
from isal import igzip, isal_zlib

# Each row holds this once, and every format writes it as it is.
_ROW_MARK = b"@example.com"


def require(what: str, found: object, expected: object) -> None:
    if found != expected:
        raise RuntimeError(f"The output is not complete. {what}: {found}, where {expected} was expected.")


def count_rows(path: Path) -> int:
    """Reading a zip or gzip file to its end also checks its CRC."""
    if path.suffix == ".parquet":
        return sum(map(len, pyarrow.parquet.ParquetFile(path).iter_batches()))
    if path.suffix == ".zip":
        # zipfile takes no other inflater, and Python's own is the slowest part of checking a large file.
        with mock.patch.multiple(zipfile, zlib=isal_zlib, crc32=isal_zlib.crc32), zipfile.ZipFile(path) as archive:
            return sum(_count_marks(archive.open(member)) for member in archive.namelist())
    with igzip.open(path) if path.suffix == ".gz" else path.open("rb") as content:
        return _count_marks(content)


def _count_marks(content: IO[bytes]) -> int:
    count, tail = 0, b""
    while block := content.read(1 << 18):
        count += (tail + block).count(_ROW_MARK)
        tail = (tail + block)[1 - len(_ROW_MARK) :]
    return count


def checked_delivery(inbox: Path, rows: int, deleted: int = 0) -> Path:
    """The file of the one delivery in the inbox, once it agrees with its manifest and has all the rows."""
    [manifest] = [json.loads(path.read_text()) for path in inbox.glob("*.manifest.json")]
    [file], tables = manifest["files"], manifest["tables"]
    path = inbox / file["name"]
    with path.open("rb") as content:
        require("SHA-256", hashlib.file_digest(content, "sha256").hexdigest(), file["sha256"])
    require("Rows in the manifest", sum(table["rows"] for table in tables), rows)
    require("Deletes in the manifest", sum(table["deleted"] for table in tables), deleted)
    require("Rows in the file", count_rows(path), rows)
    return path
