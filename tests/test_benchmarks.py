"""The benchmark's own checks must be able to fail."""

import hashlib
import json
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from benchmarks.cases import chosen
from benchmarks.completeness import checked_delivery
from benchmarks.ledger import QUERIES
from benchmarks.measuring import Sample, measure
from benchmarks.results import Results

ROWS = 50_000  # enough that some lie across the edges of the blocks that are read


def deliver(inbox, rows):
    path = inbox / "etl.zip"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("etl.txt", "".join(f"{n}@example.com\n" for n in range(rows)))
    file = {"name": path.name, "sha256": hashlib.sha256(path.read_bytes()).hexdigest()}
    (inbox / "etl.zip.manifest.json").write_text(
        json.dumps({"files": [file], "tables": [{"rows": ROWS, "deleted": 0}]})
    )
    return path


def test_a_whole_delivery_passes(tmp_path):
    assert deliver(tmp_path, ROWS) == checked_delivery(tmp_path, ROWS)


def test_a_missing_row_is_found_though_the_manifest_counts_it(tmp_path):
    deliver(tmp_path, ROWS - 1)
    with pytest.raises(RuntimeError, match="Rows in the file: 49999"):
        checked_delivery(tmp_path, ROWS)


def test_missing_deletes_are_found(tmp_path):
    deliver(tmp_path, ROWS)
    with pytest.raises(RuntimeError, match="Deletes in the manifest: 0"):
        checked_delivery(tmp_path, ROWS, deleted=100)


def test_one_first_load_serves_the_runs_after_it():
    assert chosen(["floor", "postgres", "day", "rebuilt", "uuid-day"]) == ["floor", "rebuilt", "uuid-day"]


def test_a_process_that_fails_gives_no_sample(tmp_path):
    with pytest.raises(RuntimeError, match="out of luck"):
        measure([sys.executable, "-c", "raise SystemExit('out of luck')"], tmp_path)


def test_targets_are_judged_by_medians():
    times = {"floor": [10, 10, 99], "postgres": [15, 15, 99], "csv": [1, 21, 21]}
    results = Results(1, "", {name: [Sample(each, 0, 0) for each in found] for name, found in times.items()})
    rows = [[cell.strip() for cell in line.strip("|").split("|")] for line in results.report().splitlines()]
    assert ["postgres / floor", "1.50", "1.60", "met"] in rows
    assert ["csv / floor", "2.10", "1.60", "MISSED"] in rows


def test_the_ledger_benchmark_fits_the_present_schema_and_page():
    command = [sys.executable, "-m", "benchmarks.ledger", "--tenants", "2", "--runs", "3"]
    printed = subprocess.check_output(command, text=True, cwd=Path(__file__).parents[1])
    assert printed.startswith("6 runs")
    assert printed.count(" ms  ") == 2 + len(QUERIES)
