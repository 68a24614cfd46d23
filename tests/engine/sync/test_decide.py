"""The table of cases, as the architecture page has it."""

from itertools import product

import pytest

from etl_feed.engine.sync.decide import Action, Row, Rules, Scope, State, decide

NOTHING, SEND, SKIP, DELETE, FORGET = Action
SCOPES = (Scope.FIRST, Scope.LIVE, Scope.FULL, Scope.DATED)


@pytest.mark.parametrize(
    ("row", "state", "is_due", "actions"),
    [
        (Row.SAME, State.HELD, True, (NOTHING, NOTHING, SEND, SEND)),
        (Row.DIFFERENT, State.HELD, False, (SEND, SEND, SEND, SEND)),
        (Row.SAME, State.MAYBE_HELD, False, (SEND, SEND, SEND, SEND)),
        (Row.SAME, State.DELETED, False, (SEND, SEND, SEND, SEND)),
        (Row.DIFFERENT, State.NONE, True, (SEND, SEND, SEND, SEND)),
        (Row.DIFFERENT, State.NONE, False, (SKIP, SEND, SEND, SEND)),
        (Row.SAME, State.SKIPPED, False, (NOTHING, NOTHING, SEND, SEND)),
        (Row.SAME, State.SKIPPED, True, (SEND, SEND, SEND, SEND)),
        (Row.DIFFERENT, State.SKIPPED, False, (SEND, SEND, SEND, SEND)),
        (Row.GONE, State.HELD, False, (DELETE, DELETE, DELETE, NOTHING)),
        (Row.GONE, State.MAYBE_HELD, False, (DELETE, DELETE, DELETE, NOTHING)),
        (Row.GONE, State.MAYBE_DELETED, False, (DELETE, DELETE, DELETE, NOTHING)),
        (Row.GONE, State.DELETED, False, (NOTHING, NOTHING, NOTHING, NOTHING)),
        (Row.GONE, State.SKIPPED, False, (FORGET, FORGET, FORGET, NOTHING)),
        (Row.GONE, State.ELSEWHERE, False, (FORGET, FORGET, FORGET, NOTHING)),
    ],
)
def test_each_case(row, state, is_due, actions):
    assert tuple(decide(Rules(scope), state, row, is_due) for scope in SCOPES) == actions


def test_nothing_is_deleted_where_deletes_are_ignored():
    cases = product(SCOPES, State, Row, (False, True))
    assert DELETE not in {decide(Rules(scope, deletes=False), *case) for scope, *case in cases}


@pytest.mark.parametrize("scope", SCOPES)
def test_a_held_row_without_a_key_goes_again_only_when_its_table_is_replaced(scope):
    actions = [decide(Rules(scope, False, False, replaces), State.HELD, Row.SAME, True) for replaces in (False, True)]
    assert actions == [NOTHING, SEND]
