"""`receiver` runs a test once for every kind of receiver; `only` and `all_but` choose some."""

import contextlib

import pytest

from sandbox.mysql import MariaDb, MySql
from tests.receivers.csv_files import CsvReceiver
from tests.receivers.h2 import H2
from tests.receivers.servers import MySqlReceiver, PostgresReceiver, SqliteReceiver
from tests.receivers.stand_in import Db2StandIn, OracleStandIn
from tests.receivers.tenant import Tenant
from tests.receivers.transact_sql import SqlServerStandIn, SybaseStandIn

COMMERCIAL = ("mssql", "oracle", "db2", "sybase")
_HEAVY = ("mysql", "mariadb", *COMMERCIAL)
DATA_FORMATS = ("parquet", "jsonl")  # only where a test asks for them
_ALL = ("postgres", "sqlite", "csv", *_HEAVY)


def _params(names):
    return [pytest.param(name, marks=[pytest.mark.heavy] * (name in _HEAVY)) for name in names]


def only(*names):
    return pytest.mark.parametrize("receiver", _params(names), indirect=True)


def all_but(*names):
    return only(*(name for name in _ALL if name not in names))


every_format = only(*_ALL, *DATA_FORMATS)


@pytest.fixture(scope="session")
def mysql():
    with MySql() as server:
        yield server


@pytest.fixture(scope="session")
def mariadb():
    with MariaDb() as server:
        yield server


@pytest.fixture(scope="session")
def h2():
    with H2() as server:
        yield server


def _duckdb(folder, file_format):
    from tests.receivers.warehouse import DuckDbReceiver  # slow to load, and few tests need it

    return DuckDbReceiver(folder, file_format)


@pytest.fixture(params=_params(_ALL))
def receiver(request):
    fixture = request.getfixturevalue
    make = {
        "postgres": lambda: PostgresReceiver(fixture("database")()),
        "mysql": lambda: MySqlReceiver(fixture("mysql")),
        "mariadb": lambda: MySqlReceiver(fixture("mariadb")),
        "sqlite": lambda: SqliteReceiver(fixture("tmp_path")),
        "csv": lambda: CsvReceiver(fixture("rig").source),
        **dict.fromkeys(DATA_FORMATS, lambda: _duckdb(fixture("tmp_path"), request.param)),
        "mssql": lambda: SqlServerStandIn(fixture("h2")),
        "sybase": lambda: SybaseStandIn(fixture("h2")),
        "oracle": lambda: OracleStandIn(fixture("h2")),
        "db2": lambda: Db2StandIn(fixture("h2")),
    }
    with contextlib.closing(make[request.param]()) as made:
        yield made


@pytest.fixture
def tenant(rig, receiver):
    return Tenant(rig, receiver)
