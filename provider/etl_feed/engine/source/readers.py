"""Reading ahead through several connections that share one snapshot.

Each connection has a process, since threads would pass the interpreter's lock around for every row.
A reader leaves a query's blocks in a file, from which the export takes them in order.
"""

import json
import os
import pickle
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any, TypeVar

from etl_feed.engine.database import Database
from etl_feed.engine.formats.base import BlockSink
from etl_feed.engine.model.cancellation import Cancellation
from etl_feed.engine.model.errors import EtlFeedError, PermanentError
from etl_feed.engine.model.sqltext import literal

T = TypeVar("T")
Read = Callable[[BlockSink], int]  # passes on one statement's blocks, and returns its number of rows

_MAY_SHARE_SNAPSHOT = "SELECT has_function_privilege('pg_export_snapshot()', 'EXECUTE')"


class Reader:
    def __init__(self, process: "subprocess.Popen[bytes]", folder: Path, cancellation: Cancellation) -> None:
        self._process, self._folder, self._cancellation = process, folder, cancellation

    def send(self, message: object) -> None:
        assert self._process.stdin
        pickle.dump(message, self._process.stdin)
        self._process.stdin.flush()

    def start(self, statement: str, number: int) -> Read:
        path = self._folder / f"read-{self._process.pid}-{number}"
        self.send((statement, path))
        return partial(self._finish, path)

    def _finish(self, path: Path, sink: BlockSink) -> int:
        assert self._process.stdout
        with self._cancellation.interrupting(self._process.kill):
            answer = json.loads(self._process.stdout.readline() or '{"error": "A reader process of the export died."}')
        self._cancellation.check()
        if "error" in answer:
            raise (PermanentError if answer.get("permanent") else EtlFeedError)(answer["error"])
        with path.open("rb") as blocks:
            for size in answer["sizes"]:
                self._cancellation.check()
                sink(blocks.read(size))
        path.unlink()
        return int(answer["rows"])


@contextmanager
def start_readers(
    count: int,
    source: Database,
    keywords: Mapping[str, Any],
    query_timeout: timedelta,
    folder: Path,
    cancellation: Cancellation,
) -> Iterator[list[Reader]]:
    """None where the server shares no snapshots: the export then reads by itself."""
    with ExitStack() as stack:
        readers = []
        for _ in range(count if count and source.value_if_allowed(_MAY_SHARE_SNAPSHOT) else 0):
            process = subprocess.Popen([sys.executable, "-m", __name__], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            stack.enter_context(process)
            stack.callback(process.kill)
            readers.append(Reader(process, folder, cancellation))
            snapshot = source.value("SELECT pg_export_snapshot()")
            readers[-1].send((source.label, dict(keywords), source.settings, query_timeout, snapshot, os.getpid()))
        yield readers


def read_in_order(
    source: Database, readers: Sequence[Reader], work: Iterable[tuple[T, str]]
) -> Iterator[tuple[T, Read]]:
    """Each item with the way to read its COPY statement, which must be called before the next item is taken."""
    if not readers:
        yield from ((item, partial(source.copy_out, statement)) for item, statement in work)
        return
    ahead: deque[tuple[T, Read]] = deque()
    for number, (reader, (item, statement)) in enumerate(zip(cycle(readers), work, strict=False)):
        ahead.append((item, reader.start(statement, number)))
        if len(ahead) > len(readers):
            yield ahead.popleft()
    yield from ahead


def _serve() -> None:
    label, keywords, settings, query_timeout, snapshot, export_pid = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_end_with, args=(export_pid,), daemon=True).start()
    with Database(label, keywords, Cancellation(), settings) as source, source.transaction():
        source.limit_waiting(query_timeout)
        source.execute(f"SET TRANSACTION SNAPSHOT {literal(snapshot)}")
        while sys.stdin.buffer.peek():  # type: ignore[union-attr]
            print(json.dumps(_read_to_file(source, *pickle.load(sys.stdin.buffer))), flush=True)


def _end_with(parent_pid: int) -> None:
    """A reader must not keep its query and locks after the export was killed."""
    while os.getppid() == parent_pid:
        time.sleep(1)
    os._exit(1)


def _read_to_file(source: Database, statement: str, path: Path) -> dict[str, object]:
    sizes: list[int] = []
    with path.open("wb") as file:
        rows = source.copy_out(statement, lambda block: sizes.append(file.write(block)))
    return {"rows": rows, "sizes": sizes}


if __name__ == "__main__":
    try:
        _serve()
    except (EtlFeedError, OSError) as error:
        print(json.dumps({"error": str(error), "permanent": isinstance(error, PermanentError)}), flush=True)
        sys.stdin.buffer.read()  # so that the export meets our answer, not a broken pipe
