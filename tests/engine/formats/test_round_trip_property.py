"""Random tables and values: each row either loads equal, or is a reject because of an extreme value.

ROUND_TRIP_SEEDS=50 tries more than the one seed.
"""

import datetime
import json
import math
import os
import random
import struct
import uuid

import pytest

from etl_feed.engine.model.sqltext import literal
from tests.receivers.fixtures import every_format
from tests.receivers.values import LOOK_ALIKES

TABLES, ROWS = 10, 40


def text(chance, most=200):
    def piece():
        limit = chance.choice([0x20, 0x80, 0x800, 0xD800, 0x110000])
        code = chance.randrange(1, limit)
        return chance.choice(LOOK_ALIKES) if chance.random() < 0.5 or 0xD800 <= code < 0xE000 else chr(code)

    return "".join(piece() for _ in range(chance.choice([1, 1, 2, 5, 40])))[:most]


def integer(bits):
    half = 1 << (bits - 1)
    return lambda chance: chance.choice([0, -half, half - 1, chance.randrange(-half, half)])


def decimal(whole, places):
    def digits(chance, most):
        return "".join(chance.choices(chance.choice(["9", "0123456789"]), k=chance.choice([0, most // 2, most])))

    return lambda chance: f"{chance.choice('+-')}0{digits(chance, whole)}.{digits(chance, places)}"


def floating(code, smallest):
    def value(chance):
        (number,) = struct.unpack(code, chance.randbytes(struct.calcsize(code)))
        usable = math.isfinite(number) and abs(number) > smallest
        return chance.choice([number if usable else 0.0, chance.random(), round(chance.uniform(-1e6, 1e6), 2)])

    return value


def moment(chance):
    start, end = datetime.datetime(1583, 1, 2), datetime.datetime(9999, 12, 30)
    return start + datetime.timedelta(
        microseconds=chance.randrange((end - start) // datetime.timedelta(microseconds=1))
    )


def document(chance):
    value = {text(chance): [text(chance), None, True, 10**30, 0.1, {}]}
    return json.dumps(chance.choice([value, None, text(chance)]), ensure_ascii=chance.random() < 0.5, indent=1)


NOT_FINITE = ["NaN", "Infinity", "-Infinity"]
FAR_DAYS = ["0001-01-01", "9999-12-31", "0044-03-15 BC", "10000-01-01", "1582-10-10", "infinity", "-infinity"]

# For each type: what makes values that every receiver must hold, and extreme ones that a receiver may reject.
TYPES = {
    "boolean": (lambda chance: chance.choice("tf"), []),
    "smallint": (integer(16), []),
    "integer": (integer(32), []),
    "bigint": (integer(64), []),
    "numeric(12,2)": (decimal(10, 2), ["NaN"]),
    "numeric(38,0)": (decimal(31, 0), ["9" * 38, "-" + "9" * 38]),
    "numeric(38,10)": (decimal(21, 10), ["9" * 28 + "." + "9" * 10]),
    "numeric(20,20)": (decimal(0, 20), []),
    "numeric(5,-2)": (decimal(6, 0), []),
    "numeric": (decimal(20, 10), [*NOT_FINITE, "1e70", "1e-40", "1e130", "1e-140", "0." + "3" * 38, "1." + "0" * 70]),
    "real": (floating("f", 1e-37), [*NOT_FINITE, "1e-45", "-0"]),
    "double precision": (floating("d", 1e-307), [*NOT_FINITE, "5e-324", "-0", "1.7976931348623157e308"]),
    "text": (text, ["é" * 5000]),
    "varchar(20)": (lambda chance: text(chance, 20), ["😀" * 20]),
    "char(4)": (lambda chance: text(chance, 4), ["😀" * 4]),
    "bytea": (lambda chance: "\\x" + chance.randbytes(chance.randrange(60)).hex() + "01", ["", "\\x00", "\\x0100"]),
    "date": (lambda chance: moment(chance).date(), FAR_DAYS),
    "time": (lambda chance: moment(chance).time(), ["00:00", "24:00"]),
    "timestamp": (moment, FAR_DAYS),
    "timestamptz": (lambda chance: f"{moment(chance)}+05:45", [*FAR_DAYS, "9999-12-31 23:00-02"]),
    "uuid": (lambda chance: uuid.UUID(int=chance.getrandbits(128)), []),
    "json": (document, []),
    "jsonb": (document, []),
    "text[]": (lambda chance: "{" + json.dumps(text(chance), ensure_ascii=False) + ",NULL}", ["{}"]),
}
KEY_TYPES = [pg_type for pg_type in TYPES if pg_type not in ("json", "jsonb", "text[]")]


class RandomTable:
    """Its key is `id` and up to two more columns. `doubtful` holds the (id, column) that may be rejected."""

    def __init__(self, name, chance, must_have):
        self.name, self.chance, self.doubtful = name, chance, set()
        self.key = {f"k{n}": chance.choice(KEY_TYPES) for n in range(chance.randrange(3))}
        others = must_have + chance.choices(list(TYPES), k=chance.randrange(5))
        self.others = {f"c{n}": pg_type for n, pg_type in enumerate(others)}

    def definition(self):
        columns = [f"{name} {pg_type}" for name, pg_type in {**self.key, **self.others}.items()]
        return f"id int, {', '.join(columns)}, PRIMARY KEY ({', '.join(['id', *self.key])})"

    def inserts(self, ids):
        rows = [", ".join([str(id), *(self._value(id, name) for name in [*self.key, *self.others])]) for id in ids]
        return f"INSERT INTO {self.name} VALUES ({'), ('.join(rows)});"

    def update(self, id):
        changes = [f"{name} = {literal(TYPES[pg_type][0](self.chance))}" for name, pg_type in self.others.items()]
        self.doubtful -= {(id, name) for name in self.others}
        return f"UPDATE {self.name} SET {', '.join(changes)} WHERE id = {id};"

    def _value(self, id, name):
        usual, extremes = TYPES[self.key.get(name) or self.others[name]]
        if name not in self.key and self.chance.random() < 0.15:
            return "NULL"
        is_extreme = extremes and self.chance.random() < 0.1
        value = str(self.chance.choice(extremes) if is_extreme else usual(self.chance))
        if is_extreme or (name in self.key and (value[-1:] in ("", " ") or len(value.encode()) > 255)):
            self.doubtful.add((id, name))
        return literal(value)


def assert_loaded_or_rejected(tenant, table):
    rejects = {(int(key.split(",")[0]), column) for key, (column, _, _) in tenant.rejects(table.name).items()}
    assert rejects <= table.doubtful, (table.definition(), tenant.rejects(table.name))
    assert not rejects or tenant.receiver.dialect not in ("postgres", "csv")
    assert tenant.assert_equal(table.name, f"id <> ALL (ARRAY{[id for id, _ in rejects]}::int[])") > 0


@every_format
@pytest.mark.parametrize("seed", range(int(os.environ.get("ROUND_TRIP_SEEDS", 1))))
def test_each_row_loads_equal_or_is_rejected(tenant, seed):
    chance = random.Random(seed)
    tables = [RandomTable(f"table_{n}", chance, must_have=list(TYPES)[n::TABLES]) for n in range(TABLES)]
    tenant.rig.configure(max_rejects="100%")
    for table in tables:
        tenant.create(table.name, table.definition(), deletes="mirror")
        tenant.source.execute(table.inserts(range(ROWS)))
    tenant.sync()
    for table in tables:
        assert_loaded_or_rejected(tenant, table)

    for table in tables:
        updates = "".join(map(table.update, chance.sample(range(ROWS), ROWS // 3)))
        deletes = f"DELETE FROM {table.name} WHERE id = ANY (ARRAY{chance.sample(range(ROWS), ROWS // 3)});"
        tenant.source.execute(updates + deletes + table.inserts(range(ROWS, ROWS + 10)))
    tenant.sync()
    for table in tables:
        assert_loaded_or_rejected(tenant, table)
