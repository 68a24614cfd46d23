"""Where a file stands among a tenant's files, and so which receivers may load it.

A receiver's position is the `time` of the last file that it loaded. A file loads if

    follows.time <= position < time

At a later position it is skipped, and at an earlier one refused. Times stand in for sequence numbers because those can
repeat: after a lost or restored ledger, or an export that was downloaded and never delivered.
Scripts apply this rule themselves. The manifest has the same times, for `verify` and for the tenants of data files.
"""

from datetime import datetime

from pydantic import BaseModel


class Base(BaseModel):
    """The least that a receiver must have loaded, for the next file to make it equal to the source."""

    sequence: int
    time: datetime
    first: int  # where a receiver with no position starts, to get here


class Turn(BaseModel):
    feed: str
    tenant: str
    dialect: str  # or the format of data files
    sequence: int
    time: datetime  # later than that of any earlier export for this tenant
    follows: Base | None = None
    whole: bool = False  # it holds every row, so it also loads where there is no position
    is_tracked: bool = True  # it is a script that moves the receiver's position

    @property
    def first(self) -> int:
        return self.follows.first if self.follows and not self.whole else self.sequence
