"""The rules that leave tests to `make test-all`, besides those that are marked `heavy` by hand."""

import zlib
from collections import defaultdict

import pytest

# Each test here plays a long story, so `make test` runs only the first of each file.
LONG_STORIES = (
    "tests/acceptance/",
    "tests/chaos/",
    "tests/deployment/",
    "tests/upgrade/",
    "tests/cli/test_process.py",
    "tests/cli/test_tenants.py",
    "tests/engine/run/test_rewind_after_loss.py",
    "tests/engine/servers/test_withheld_functions.py",
    "tests/engine/sync/test_large_records.py",
    "tests/engine/sync/test_rewound_tables.py",
)
MOST_IN_A_FILE = 8  # of the tests that make databases, evenly spread


def mark_heavy(items):
    """Of the tests that cost much and are alike, leave a few unmarked."""
    stories, cases = defaultdict(list), defaultdict(list)
    for item in items:
        if item.get_closest_marker("heavy"):
            continue
        if "azurite" in item.name:  # S3 stands for the buckets
            item.add_marker(pytest.mark.heavy)
        elif item.nodeid.startswith(LONG_STORIES):
            stories[item.path].append(item)
        elif {"database", "databases"} & set(item.fixturenames):
            cases[item.path, item.originalname].append(item)
    for alike in stories.values():
        _keep(alike, {0})
    left = defaultdict(list)
    for (path, name), alike in cases.items():
        # Not always the first case, which would be Postgres among the receivers and SFTP among the destinations.
        left[path] += _keep(alike, {zlib.crc32(name.encode()) % len(alike)})
    for alike in left.values():
        _keep(alike, {number * len(alike) // MOST_IN_A_FILE for number in range(MOST_IN_A_FILE)})


def _keep(items, places):
    for place, item in enumerate(items):
        if place not in places:
            item.add_marker(pytest.mark.heavy)
    return [items[place] for place in sorted(places)]
