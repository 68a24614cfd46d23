"""The code of the last release, taken from git."""

import functools
from pathlib import Path

from sandbox import folders
from sandbox.processes import run

RELEASED = "f96b11d"


@functools.cache
def released_code() -> Path:
    """A folder for PYTHONPATH, where it goes before the installed package. The clone must have that commit."""
    folder = folders.scratch("released")
    archive = folder / "provider.tar"
    run(["git", "archive", "--output", archive, RELEASED, "provider"], cwd=Path(__file__).parents[1])
    run(["tar", "-xf", archive], cwd=folder)
    return folder / "provider"
