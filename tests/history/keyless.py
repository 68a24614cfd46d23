"""The verdict on one file, for a table without a key. Its rows are counted, since they can have exact copies."""

from collections import Counter

from tests.history.rows import is_unfit, key_of


def _values(rows):
    return Counter((key_of(row), *sorted(row.items())) for row in rows)


def _keys(values):
    return Counter(value[0] for value in values.elements())


class KeylessVerdict:
    def __init__(self, model, file, table, before, after):
        self._file, self._table, self._memory = file, table, model.memory[table]
        due = [row for row in file.snapshot.rows[table] if not is_unfit(row) and model.is_in(file.dates, table, row)]
        self._due, self._before, self._after = _values(due), _values(before[table]), _values(after[table])
        self._sent = file.sent(table)
        self._skipped = Counter({key: len(copies) for key, copies in self._memory.skipped.items()})
        replacing_kinds = ("full",) if table == "event" else ("full", "live")
        self._mirrors = model.plan.mirrors and file.kind in replacing_kinds

    def faults(self):
        owed = _keys(self._due)
        if self._file.kind == "live":
            owed -= self._skipped
        elif self._file.kind == "dated":  # a row that is perhaps held can wait for the live run
            owed = Counter({key: count for key, count in owed.items() if key not in self._memory.doubted})
        found = {"lacks rows": owed - _keys(self._after), **(self._mirrored() if self._mirrors else self._gained())}
        for fault, rows in found.items():
            if rows:
                yield f"{fault}: {self._table} {dict(rows)}"

    def remember(self):
        if self._mirrors:
            self._memory.doubted.clear()
            self._memory.repeatable.clear()
            self._memory.surplus.clear()
        else:
            self._memory.surplus += (self._after - self._before) - self._lacking()
            self._memory.surplus -= self._before - self._after  # a doubt may also be settled by replacing the table
            if self._table == "event" or self._file.kind != "dated":
                self._memory.doubted -= self._sent.keys() - self._memory.copied
        if self._file.kind != "dated":
            self._memory.altered = self._file.snapshot.altered[self._table]

    def _mirrored(self):
        memory = self._memory
        has_cause = (
            self._file.kind == "full"
            or self._before - self._due
            or memory.doubted
            or memory.repeatable
            or memory.altered != self._file.snapshot.altered[self._table]
            or memory.skipped.keys() - memory.untouched
        )
        return {
            "differs from the source": _keys(self._after - self._due),
            "sent again unchanged": None if has_cause else self._sent - _keys(self._after - self._before),
            "sent from before start_date": None if has_cause else self._too_early(),
        }

    def _gained(self):
        """Rows go again only where they differ, or in doubt. Of several copies, any may be the skipped one."""
        allowed = _keys(self._lacking())
        for key, count in _keys(self._due).items():
            if key in self._memory.doubted or (key in self._skipped and key in self._memory.copied):
                allowed[key] = count
        lost = _keys(self._before - self._memory.surplus) - _keys(self._after)
        return {
            "lost rows": Counter(lost.keys() - self._memory.droppable),
            "doubled or not due": _keys(self._after - self._before) - allowed,
            "sent from before start_date": self._too_early(),
        }

    def _lacking(self):
        return self._due - (self._before - self._memory.surplus)

    def _too_early(self):
        return Counter(self._memory.untouched & self._sent.keys()) if self._file.kind == "live" else None
