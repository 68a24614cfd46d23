"""A run's log file: writing it, scanning it, and the copy that a tenant may see.

Our own lines have a fixed opening. The scan looks for keywords in all others: what a job or the source said, and
whatever else was added to the file.
"""

import logging
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from etl_feed.engine.model.errors import PermanentError
from etl_feed.engine.parcel.files import open_private

logger = logging.getLogger("etl_feed")

DEFAULT_KEYWORD = "No space left on device"
ETL_STARTED, ETL_FINISHED = "ETL started", "ETL finished"

_OWN_LINE = re.compile(r"(\d{4}-\d\d-\d\dT[\d:.]+Z etl-feed (INFO|WARNING|ERROR) )(.*)")
_LONGEST_READ = 1 << 20
_LONGEST_MAILED_LOG = 200_000


class RunLog:
    def __init__(self, path: Path, tenant: str) -> None:
        self.path, self._tenant = path, tenant

    def info(self, message: str) -> None:
        """Tenants read these lines, so they name no connection, host or path. A failed write is raised."""
        self._write(logging.INFO, message)

    def note(self, message: str, level: int = logging.INFO) -> None:
        """For moments when a full disk must not change the outcome."""
        with suppress(OSError):
            self._write(level, message)

    def quote(self, speaker: str, text: str) -> None:
        self._append("".join(f"{speaker}| {line}\n" for line in text.splitlines()))

    def quote_file(self, speaker: str, path: Path) -> None:
        with open_private(self.path, "ab") as log:
            starts_line = True
            for part in _parts(path):
                log.write(((f"{speaker}| " if starts_line else "") + part).encode())
                starts_line = part.endswith("\n")
            log.write(b"" if starts_line else b"\n")

    def sync(self) -> None:
        with open_private(self.path, "ab") as log:
            os.fsync(log.fileno())

    def _write(self, level: int, message: str) -> None:
        logger.log(level, "%s: %s", self._tenant, message)
        opening = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%f}"[:-3] + f"Z etl-feed {logging.getLevelName(level)} "
        self._append("".join(f"{opening}{line}\n" for line in message.splitlines()))

    def _append(self, text: str) -> None:
        with open_private(self.path, "a+b") as log:
            if log.tell() and os.pread(log.fileno(), 1, log.tell() - 1) != b"\n":  # a full disk cut the last line
                log.write(b"\n")
            log.write(text.encode(errors="replace"))


def scan(path: Path, keywords: Sequence[str]) -> None:
    """Raise unless the log of the newest ETL attempt is whole and free of keywords."""
    if not path.is_file():
        raise PermanentError(f"The log {path} is missing, so nothing shows that the file is whole.")
    phrases = {phrase.casefold(): phrase for phrase in (DEFAULT_KEYWORD, *keywords)}
    overlap = max(map(len, phrases))
    started, finished, found, number, carried = False, False, None, 1, ""
    for part in _parts(path):
        if own := None if carried else _OWN_LINE.match(part):
            if own[3].startswith(ETL_STARTED):
                started, finished, found = True, False, None if started else found
            finished = finished or (own[3].startswith(ETL_FINISHED) and part.endswith("\n"))
        else:
            text = carried + part.casefold()
            found = found or next(((phrases[phrase], number) for phrase in phrases if phrase in text), None)
            carried = "" if part.endswith("\n") else text[-overlap:]
        number += part.endswith("\n")
    if found:
        raise PermanentError(f'The log has the keyword "{found[0]}" in line {found[1]} of {path}.')
    if not finished:
        raise PermanentError(f'The log {path} is cut off: it lacks the line "{ETL_FINISHED}". Is the disk full?')


def for_tenant(path: Path) -> str:
    """Our own lines, without the causes of errors, which may name our connections or another tenant's rows."""
    lines: list[str] = []
    size = 0
    for own in filter(None, map(_OWN_LINE.match, _parts(path))):
        if own[2] == "INFO":
            lines.append(own[0])
        elif failed := re.match(r"Step \w+ failed", own[3]):
            lines.append(f"{own[1]}{failed[0]}; our operators have the cause")
        if (size := size + len(own[0])) > _LONGEST_MAILED_LOG:
            return "\n".join([*lines, "(The rest is left out.)"])
    return "\n".join(lines)


def _parts(path: Path) -> Iterator[str]:
    """Lines, a very long one in parts. Dropping NUL lets ASCII be found in a UTF-16 log too."""
    with path.open(encoding="utf-8", errors="replace") as log:
        while part := log.readline(_LONGEST_READ):
            yield part.replace("\0", "")
