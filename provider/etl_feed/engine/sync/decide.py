"""What a run does about one key. This is the whole table of cases, and it needs no database."""

from dataclasses import dataclass
from enum import Enum, IntEnum, auto


class State(IntEnum):
    """Of a key's entry in the record. The numbers are stored."""

    NONE = 0
    HELD = 1
    MAYBE_HELD = 2  # the file that brought it may not have been loaded
    SKIPPED = 3  # it is from before start_date
    DELETED = 4
    MAYBE_DELETED = 5  # the file that deleted it may not have been loaded
    ELSEWHERE = 6  # it went to an earlier destination, and today's must not learn of it


class Row(IntEnum):
    """The snapshot's row with that key."""

    GONE = 0
    SAME = 1  # its digest is the entry's
    DIFFERENT = 2


class Action(IntEnum):
    NOTHING = 0
    SEND = 1
    SKIP = 2
    DELETE = 3
    FORGET = 4


class Scope(Enum):
    FIRST = auto()  # a tenant's first live run
    LIVE = auto()
    FULL = auto()
    DATED = auto()  # or a backfill. It sees only the rows in its dates


@dataclass(frozen=True)
class Rules:
    scope: Scope
    has_key: bool = True
    deletes: bool = True
    replaces: bool = False  # the file empties the table first


POSSIBLY_HELD = (State.HELD, State.MAYBE_HELD, State.MAYBE_DELETED)


def decide(rules: Rules, state: State, row: Row, is_due: bool) -> Action:
    """`is_due` says that the row's date is one that a live run sends."""
    if row is Row.GONE:
        return _when_gone(rules, state)
    if state in POSSIBLY_HELD and not rules.has_key and not rules.replaces:
        # It would be there twice. If it may be missing, that is the smaller harm, and a live run's to do.
        return Action.NOTHING if state is State.HELD or rules.scope is Scope.DATED else Action.SEND
    if rules.scope in (Scope.FULL, Scope.DATED):
        return Action.SEND
    if state is State.HELD:
        return Action.SEND if row is Row.DIFFERENT or rules.replaces else Action.NOTHING
    if state is State.SKIPPED:
        return Action.SEND if row is Row.DIFFERENT or is_due else Action.NOTHING
    if state in (State.NONE, State.ELSEWHERE) and rules.scope is Scope.FIRST and not is_due:
        return Action.SKIP
    return Action.SEND


def _when_gone(rules: Rules, state: State) -> Action:
    if rules.scope is Scope.DATED or state in (State.NONE, State.DELETED):
        return Action.NOTHING
    if state not in POSSIBLY_HELD or rules.replaces:
        return Action.FORGET
    return Action.DELETE if rules.deletes else Action.NOTHING
