"""The verdict on one file, for the tables that have a key."""

from tests.history.plan import ANCESTORS, KEYS, REFERENCES
from tests.history.rows import is_unfit, key_of


def _by_key(tables):
    found = {table: {key_of(row): row for row in rows} for table, rows in tables.items() if KEYS[table]}
    assert all(len(found[table]) == len(tables[table]) for table in found), "doubled: a key is there twice"
    return found


class KeyedVerdict:
    """Each row is judged by its parents as the receiver has them afterwards, and no row is its own ancestor."""

    def __init__(self, model, file, before, after):
        self._model, self._plan, self._file = model, model.plan, file
        self._source, self._before, self._after = _by_key(file.snapshot.rows), _by_key(before), _by_key(after)
        self._sent = {table: set(file.sent(table)) for table in self._source}
        self._deletes = file.kind != "dated" and self._plan.mirrors
        self._doubt_what_a_cascade_may_have_taken()

    def _doubt_what_a_cascade_may_have_taken(self):
        """The sender cannot know whether a parent that returns took its descendants with it when it left."""
        lost = {
            (table, key)
            for table, keys in self._sent.items()
            for key in keys & set(self._file.sent_earlier[table])
            if self._plan.mirrors and (key not in self._before[table] or key in self._model.memory[table].doubted)
        }
        while children := {
            (table, key)
            for table, links in REFERENCES.items()
            for key, row in self._source[table].items()
            if (table, key) not in lost and any((parent, row.get(column)) in lost for column, parent in links.items())
        }:
            lost |= children
            for table, key in children:
                self._model.memory[table].doubted.add(key)

    def faults(self):
        for table, rows in self._source.items():
            for key, row in rows.items():
                if fault := self._row_fault(table, key, row):
                    was, now = self._before[table].get(key), self._after[table].get(key)
                    yield f"{fault}: {table} {key}\n  source   {row}\n  before   {was}\n  received {now}"
            for key in sorted((self._before[table].keys() | self._after[table].keys()) - rows.keys()):
                if fault := self._leaver_fault(table, key):
                    yield f"{fault}: {table} {key}"
            yield from self._count_faults(table)

    def remember(self):
        for table, rows in self._source.items():
            memory = self._model.memory[table]
            if memory.altered != self._file.snapshot.altered[table]:
                memory.repeatable |= memory.known
            if self._file.kind != "dated":
                memory.altered = self._file.snapshot.altered[table]
                memory.repeatable &= {key for key, row in rows.items() if self._may_be_rejected(table, row)}
                memory.repeatable |= self._after[table].keys() - rows.keys()
        settled = {table for table in self._source if self._deletes and not self._deletes_may_wait(table)}
        for table, rows in self._source.items():
            memory = self._model.memory[table]
            memory.doubted -= self._sent[table]
            if table in settled:
                memory.doubted &= rows.keys()

    def _row_fault(self, table, key, row):
        was, now = self._before[table].get(key), self._after[table].get(key)
        is_sent, kind = key in self._sent[table], self._file.kind
        is_left_alone = now == was and not is_sent
        if is_unfit(row):
            return None if is_left_alone else "a reject did not keep its version"
        if kind == "dated" and not self._model.is_in(self._file.dates, table, row):
            return None if is_left_alone else "sent outside the dates"
        if kind == "live" and is_sent and key in self._model.memory[table].untouched:
            return "sent from before start_date"
        if is_left_alone and (self._may_be_rejected(table, row) or self._is_skipped(table, key, row)):
            return None
        if not self._has_arrived(table, row, now):
            return "differs from the source"
        if kind != "live":
            return None if is_sent else f"left out of a {kind} run"
        return "sent again unchanged" if is_sent and now == was and not self._may_repeat(table, key) else None

    def _leaver_fault(self, table, key):
        was, now = self._before[table].get(key), self._after[table].get(key)
        if not self._deletes:
            return None if now == was else "deleted or written, although it is not the run's to touch"
        if now is None:
            return None
        # Rows that are about to go lose their pointers to one another first.
        return None if was and self._deletes_may_wait(table) else "not deleted"

    def _count_faults(self, table):
        if not self._file.manifest:
            return
        memory, rows, after = self._model.memory[table], self._source[table], self._after[table]
        deletable = (self._before[table].keys() | memory.doubted | memory.repeatable) - rows.keys()
        if (deleted := self._file.stated(table, "deleted")) > (len(deletable) if self._deletes else 0):
            yield f"needless deletes: {table} has {deleted}, and only {sorted(deletable)} can be due"
        held_back = [
            key
            for key, row in rows.items()
            if not self._has_arrived(table, row, after.get(key))
            and self._may_be_rejected(table, row)
            and not self._is_skipped(table, key, row)
            and self._model.is_in(self._file.dates, table, row)
        ]
        most = sum(is_unfit(row) or bool(self._loose_pointers(table, row)) for row in rows.values())
        rejected = self._file.stated(table, "rejected")
        if rejected < len(held_back) or (rejected > most and self._file.kind != "dated"):
            yield f"rejects miscounted: {table} states {rejected}, with {held_back} held back and at most {most}"

    def _has_arrived(self, table, row, now):
        if now is None:
            return False
        nullable = self._loose_pointers(table, row) if self._plan.on_orphan == "set_null" else ()
        return now == {name: value for name, value in row.items() if name in now or name not in nullable}

    def _is_skipped(self, table, key, row):
        [first] = self._model.memory[table].skipped.get(key, [None])
        is_as_it_was = first and first["mark"] == row["mark"]
        return self._file.kind == "live" and is_as_it_was and key not in self._file.sent_earlier[table]

    def _may_repeat(self, table, key):
        memory = self._model.memory[table]
        return key in memory.doubted | memory.repeatable or memory.altered != self._file.snapshot.altered[table]

    def _loose_pointers(self, table, row):
        """The columns whose parent the sender cannot count on."""
        links = REFERENCES.get(table, {}) if self._plan.on_orphan != "send" else {}
        return {column for column, parent in links.items() if column in row and not self._stays(parent, row[column])}

    def _stays(self, table, key):
        is_certain = key in self._sent[table] or key not in self._model.memory[table].doubted
        return key in self._after[table] and is_certain and (key in self._source[table] or not self._deletes)

    def _may_be_rejected(self, table, row):
        loose = self._loose_pointers(table, row)
        return is_unfit(row) or bool(loose if self._plan.on_orphan == "reject" else loose & set(KEYS[table]))

    def _deletes_may_wait(self, parent):
        return self._plan.on_orphan != "send" and any(
            self._may_be_rejected(table, row) and self._may_hold_back(table, key, row)
            for table, above in ANCESTORS.items()
            if parent in above
            for key, row in self._source[table].items()
        )

    def _may_hold_back(self, table, key, row):
        """The receiver may have this reject, with pointers that the sender does not know; or its parent is to go."""
        parents = [(parent, row[column]) for column, parent in REFERENCES[table].items() if column in row]
        return self._may_be_held(table, key) or any(
            self._may_be_held(parent, pointer) and pointer not in self._source[parent] for parent, pointer in parents
        )

    def _may_be_held(self, table, key):
        return key in self._after[table] or key in self._model.memory[table].doubted
