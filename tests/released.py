"""Release 0.1.0, taken from the repository's history, for tests of what it left behind."""

import json
import os
import subprocess
import sys
from functools import cache
from pathlib import Path

from sandbox import folders

COMMIT = "f96b11d"
_RUN = """
import json, sys
from etl_feed.engine.feed import load_feed, parse_overrides
from etl_feed.engine.pipeline import Pipeline  # only that release has this module
from etl_feed.hooks import AirflowConnections

feed = load_feed(sys.argv[1]).for_tenant("acme", parse_overrides(json.loads(sys.argv[2])))
outcome = Pipeline(feed, AirflowConnections()).run()
sys.exit(None if outcome.ok else outcome.message)
"""


@cache
def _package():
    folder = folders.scratch("released")
    archive = subprocess.check_output(["git", "archive", COMMIT, "provider"], cwd=Path(__file__).parents[1])
    subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
    return folder / "provider"


def run_released(rig, *, ok=True, **overrides):
    """One run of the rig's feed. Nothing of today's release may have opened its ledger yet."""
    command = [sys.executable, "-c", _RUN, rig.feed_file(), json.dumps(overrides)]
    result = subprocess.run(command, env={**os.environ, "PYTHONPATH": str(_package())}, capture_output=True, text=True)
    assert (result.returncode == 0) == ok, result.stderr
