"""The servers, databases and connections that the examples need."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from sandbox import folders
from sandbox.airflow import Airflow
from sandbox.demo.tenants import PostgresTenant, SqliteTenant, Tenant
from sandbox.postgres import Database, Postgres
from sandbox.sftp import Sshd
from sandbox.smtp import MailSink

DAGS = Path(__file__).parents[2] / "dags"


@dataclass(frozen=True)
class World:
    source: Database
    ledger: Database
    tenants: list[Tenant]
    mail: MailSink
    exports: Path
    airflow: Airflow


@contextmanager
def example_world() -> Iterator[World]:
    with ExitStack() as stack:
        postgres = stack.enter_context(Postgres())
        mail = stack.enter_context(MailSink())
        source, ledger = postgres.create_database("expenses"), postgres.create_database("ledger")
        source.psql(Path(__file__).with_name("expenses.sql"))
        reader = source.as_new_role()
        source.execute(f"GRANT SELECT ON ALL TABLES IN SCHEMA public TO {reader.user}")
        tenants = [
            PostgresTenant("acme", 1, stack.enter_context(Sshd()), postgres.create_database("acme")),
            SqliteTenant("globex", 2, stack.enter_context(Sshd())),
            PostgresTenant("initech", 3, stack.enter_context(Sshd()), postgres.create_database("initech")),
            SqliteTenant("hooli", 4, stack.enter_context(Sshd())),  # it is no customer yet
        ]
        connections = {
            "expenses_db": reader.airflow_connection(),
            "etl_ledger": ledger.airflow_connection(),
            "feed_smtp": mail.airflow_connection(),
            **{f"{tenant.name}_sftp": tenant.server.airflow_connection() for tenant in tenants},
        }
        exports = folders.scratch("exports")
        metadata = postgres.create_database("airflow")
        airflow = Airflow(metadata, DAGS, connections=connections, env={"ETL_FEED_EXPORTS": str(exports)})
        yield World(source, ledger, tenants, mail, exports, stack.enter_context(airflow))
