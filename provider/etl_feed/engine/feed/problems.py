"""What is wrong with a feed, and where."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from typing import NamedTuple

from etl_feed.engine.model.errors import FeedError

MAX_LISTED = 50

KeyPath = tuple[str | int, ...]


class Problem(NamedTuple):
    path: KeyPath
    message: str

    def under(self, *parents: str | int) -> "Problem":
        return Problem((*parents, *self.path), self.message)

    def __str__(self) -> str:
        steps = (
            f"[{step}]" if isinstance(step, int) else "." + (step if step.isprintable() else repr(step))[:80]
            for step in self.path
        )
        return f"{''.join(steps).removeprefix('.')}: {self.message}" if self.path else self.message


class InvalidSettings(FeedError):
    """A `FeedError` whose problems the loader can still trace to their lines."""

    def __init__(self, message: str, problems: Sequence[Problem] = ()) -> None:
        super().__init__(message)
        self.problems = problems


def listing(lines: Sequence[str], subject: str) -> str:
    """One message for all of a subject's problems."""
    shown = list(lines[:MAX_LISTED])
    if len(lines) > MAX_LISTED:
        shown.append(f"and {len(lines) - MAX_LISTED} more")
    return "\n- ".join([f"{subject} has {len(lines)} problems:", *shown])


def describe(problems: Sequence[Problem], subject: str) -> str:
    lines = [str(problem) for problem in problems]
    return f"{subject}: {lines[0]}" if len(lines) == 1 else listing(lines, subject)


def quoted(value: object) -> str:
    text = str(value)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def nearest(word: str, known: Iterable[str]) -> str | None:
    by_folded = {name.casefold(): name for name in known}
    matches = get_close_matches(word[:100].casefold(), by_folded, n=1)
    return by_folded[matches[0]] if matches else None


def suggestion(word: str, known: Iterable[str], otherwise: str) -> str:
    match = nearest(word, known)
    return f"did you mean `{match}`?" if match else otherwise
