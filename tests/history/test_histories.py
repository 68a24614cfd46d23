"""Seeded histories of changes, mishaps and repairs. Every file that the tenant loads is judged by `model`.

HISTORIES=500 plays the first 500 seeds, and HISTORY=17,40 just those.
"""

import os
from contextlib import ExitStack

import pytest

from tests.history.history import History

_CHOSEN = [int(seed) for seed in os.environ.get("HISTORY", "").split(",") if seed]


@pytest.mark.parametrize("seed", _CHOSEN or range(int(os.environ.get("HISTORIES", "8"))))
def test_the_receiver_equals_the_source_after_any_history(seed, rig, postgres, database, interrupt):
    with ExitStack() as stack:
        history = History(seed, rig, postgres, database, interrupt, stack)
        try:
            history.play()
        finally:  # pytest shows this only for a failure
            print(f"Seed {seed}", *history.story, f"To replay: HISTORY={seed} pytest tests/history", sep="\n")
