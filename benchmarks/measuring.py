"""The time and memory of a whole process tree."""

import os
import resource
import subprocess
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

_SAMPLE_SECONDS = 0.1


@dataclass(frozen=True)
class Sample:
    seconds: float
    cpu_seconds: float  # without the servers'
    peak_mb: float  # of all its processes together
    output_mb: float = 0
    ledger_bytes_a_row: float = 0


def measure(command: Sequence[object], folder: Path, environment: Mapping[str, str] | None = None) -> Sample:
    words = [str(word) for word in command]
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    peak, ended = 0, threading.Event()

    def watch(process: psutil.Process) -> None:
        nonlocal peak
        while not ended.wait(_SAMPLE_SECONDS):
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, sum(each.memory_info().rss for each in (process, *process.children(recursive=True))))

    with tempfile.TemporaryFile() as log:
        cpu_before, started = _children_cpu(), time.perf_counter()
        process = psutil.Popen(
            words, cwd=folder, env={**inherited, **(environment or {})}, stdout=log, stderr=subprocess.STDOUT
        )
        threading.Thread(target=watch, args=[process], daemon=True).start()
        _, status = os.waitpid(process.pid, 0)  # psutil's own wait would poll
        seconds = time.perf_counter() - started
        ended.set()
        if status:
            log.seek(0)
            raise RuntimeError(f"{words[0]} failed:\n{log.read()[-4000:].decode(errors='replace')}")
    return Sample(seconds, _children_cpu() - cpu_before, peak / 1e6)


def _children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
