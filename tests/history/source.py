"""The source database, what happens to it, and the tenant's rows by a query of our own."""

import itertools
from collections import Counter
from dataclasses import dataclass

from tests.history.plan import DAYS, IGNORED, KEYS
from tests.history.rows import TOO_LARGE, Session, comparable

_COMMON = "mark text, counter bigint, grade int, code varchar(2), mood mood DEFAULT 'calm', at timestamptz"
_COLUMNS = {
    "person": f"id text PRIMARY KEY, tenant_id int, secret text, {_COMMON}",
    "report": f"id int PRIMARY KEY, tenant_id int, person_id text, follows int, {IGNORED} int DEFAULT 0, {_COMMON}",
    "line": f"report_id int, n int, person_id text, {_COMMON}, PRIMARY KEY (report_id, n)",
    "note": f"tenant_id int, {_COMMON}",
    "event": f"tenant_id int, {_COMMON}",
}
_SURROUNDINGS = """
    CREATE TYPE mood AS ENUM ('calm');
    CREATE TABLE rate AS SELECT grade, 0 AS rate FROM generate_series(0, 5) grade;
    CREATE TABLE fuse (rows_left int);
    CREATE FUNCTION survives(int) RETURNS boolean LANGUAGE sql AS $$
        SELECT NOT EXISTS (SELECT FROM public.fuse WHERE CASE
            WHEN length(set_config('fuse.burnt', concat(current_setting('fuse.burnt', true), 'x'), false)) > rows_left
            THEN pg_terminate_backend(pg_backend_pid()) END) $$"""
_MASK = "CREATE OR REPLACE FUNCTION mask(text) RETURNS text IMMUTABLE LANGUAGE sql AS $$ SELECT md5($1 || '{}') $$"
_VIEW = """CREATE VIEW card AS SELECT id, tenant_id, replace(mark, '<person', '<card') AS mark, counter, rate, at
    FROM person JOIN rate USING (grade)"""
_FIRST_REPORT = 9100001
_LOWER_HALF = f"FOR VALUES FROM (MINVALUE) TO ({_FIRST_REPORT + 2})"


@dataclass(frozen=True)
class Snapshot:
    rows: dict[str, list[dict[str, str]]]  # the tenant's, as they should arrive
    altered: Counter  # by table: how often its columns were changed so far
    touched: Counter  # by table: how often its rows were written with the values that they had


class Source:
    def __init__(self, database, plan, random, tell):
        self._plan, self._random, self._tell = plan, random, tell
        self._serials, self._mood = itertools.count(1), "calm"
        self._altered, self._touched = Counter(), Counter()
        self.tables = [name for name in plan.tables if name != "card"]
        self.database, self.session = database, Session(database)
        statements = ["DROP SCHEMA public CASCADE; CREATE SCHEMA public", _SURROUNDINGS, _MASK.format(0)]
        statements += [self._definition(name) for name in self.tables]
        self.session.execute(";".join([*statements, _VIEW]))

    def _definition(self, table):
        if table != "report" or not self._plan.partitioned:
            return f"CREATE TABLE {table} ({_COLUMNS[table]})"
        return f"""CREATE TABLE report ({_COLUMNS[table]}) PARTITION BY RANGE (id);
            CREATE TABLE report_low PARTITION OF report {_LOWER_HALF};
            CREATE TABLE report_high PARTITION OF report DEFAULT"""

    def move_to(self, database):
        self.session.close()
        self.database, self.session = database, Session(database)

    def execute(self, *statements, session=None):
        self._tell(*(f"    {statement};" for statement in statements))
        (session or self.session).execute(";".join(statements))

    def snapshot(self):
        rows = {}
        for table, options in self._plan.options.items():
            columns = ["*", *(f"{sql} AS {name}" for name, sql in options.get("expressions", {}).items())]
            tests = [self._plan.where(table), table != "line" and "tenant_id = :tenant"]
            where = " AND ".join(filter(None, tests)).replace(":tenant", str(self._plan.value))
            found = self.session.rows(f"SELECT {', '.join(columns)} FROM {table} WHERE {where}")
            rows[table] = [comparable({**row, "secret": None}, options) for row in found]
        return Snapshot(rows, self._altered.copy(), self._touched.copy())

    # Edits.

    def edit(self, count, tables=None, session=None):
        chosen = self._random.choices(tables or self.tables, k=count)
        self.execute(*(self._keyed(name) if KEYS[name] else self._keyless(name) for name in chosen), session=session)

    def _values(self, table, key):
        pick, serial, plan = self._random.choice, next(self._serials), self._plan
        may_be_unfit = "max_rejects" in plan.settings and "format" not in plan.settings
        values = {
            "mark": f"'<{table}/{key or serial}/{serial}>'",
            "counter": TOO_LARGE if may_be_unfit and self._random.random() < 0.12 else pick(range(9)),
            "grade": pick(range(6)),
            "at": f"'{pick(DAYS[:-1]):%F}'",
        }
        return values if table == "line" else {**values, "tenant_id": pick([plan.value] * 5 + [3 - plan.value])}

    def _keyed(self, table):
        pick = self._random.choice
        person, report = f"person-{pick(range(5))}", _FIRST_REPORT + pick(range(5))
        owner = pick([f"'{person}'", f"'{person}'", "NULL"])
        key, others = {
            "person": ([person], {"secret": f"'<secret/of/{next(self._serials)}>'"}),
            "report": ([report], {"person_id": owner, "follows": pick(["NULL", *range(_FIRST_REPORT, report)])}),
            "line": ([report, pick(range(2))], {"person_id": owner}),
        }[table]
        names, literals = ", ".join(KEYS[table]), ", ".join(map(repr, key))
        if self._random.random() < 0.2:
            return f"DELETE FROM {table} WHERE ({names}) = ({literals})"
        values = {**self._values(table, ",".join(map(str, key))), **others}
        return (
            f"INSERT INTO {table} ({names}, {', '.join(values)}) "
            f"VALUES ({literals}, {', '.join(map(str, values.values()))}) "
            f"ON CONFLICT ({names}) DO UPDATE SET {', '.join(f'{name} = excluded.{name}' for name in values)}"
        )

    def _keyless(self, table):
        values = self._values(table, None)
        names, literals = ", ".join(values), ", ".join(map(str, values.values()))
        one = f"ctid = (SELECT ctid FROM {table} ORDER BY md5(mark || {next(self._serials)}) LIMIT 1)"
        edits = {
            f"INSERT INTO {table} ({names}) VALUES ({literals})": 4,
            f"INSERT INTO {table} SELECT * FROM {table} WHERE {one}": 2,
            f"UPDATE {table} SET ({names}) = ({literals}) WHERE {one}": 1,
            f"DELETE FROM {table} WHERE {one}": 1,
        }
        return self._random.choices(list(edits), list(edits.values()))[0]

    def put_person(self, number, counter):
        key, serial = f"person-{number}", next(self._serials)
        self.execute(
            f"DELETE FROM person WHERE id = '{key}'",
            f"INSERT INTO person (id, tenant_id, mark, counter, grade, at) "
            f"VALUES ('{key}', {self._plan.value}, '<person/{key}/{serial}>', {counter}, 1, '{DAYS[2]:%F}')",
        )

    # Migrations, and changes that write none of the rows that they change.

    def migrate(self):
        choices = [self._touch, self._rewrite, self._reload, self._swap, self._rename_label, self._load_again]
        if "card" in self._plan.tables:
            choices += [self._change_joined_table] * 2
        if "expressions" in self._plan.options["person"]:
            choices += [self._replace_function, self._replace_unsent_column]
        if "on_schema_change" in self._plan.settings:
            choices += [self._add_column, self._add_column, self._widen_column]
        if self._plan.partitioned:
            choices += [self._reattach_partition] * 2
        self._random.choice(choices)(self._random.choice(self.tables))

    def _touch(self, table):
        self._touched[table] += 1
        self.execute(f"UPDATE {table} SET grade = grade")

    def _load_again(self, _):
        self._touched["report"] += 1
        self.execute(f"UPDATE report SET {IGNORED} = {IGNORED} + 1")

    def _rewrite(self, table):
        self.execute(f"VACUUM (FULL, FREEZE) {table}")

    def _reload(self, table):
        self._touched[table] += 1
        copy = f"CREATE TEMP TABLE kept ON COMMIT DROP AS TABLE {table}"
        self.execute(copy, f"TRUNCATE {table}", f"INSERT INTO {table} TABLE kept")

    def _swap(self, table):
        self._touched[table] += 1
        if table == "report":
            self._plan.partitioned = False
        self.execute(
            f"CREATE TABLE fresh (LIKE {table} INCLUDING ALL)",
            f"INSERT INTO fresh TABLE {table}",
            f"DROP VIEW card; DROP TABLE {table}",
            f"ALTER TABLE fresh RENAME TO {table}",
            _VIEW,
        )

    def _reattach_partition(self, _):
        self.execute(
            "ALTER TABLE report DETACH PARTITION report_low",
            f"ALTER TABLE report ATTACH PARTITION report_low {_LOWER_HALF}",
        )

    def _rename_label(self, _):
        old, self._mood = self._mood, f"calm {next(self._serials)}"
        self.execute(f"ALTER TYPE mood RENAME VALUE '{old}' TO '{self._mood}'")

    def _change_joined_table(self, _):
        self.execute(f"UPDATE rate SET rate = rate + 1 WHERE grade % 2 = {self._random.randrange(2)}")

    def _replace_function(self, _):
        self.execute(_MASK.format(next(self._serials)))

    def _replace_unsent_column(self, _):
        self.execute(
            f"ALTER TABLE person ADD successor text DEFAULT '<secret/of/{next(self._serials)}>'",
            "ALTER TABLE person DROP secret",
            "ALTER TABLE person RENAME successor TO secret",
        )

    def _add_column(self, table):
        self._altered[table] += 1
        self.execute(f"ALTER TABLE {table} ADD extra_{next(self._serials)} int DEFAULT 7")

    def _widen_column(self, table):
        self._altered[table] += 1
        width = next(self._serials)
        self.execute(f"ALTER TABLE {table} ALTER code TYPE varchar({width})", f"UPDATE {table} SET code = '{width:03}'")
