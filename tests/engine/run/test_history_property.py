"""Seeded histories of changes, mishaps and repairs, with rejects, orphans and schema changes all at once.

The receiver enforces its foreign keys, so a file that deletes or sends a row too early does not load.
Set HISTORIES to try more seeds.
"""

import os
import shutil
from contextlib import closing
from datetime import UTC, datetime, timedelta
from random import Random

import pytest

from etl_feed.engine.model.errors import EtlFeedError
from tests.support import STEPS

COMMON = "tenant_id int, counter bigint, code varchar(2), changed boolean, at timestamptz DEFAULT now()"
SCHEMA = f"""
    CREATE TABLE person (id text PRIMARY KEY, {COMMON});
    CREATE TABLE report (id int PRIMARY KEY, person_id text, follows int, {COMMON});
    CREATE TABLE line (report_id int, n int, person_id text, {COMMON}, PRIMARY KEY (report_id, n))"""
KEYS = {"person": "id", "report": "id", "line": "report_id, n"}
REFERENCES = {
    "person": {},
    "report": {"person_id": "person", "follows": "report"},
    "line": {"report_id": "report", "person_id": "person"},
}
TOO_LARGE = 2**40
FIRST_DAY = datetime(2026, 1, 1, tzinfo=UTC)


class History:
    def __init__(self, rig, interrupt, seed):
        self.rig, self.interrupt, self.random = rig, interrupt, Random(seed)
        self.on_orphan = self.random.choice(["reject", "set_null"])
        self.start_date = self.random.choice([None, FIRST_DAY + timedelta(days=1)])
        self.steps, self.begun, self.dated_days = 0, False, set()
        rig.source.execute(SCHEMA)
        rig.configure(
            *(
                {
                    "name": name,
                    "cursor": "at",
                    "deletes": "mirror",
                    "target_types": {"counter": "integer"},
                    "references": [{"columns": column, "table": parent} for column, parent in links.items()],
                }
                for name, links in REFERENCES.items()
            ),
            tenant_column="tenant_id",
            on_orphan=self.on_orphan,
            on_schema_change="add",
            max_rejects=1000,
            batch_size=self.random.choice([None, 2]),
            start_date=self.start_date,
        )
        self.change(30)
        self.live_run()
        self.begun = True
        for name, links in REFERENCES.items():
            for column, parent in links.items():
                rig.receiver.execute(f"ALTER TABLE {name} ADD FOREIGN KEY ({column}) REFERENCES {parent}")

    def play(self, steps):
        actions = {
            self.live_run: 5,
            self.late_commit: 1,
            self.dated_run: 1,
            self.abandoned_run: 1,
            self.delivery_in_doubt: 2,
            self.lost_files_resent: 1,
            self.lost_files_rewound: 2,
            self.altered_table: 1,
            self.rig.prune_all: 1,
        }
        for self.steps in range(steps):
            self.change()
            [action] = self.random.choices(list(actions), list(actions.values()))
            print(f"-- {action.__name__}")
            action()

    def change(self, most=6):
        self.rig.source.execute(self.some_changes(most))

    def some_changes(self, most=6):
        statements = "".join(f"{self._one_change()};\n" for _ in range(self.random.randint(1 + most // 2, most)))
        print(statements, end="")
        return statements

    def _one_change(self):
        pick, table = self.random.choice, self.random.choice(list(KEYS))
        person, report = f"'p {pick(range(4))}'", pick(range(1, 5))
        key, links = {
            "person": (person, {}),
            "report": (report, {"person_id": pick([person, "NULL"]), "follows": pick(range(report)) or "NULL"}),
            "line": (f"{report}, {pick(range(2))}", {"person_id": pick([person, "NULL"])}),
        }[table]
        if self.random.random() < 0.2:
            return f"DELETE FROM {table} WHERE ({KEYS[table]}) = ({key})"
        values = {
            "tenant_id": pick([1] * 9 + [2]),
            "counter": pick([*range(6), TOO_LARGE]),
            "at": f"'{FIRST_DAY + timedelta(days=pick(range(3)))}'",
            "changed": self.begun,
            **links,
        }
        return (
            f"INSERT INTO {table} ({KEYS[table]}, {', '.join(values)}) "
            f"VALUES ({key}, {', '.join(map(str, values.values()))}) ON CONFLICT ({KEYS[table]}) "
            f"DO UPDATE SET {', '.join(f'{name} = excluded.{name}' for name in values)}"
        )

    def collect(self):
        """Scripts are loaded as they appear, even without their manifest."""
        for path in sorted(self.rig.inbox.glob("*.txt")):
            self.rig.receiver.psql(path)
        self.rig.empty_inbox()

    def live_run(self):
        outcome = self.rig.pipeline().run()
        assert outcome.ok, outcome
        self.collect()
        for table in outcome.tables:
            self._compare(table.name, deletes_waiting=table.deletes_waiting)

    def _compare(self, table, *, deletes_waiting):
        rows = f"SELECT ARRAY[{KEYS[table]}]::text, jsonb_strip_nulls(to_jsonb(t)) FROM {table} t"
        source, received = (
            dict(self.rig.source.query(f"{rows} WHERE tenant_id = 1")),
            dict(self.rig.receiver.query(rows)),
        )
        listed = "SELECT key, refused, column_name FROM etl_feed.reject WHERE open AND target = %s"
        assert len(received.keys() - source.keys()) <= deletes_waiting, table
        for key, refused, column in self.rig.ledger.query(listed, [table]):
            if refused:
                del source[key]
            else:
                del source[key][column]
        owed = {key: row for key, row in source.items() if key in received or self._is_owed(row)}
        assert {key: received.get(key) for key in owed} == owed, table

    def _is_owed(self, row):
        day = datetime.fromisoformat(row["at"])
        return row["changed"] or not self.start_date or day >= self.start_date or day in self.dated_days

    def late_commit(self):
        with closing(self.rig.source.connect()) as slow:
            slow.cursor().execute(self.some_changes())
            self.live_run()
            slow.commit()

    def dated_run(self):
        self.live_run()  # as the manual asks, for a receiver with foreign keys
        self._send_a_day()
        self.collect()

    def _send_a_day(self):
        day = FIRST_DAY + timedelta(days=self.random.randrange(3))
        self.rig.run(start_date=day.isoformat(), end_date=(day + timedelta(days=1)).isoformat())
        self.dated_days.add(day)

    def abandoned_run(self):
        self.rig.tasks(f"abandoned {self.steps}", *STEPS[:-2], "report")
        self.collect()

    def delivery_in_doubt(self):
        def drop_connection():
            raise EtlFeedError("The connection dropped.")

        self.interrupt("rename", ".txt", drop_connection, after=self.random.random() < 0.5)
        assert not self.rig.pipeline().run().ok
        self.collect()
        if self.random.random() < 0.7:
            shutil.rmtree(self.rig.exports / "acme")

    def _lose_files(self):
        self.live_run()
        loaded_until = self.rig.watermark()
        for _ in range(self.random.randint(1, 3)):
            self.change()
            self.rig.run()
        if self.random.random() < 0.3:
            self._send_a_day()
        first = self.rig.manifests()[0]["sequence"]
        self.rig.empty_inbox()
        return first, loaded_until

    def lost_files_resent(self):
        first, _ = self._lose_files()
        self.rig.pipeline().resend(first)
        self.collect()

    def lost_files_rewound(self):
        _, loaded_until = self._lose_files()
        self.rig.prune_all()
        self.rig.pipeline().rewind(self.random.choice([None, loaded_until]))
        self.change()
        self.live_run()

    def altered_table(self):
        table, width = self.random.choice(list(KEYS)), 3 + self.steps
        added = f"ADD extra_{self.steps} int DEFAULT {self.steps}"
        widened = f"ALTER code TYPE varchar({width}); UPDATE {table} SET code = repeat('x', {width})"
        self.rig.source.execute(f"ALTER TABLE {table} {self.random.choice([added, widened])}")

    def mend_everything(self):
        for table, links in REFERENCES.items():
            self.rig.source.execute(f"UPDATE {table} SET counter = 0 WHERE counter = {TOO_LARGE}")
            self.rig.source.execute(f"UPDATE {table} SET changed = true WHERE at = %s AND NOT changed", [FIRST_DAY])
            for column, parent in links.items():
                orphans = f"DELETE FROM {table} WHERE {column} NOT IN (SELECT id FROM {parent} WHERE tenant_id = 1)"
                while self.rig.source.query(f"{orphans} AND {column} IS NOT NULL RETURNING 1"):
                    pass


@pytest.mark.parametrize("seed", range(int(os.environ.get("HISTORIES", "4"))))
def test_every_file_loads_and_the_receiver_lacks_only_what_is_listed(rig, interrupt, seed):
    history = History(rig, interrupt, seed)
    history.play(12)
    history.mend_everything()
    history.live_run()
    rig.assert_equal(*KEYS, where="tenant_id = 1")
