"""`old` drives the rig's feed with the last release's code, which `rig` then takes over."""

import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from sandbox.releases import released_code


class OldRelease:
    """Its methods are the functions of released_worker.py."""

    def __init__(self, worker, rig):
        self._worker, self._rig = worker, rig

    def __getattr__(self, name):
        return partial(self._call, name)

    def _call(self, name, *arguments, **options):
        request = [name, self._rig.environment, [self._rig.settings, *arguments], options]
        print(json.dumps(request, default=str), file=self._worker.stdin, flush=True)
        answer = json.loads(self._worker.stdout.readline() or '{"error": "The worker has ended."}')
        assert "error" not in answer, answer["error"]
        return answer["result"]


@pytest.fixture(scope="session")
def released_worker():
    command = [sys.executable, Path(__file__).with_name("released_worker.py")]
    environment = {**os.environ, "PYTHONPATH": str(released_code())}
    with subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as worker:
        yield worker


@pytest.fixture
def old(released_worker, rig):
    return OldRelease(released_worker, rig)


@pytest.fixture
def rig(rig):
    """Three tables of one shape, each with a row from January, February and March, and one of another tenant."""
    for name, key in ("mirrored", "PRIMARY KEY"), ("plain", "PRIMARY KEY"), ("log", ""):
        rig.source.execute(
            f"""CREATE TABLE {name} (id int {key}, tenant_id int DEFAULT 1, n bigint, at timestamptz DEFAULT now());
                INSERT INTO {name} VALUES (1, 1, 0, '2020-01-10Z'), (2, 1, 0, '2020-02-10Z'), (3, 1, 0, '2020-03-10Z'),
                                          (99, 2, 0, '2020-03-10Z')"""
        )
    rig.configure(
        {"name": "mirrored", "cursor": "at", "deletes": "mirror"},
        {"name": "plain", "cursor": "at"},
        {"name": "log", "cursor": "at", "append_only": True},
        tenant_column="tenant_id",
    )
    return rig
