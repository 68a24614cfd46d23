"""The samples of a benchmark: as JSON, as a table, and against the targets."""

import json
import statistics
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from benchmarks.cases import GROUPS, OTHER_DIALECTS
from benchmarks.measuring import Sample

_TARGET_ROWS = 10_000_000
_MOST_TIMES_FLOOR = {"postgres": 1.6, "csv": 1.6, "day": 0.6, "rebuilt": 1.5, "view": 1.5}
_MOST_MB, _MOST_LEDGER_BYTES = 400, 40
_THE_SAME = 1.1  # for figures that should not grow, and vary a little
_KEY_BYTES = {"postgres": 8, "uuid-postgres": 16}
_ON_OTHER_TABLES = ("tenth", "uuid", "small", "text", "chain", "wide", "rejects", "upload", "load")
_ON_EXPENSES = (
    *_MOST_TIMES_FLOOR,
    "mssql",
    "parquet",
    "parquet-s3",
    *OTHER_DIALECTS,
    *GROUPS["memory"],
    *GROUPS["uuid"],
)
_LEDGER_SINCE = {"view": "postgres", "uuid-view": "uuid-postgres", "tenth-later-days": "tenth-postgres"}


@dataclass
class Results:
    rows: int
    machine: str
    samples: dict[str, list[Sample]] = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path) -> Self:
        stored = json.loads(path.read_text())
        samples = {name: [Sample(**sample) for sample in found] for name, found in stored["samples"].items()}
        return cls(stored["rows"], stored["machine"], samples)

    def write(self, path: Path) -> None:
        rounded = json.loads(json.dumps(asdict(self)), parse_float=lambda number: round(float(number), 2))
        path.write_text(json.dumps(rounded, indent=1) + "\n")

    def median(self, name: str, figure: str = "seconds") -> float:
        return statistics.median(getattr(sample, figure) for sample in self.samples[name])

    def ratio(self, name: str) -> float:
        return self.median(name) / self.median("floor")

    def peak_mb(self, name: str) -> float:
        return max(sample.peak_mb for sample in self.samples[name])

    def ledger(self, name: str) -> float:
        return max(sample.ledger_bytes_a_row for sample in self.samples[name])

    def measured(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if name in self.samples]

    def report(self) -> str:
        heads = ["Case", "Runs", "Median (s)", "Range (s)", "x floor", "CPU (s)", "Peak (MB)", "Output (MB)"]
        heads.append("Ledger (B a row)")
        cases = _table(heads, [self._figures(name) for name in self.samples])
        verdicts = [
            [what, f"{found:.2f}", f"{most:.2f}", "met" if found <= most else "MISSED"]
            for what, found, most in self._targets()
        ]
        targets = _table(["Target", "Measured", "At most", "Verdict"], verdicts) if verdicts else ""
        if targets and self.rows < _TARGET_ROWS:
            targets += f"The targets are for {_TARGET_ROWS:,} rows. With fewer, the start of Airflow weighs more.\n"
        return f"{self.rows:,} rows; {self.machine}\n\n{cases}\n{targets}"

    def _figures(self, name: str) -> list[str]:
        times = [sample.seconds for sample in self.samples[name]]
        return [
            name,
            str(len(times)),
            f"{self.median(name):.1f}",
            f"{min(times):.1f}-{max(times):.1f}",
            f"{self.ratio(name):.2f}" if "floor" in self.samples and not name.startswith(_ON_OTHER_TABLES) else "",
            f"{self.median(name, 'cpu_seconds'):.1f}",
            f"{self.peak_mb(name):.0f}",
            f"{self.median(name, 'output_mb'):.0f}",
            f"{self.ledger(name):.1f}" if self.ledger(name) else "",
        ]

    def _targets(self) -> Iterator[tuple[str, float, float]]:
        """Those whose cases were measured: what, its figure, and its limit."""
        yield from self._time_targets()
        if runs := self.measured(_ON_EXPENSES):
            largest = max(runs, key=self.peak_mb)
            yield f"highest peak in MB ({largest})", self.peak_mb(largest), _MOST_MB
        for name in runs:
            if (tenth := f"tenth-{name}") in self.samples:
                yield f"peak of {name} / {tenth}", self.peak_mb(name) / self.peak_mb(tenth), _THE_SAME
        for name in filter(self.ledger, self.measured(_KEY_BYTES)):
            beside_key = self.ledger(name) - _KEY_BYTES[name]
            yield f"ledger bytes a row beside its key ({name})", beside_key, _MOST_LEDGER_BYTES
        for name in filter(self.ledger, self.measured(_LEDGER_SINCE)):
            yield f"ledger after {name} / first load", self.ledger(name) / self.ledger(_LEDGER_SINCE[name]), _THE_SAME

    def _time_targets(self) -> Iterator[tuple[str, float, float]]:
        limits = [
            *((name, "floor", most) for name, most in _MOST_TIMES_FLOOR.items()),
            *((name, "pg_dump", 1) for name in ("mssql", *OTHER_DIALECTS)),
            *((name, f"{name}-released", 1) for name in ("small-first", "small-day")),
            *((name, f"dlt-{name}", 1) for name in ("parquet", "parquet-s3")),
            ("upload", "upload-sftp", 1),
            ("load", "load-pg_dump", 1),
        ]
        if peers := self.measured(["pg_dump", *GROUPS["peers"]]):
            limits += [(name, min(peers, key=self.median), 1) for name in ("postgres", "csv")]
        for name, other, most in limits:
            if name in self.samples and other in self.samples:
                yield f"{name} / {other}", self.median(name) / self.median(other), most


def _table(heads: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(heads, *rows, strict=True)]
    lines = []
    for first, *others in (heads, ["-" * width for width in widths], *rows):
        cells = [first.ljust(widths[0]), *map(str.rjust, others, widths[1:])]
        lines.append(f"| {' | '.join(cells)} |\n")
    return "".join(lines)
