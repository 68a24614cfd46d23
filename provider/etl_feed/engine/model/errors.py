"""Expected failures. Each message names the cause and the way out, and holds no secret or row value.

Messages are for people. Programs read an error's `code` and `remedy`.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, get_args

Action = Literal["run", "accept", "resend", "rewind"]  # from the mildest up


@dataclass(frozen=True)
class Remedy:
    """What repairs a failed run once its cause is gone. The ledger keeps it as JSON: add fields only, with defaults."""

    action: Action = "run"  # `run` and `accept` repeat the run, with its own options
    from_sequence: int | None = None  # of a resend
    to: datetime | None = None  # of a rewind; none is the beginning
    tables: tuple[str, ...] = ()  # of a rewind; none is all
    replace: bool = False  # of a rewind: the next file empties the tables first


RUN_AGAIN = Remedy("run")
ACCEPT = Remedy("accept")
REWIND_ALL = Remedy("rewind")

# A message is read on the page, in mails and in a shell, so it names a repair. `status` and the page spell its command.
IF_MEANT = "If that is meant, run it again with `accept` (in a shell, `--accept`)."


class EtlFeedError(Exception):
    """The root of all expected failures. Unless it is a `PermanentError`, a retry may mend it."""

    code = "failed"
    remedy = RUN_AGAIN

    def __init__(self, *args: object, code: str | None = None, remedy: Remedy | None = None) -> None:
        super().__init__(*args)
        self.code = code or self.code
        self.remedy = remedy or self.remedy


class PermanentError(EtlFeedError):
    """A retry cannot mend this."""


class FeedError(PermanentError):
    """The feed file, or an override for one run, is wrong."""

    code = "invalid_settings"


class ProblemsFound(EtlFeedError):
    """Several problems at once, of which a retry may mend all."""

    def __init__(self, problems: Iterable[EtlFeedError]) -> None:
        self.problems = list(problems)
        lines = [str(problem) for problem in self.problems]
        super().__init__(lines[0] if len(lines) == 1 else "\n- ".join([f"{len(lines)} problems:", *lines]))
        if self.problems:
            gravest = max(self.problems, key=lambda problem: get_args(Action).index(problem.remedy.action))
            self.code, self.remedy = gravest.code, gravest.remedy


class PermanentProblemsFound(ProblemsFound, PermanentError):
    """Several problems at once, of which at least one needs a person."""


class ClaimBusy(EtlFeedError):
    """Another run holds this tenant's claim, or is ahead in the queue for it."""

    code = "claim_busy"


class ClaimLost(PermanentError):
    """Another run took the claim over, so this one may no longer publish or move anything."""

    code = "claim_lost"


class NameTaken(PermanentError):
    """The tenant's server already has a file of this name."""

    code = "name_taken"

    def __init__(self, name: str, folder: str, *, surely: bool = True, other_way_out: str = "") -> None:
        self.cause = f"{name} {'is' if surely else 'seems to be'} still in {folder}, and no file is ever overwritten."
        way_out = "Have the tenant collect it, or put {timestamp} or {sequence} into `to_file`."
        super().__init__(f"{self.cause} {way_out} {other_way_out}".rstrip())


class JobFailed(EtlFeedError):
    """An `EtlJob` ended with an error code."""

    code = "job_failed"


class Cancelled(EtlFeedError):
    """The work was told to stop."""

    code = "cancelled"


def raise_all(problems: Iterable[EtlFeedError]) -> None:
    """Raise one error that lists the problems, if there are any."""
    found: dict[str, EtlFeedError] = {}
    for problem in problems:
        for single in problem.problems if isinstance(problem, ProblemsFound) else [problem]:
            found.setdefault(str(single), single)
    if found:
        permanent = any(isinstance(problem, PermanentError) for problem in found.values())
        raise (PermanentProblemsFound if permanent else ProblemsFound)(found.values())
