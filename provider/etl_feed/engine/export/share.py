"""One table's share of one file."""

from dataclasses import dataclass, field

from etl_feed.engine.export.plan import TablePlan
from etl_feed.engine.export.selection import Selection
from etl_feed.engine.ledger.mirror import Mirror
from etl_feed.engine.ledger.receiver import Reject
from etl_feed.engine.model.records import TableCount
from etl_feed.engine.model.sqltext import all_of, any_of

ANY_KEY = ""  # stands for a key that is not known


@dataclass(eq=False)
class Share:
    plan: TablePlan
    selection: Selection
    open_rejects: list[Reject]
    count: TableCount
    refused: dict[str, Reject] = field(default_factory=dict)  # by key
    nulled: dict[tuple[str, str], Reject] = field(default_factory=dict)  # by key and column
    mirror: Mirror | None = None
    sends_deletes: bool = False
    still_referenced: set[str] = field(default_factory=set)  # keys that a rejected child points to
    dated_children: set[str] = field(default_factory=set)  # keys that dated runs sent, whose parents are now gone

    def also_send(self, condition: str) -> None:
        self.selection.rows = any_of(self.selection.rows, condition)

    @property
    def rejects(self) -> list[Reject]:
        """This run's: the refused rows, then the references set to NULL."""
        return [*self.refused.values(), *self.nulled.values()]

    @property
    def sent(self) -> str:
        """The condition for the rows in the file."""
        return all_of(self.selection.rows, self.plan.lacks_key_in(self.refused))

    @property
    def due(self) -> str:
        """The condition for the rows that the receiver has after loading the file, unless they were rejected."""
        return any_of(self.selection.earlier, self.selection.rows)

    @property
    def maybe_held(self) -> str:
        """`due`, and those rows from before start_date whose references need watching."""
        watched = self.dated_children | {note.key for note in self.open_rejects}
        return any_of(self.due, self.plan.has_key_in(watched))

    def value(self, column: str) -> str:
        keys = [key for key, name in self.nulled if name == column]
        value = self.plan.values[column]
        return f"CASE WHEN {self.plan.has_key_in(keys)} THEN NULL ELSE {value} END" if keys else value
