"""What a file may do to the receiver.

The model knows the source's rows, the delivered bytes, the receiver's rows and the story. It asks neither the ledger
nor a run's outcome. Where the manual allows several results, it gives bounds.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import datetime

from tests.history.plan import KEYS, REFERENCES
from tests.history.rows import key_of, keys_sent, traces
from tests.history.source import Snapshot


@dataclass
class File:
    """A run's file, with what the source held when it was made."""

    kind: str  # live, full or dated
    dates: tuple[datetime | None, datetime | None]
    snapshot: Snapshot
    text: str = ""
    manifest: dict | None = None
    loaded: bool = False
    sent_earlier: dict = field(default_factory=dict)  # by table: the keys in the files that were made before it

    def sent(self, table):
        return Counter(keys_sent(self.text, table))

    def stated(self, table, count):
        """What the manifest tells the tenant, or None without one."""
        return self.manifest and next(each[count] for each in self.manifest["tables"] if each["name"] == table)


@dataclass
class Memory:
    """What the story so far allows or demands of one table. All is by key."""

    known: set = field(default_factory=set)  # was in a file that may have arrived
    doubted: set = field(default_factory=set)  # the sender cannot know what the receiver has
    repeatable: set = field(default_factory=set)  # may go again although the receiver has it
    droppable: set = field(default_factory=set)  # was to go with a full run's file that is in doubt
    copied: set = field(default_factory=set)  # keyless rows that have had exact copies
    surplus: Counter = field(default_factory=Counter)  # keyless rows that a doubt has doubled, by their values
    asked_for: set = field(default_factory=set)  # was in the dates of a dated run
    skipped: dict = field(default_factory=dict)  # the rows before start_date, as the first run saw them
    untouched: set = field(default_factory=set)  # those of them that nothing can have made due
    altered: int = 0
    touched: int = 0


class Model:
    def __init__(self, plan):
        self.plan, self.memory = plan, defaultdict(Memory)
        self._own, self._has_begun = set(), False

    def is_in(self, dates, table, row):
        start, end = dates
        if "cursor" not in self.plan.options[table]:
            return True
        moment = datetime.fromisoformat(row["at"])
        return (not start or start <= moment) and (not end or moment < end)

    def may_tell_of(self, snapshot):
        self._own |= traces(repr(snapshot.rows))

    def crashed(self, snapshot, received):
        """An export that resumes keeps its finished batches, and then puts right what has changed in them."""
        self.may_tell_of(snapshot)
        for table, rows in snapshot.rows.items():
            may_lose_a_pointer = self.plan.on_orphan == "set_null" and table in REFERENCES
            written = [row for row in rows if may_lose_a_pointer or row not in received[table]]
            self.memory[table].repeatable |= {key_of(row) for row in written}

    def made(self, file):
        """For each file that may leave, whether or not it is ever loaded."""
        self.may_tell_of(file.snapshot)
        strangers = traces(file.text) - self._own
        assert not strangers, f"leak: the file tells of {sorted(strangers)}, which the tenant never had"
        for table in self.plan.tables:
            file.sent_earlier[table] = set(self.memory[table].known)
            self.memory[table].known |= set(file.sent(table))

    def doubt(self, file, tables=None):
        """Its rows, and whatever it may have deleted."""
        self.follow_skipped(file)
        for table in tables or self.plan.tables:
            memory, present = self.memory[table], {key_of(row) for row in file.snapshot.rows[table]}
            memory.doubted |= set(file.sent(table))
            if file.kind == "full" and self.plan.mirrors:
                memory.droppable |= (memory.known - present) | memory.copied
            if file.kind != "dated" and self.plan.mirrors:
                memory.doubted |= memory.known - present
                memory.doubted |= memory.copied if table == "note" else set()

    def doubt_all(self, tables):
        for table in tables:
            self.memory[table].doubted |= self.memory[table].known

    def follow_skipped(self, file):
        is_first = file.kind == "live" and not self._has_begun
        self._has_begun |= is_first
        for table, rows in file.snapshot.rows.items():
            memory, by_key = self.memory[table], defaultdict(list)
            for row in rows:
                by_key[key_of(row)].append(row)
            memory.copied |= {key for key, copies in by_key.items() if len(copies) > 1}
            if file.kind == "dated":
                memory.asked_for |= {key_of(row) for row in rows if self.is_in(file.dates, table, row)}
            if is_first:
                self._skip(table, by_key, file)
            if memory.touched != file.snapshot.touched[table] or memory.altered != file.snapshot.altered[table]:
                memory.untouched.clear()
            for key, copies in list(memory.skipped.items()):
                is_asked_for = file.kind == "dated" and self.is_in(file.dates, table, copies[0])
                if by_key[key] != copies or is_asked_for:
                    memory.untouched.discard(key)
                if key in file.sent(table) and key not in memory.untouched and (KEYS[table] or is_asked_for):
                    del memory.skipped[key]

    def _skip(self, table, by_key, file):
        memory, dates = self.memory[table], (self.plan.settings.get("start_date"), None)
        memory.skipped = {key: rows for key, rows in by_key.items() if not self.is_in(dates, table, rows[0])}
        memory.untouched = memory.skipped.keys() - memory.asked_for
        memory.touched, memory.altered = file.snapshot.touched[table], file.snapshot.altered[table]
