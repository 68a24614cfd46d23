"""A tenant's local files: their names, and writing them so that a name always means a whole file."""

import glob
import hashlib
import os
import re
import secrets
import shutil
import socket
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Self

from etl_feed.engine.feed import TenantFeed
from etl_feed.engine.model.errors import PermanentError
from etl_feed.engine.model.records import Parcel, StoredFile

_FILE_MODE, _FOLDER_MODE = 0o660, 0o770
_EXTENSION = re.compile(r"(?<=.)\.[A-Za-z]\w{0,4}$")  # not a timestamp or a sequence number after a dot
_WRITE_BACK_EVERY = 32 << 20


def timestamp(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y%m%dT%H%M%S%fZ}"


def stem_of(name: str) -> str:
    return _EXTENSION.sub("", name)


def host_name() -> str:
    return socket.gethostname()


def open_private(path: Path, mode: str = "xb") -> IO[bytes]:
    return open(path, mode, opener=lambda name, flags: os.open(name, flags, _FILE_MODE))


@dataclass(frozen=True)
class Folders:
    feed: TenantFeed

    @property
    def _root(self) -> Path:
        return self.feed.export_location / self.feed.tenant

    @property
    def _work(self) -> Path:
        return self._root / "work" / self.feed.feed

    def nearest_existing(self) -> Path:
        """The folder that the tenant's files go into, or the one in which it will be made."""
        if not self.feed.export_location.is_dir():
            raise PermanentError(
                f"export_location {self.feed.export_location} is not a folder on {host_name()}. Create or mount it."
            )
        return next(path for path in (self._root / "etl", self._root, self.feed.export_location) if path.exists())

    def make(self) -> None:
        self.nearest_existing()
        for folder in (self._root, self._root / "etl", self._root / "log"):
            folder.mkdir(_FOLDER_MODE, exist_ok=True)

    def log(self, started_at: datetime) -> Path:
        return self._root / "log" / f"etl__{timestamp(started_at)}.log"

    def file(self, name: str, *, zipped: bool = False) -> Path:
        return self._root / "etl" / (f"{stem_of(name)}.zip" if zipped else name)

    def work_file(self, purpose: str) -> Path:
        """A name of this attempt alone."""
        self._make_work_folder()
        return self._work / f"{purpose}-{secrets.token_hex(8)}"

    def fresh_work_folder(self, keep: Collection[Path] = ()) -> Path:
        """Under the claim, all that is in it was left by attempts that died."""
        self._make_work_folder()
        for leftover in self._work.iterdir():
            if leftover not in keep:
                leftover.unlink(missing_ok=True)
        return self._work

    def _make_work_folder(self) -> None:
        self.make()
        for folder in (self._work.parent, self._work):
            folder.mkdir(_FOLDER_MODE, exist_ok=True)

    def remove_work_folder(self) -> None:
        shutil.rmtree(self._work, ignore_errors=True)


class NewFile:
    """Hashed as it is written, and removed unless `keep_as` is reached."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file = open_private(path)
        self._hash = hashlib.sha256()
        self.size = 0
        self._written_back = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._path.unlink(missing_ok=True)
        self._file.close()

    def write(self, data: bytes) -> None:
        self._hash.update(data)
        self.size += self._file.write(data)
        if self.size - self._written_back >= _WRITE_BACK_EVERY and hasattr(os, "posix_fadvise"):
            # Starts the disk's work now, so that the sync at the end has little left to wait for.
            os.posix_fadvise(self._file.fileno(), self._written_back, 0, os.POSIX_FADV_DONTNEED)
            self._written_back = self.size

    def overwrite(self, offset: int, data: bytes) -> None:
        """Replace bytes that were written before. The whole file is read again for its hash."""
        self._file.flush()
        os.pwrite(self._file.fileno(), data, offset)
        with self._path.open("rb") as written:
            self._hash = hashlib.file_digest(written, "sha256")

    def finish(self) -> None:
        if not self._file.closed:
            self._file.flush()
            os.fsync(self._file.fileno())
            self._file.close()

    def keep_as(self, path: Path) -> StoredFile:
        self.finish()
        move_aside(path)
        self._path.rename(path)
        _sync(path.parent)
        return StoredFile(path=path, size=self.size, sha256=self._hash.hexdigest())


def adopt(path: Path) -> StoredFile:
    """Take a file that another program wrote into our care."""
    _sync(path)
    if path.stat().st_uid == os.geteuid():
        path.chmod(path.stat().st_mode & _FILE_MODE)
    return StoredFile(path=path, size=path.stat().st_size, sha256=_sha256(path))


def move_aside(path: Path) -> None:
    """With a fixed `to_file`, keep the last run's file, for `resend`."""
    if path.exists():
        path.rename(path.with_name(f"{path.name}.{timestamp(datetime.now(UTC))}"))


def locate(file: StoredFile) -> Path:
    """Where the file is now. Its content is read only if its name was used again."""
    return next(copies(file), file.path) if was_replaced(file) else file.path


def was_replaced(file: StoredFile) -> bool:
    return bool(_moved_aside(file))


def copies(file: StoredFile) -> Iterator[Path]:
    """The files under its name, or moved aside from it, that have its content; the newest first."""
    return (path for path in (file.path, *_moved_aside(file)) if _holds(path, file))


def is_intact(file: StoredFile) -> bool:
    return _holds(file.path, file) or any(_holds(path, file) for path in _moved_aside(file))


def is_whole(parcel: Parcel) -> bool:
    return all(map(is_intact, parcel.parts))


def _moved_aside(file: StoredFile) -> list[Path]:
    return sorted(file.path.parent.glob(f"{glob.escape(file.name)}.[0-9]*T[0-9]*Z"), reverse=True)


def _holds(path: Path, file: StoredFile) -> bool:
    return path.is_file() and path.stat().st_size == file.size and _sha256(path) == file.sha256


def _sha256(path: Path) -> str:
    with path.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
