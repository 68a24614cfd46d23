"""A feed with default settings, run as a whole process."""

import json
import secrets
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from benchmarks.completeness import checked_delivery
from benchmarks.measuring import Sample, measure
from benchmarks.stage import Stage
from sandbox.postgres import Database


class Feed:
    """One that has never run, for one tenant. `environment` goes over the stage's, for every run."""

    def __init__(
        self, stage: Stage, source: Database, kind: str, tables: Sequence[dict] = ({"name": "expense"},), **settings
    ) -> None:
        self._stage, self._source = stage, source
        self.name = f"bench_{secrets.token_hex(4)}"
        self.environment: dict[str, str] = {}
        self.settings = {
            "name": self.name,
            "source_conn_id": "source",
            "ledger_conn_id": "ledger",
            "export_location": str(stage.work / self.name),
            "tenant_column": "tenant_id",
            "incremental": True,
            "zip": kind != "parquet",
            **({"format": kind} if kind in ("csv", "parquet") else {"db_type": kind}),
            "tables": tables,
            "tenants": [{"id": "acme", "value": 1, "sftp_conn_id": "sftp", "remote_dir": str(stage.inbox)}],
            **settings,
        }
        (stage.work / self.name).mkdir()

    def run(
        self, rows: int, deleted: int = 0, sftp_port: int | None = None, collect: Callable[[Path], None] | None = None
    ) -> Sample:
        """Fails unless just so many rows and deletes arrive. `collect` brings them from elsewhere into the inbox."""
        stage, file = self._stage, self._stage.work / "feed.yaml"
        file.write_text(json.dumps(self.settings))
        for collected in stage.inbox.iterdir():
            collected.unlink()
        command = [Path(sys.executable).with_name("airflow"), "etl-feed", "run", file]
        sample = measure(command, stage.work, stage.airflow_environment(self._source, sftp_port) | self.environment)
        if collect:
            collect(stage.inbox)
        self.delivered = checked_delivery(stage.inbox, rows, deleted)
        return with_output(sample, self.delivered)


def with_output(sample: Sample, *files: Path) -> Sample:
    return replace(sample, output_mb=sum(file.stat().st_size for file in files) / 1e6)
