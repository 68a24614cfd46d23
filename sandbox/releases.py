"""The code of the last release, taken from git."""

import functools
import os
import sys
from pathlib import Path

from sandbox import folders
from sandbox.processes import run

RELEASED = "f96b11d"
_RUN = """
import sys
from etl_feed.engine.feed import load_feed
from etl_feed.engine.pipeline import Pipeline  # only that release has this module
from etl_feed.hooks import AirflowConnections

outcome = Pipeline(load_feed(sys.argv[1]).for_tenant(sys.argv[2]), AirflowConnections()).run()
sys.exit(None if outcome.ok else outcome.message)
"""


@functools.cache
def released_code() -> Path:
    """A folder for PYTHONPATH, where it goes before the installed package. The clone must have that commit."""
    folder = folders.scratch("released")
    archive = folder / "provider.tar"
    run(["git", "archive", "--output", archive, RELEASED, "provider"], cwd=Path(__file__).parents[1])
    run(["tar", "-xf", archive], cwd=folder)
    return folder / "provider"


def run_released(feed_file: Path, tenant: str) -> None:
    """One run, which must succeed. Nothing of today's release may have opened the feed's ledger yet."""
    run([sys.executable, "-c", _RUN, feed_file, tenant], env={**os.environ, "PYTHONPATH": str(released_code())})
