"""What migrating keeps, and what it refuses."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

import etl_feed
from sandbox.processes import run
from sandbox.releases import released_code
from tests.engine.sync.observing import open_rejects
from tests.upgrade.steps import change

PACKAGE = Path(etl_feed.__file__).parent
MIGRATIONS = "engine/ledger/migrations"
VIEWS = ("etl_job_status", "etl_audit", "etl_reject", "alex_xmdbtool_etl")
MIGRATE = """
import json, sys
from etl_feed.engine.ledger.schema import connect_ledger, migrate
migrate(connect_ledger("the ledger", json.load(sys.stdin)))
"""


def migrate(ledger, package=PACKAGE):
    environment = {**os.environ, "PYTHONPATH": str(package.parent)}
    return run([sys.executable, "-c", MIGRATE], input=json.dumps(ledger.params), env=environment, check=False)


def test_the_public_views_keep_their_rows_and_go_on(rig, old):
    def views():
        return {view: rig.ledger.query(f"SELECT t::text FROM etl_feed.{view} t ORDER BY 1") for view in VIEWS}

    rig.settings["tables"][1]["target_types"] = {"n": "integer"}
    rig.source.execute("UPDATE plain SET n = 1e12 WHERE id = 2")
    rig.configure(max_rejects=1)
    old.run()
    change(rig, 1)
    old.run()
    before, watermark = views(), rig.watermark()
    assert all(before.values())
    assert migrate(rig.ledger).stderr == ""
    assert views() == before

    change(rig, 2)
    rig.run()
    assert rig.ledger.query("SELECT status, affected_rows FROM etl_feed.etl_job_status ORDER BY run_id") == [
        ("OK", rows) for rows in (8, 6, 6)
    ]
    assert set(before["etl_audit"]) < set(views()["etl_audit"])
    assert open_rejects(rig) == [("plain", "2")]
    assert rig.watermark() > watermark


def test_the_released_migrations_are_unchanged():
    released = sorted((released_code() / "etl_feed" / MIGRATIONS).glob("*.sql"))
    assert [path.read_bytes() for path in released] == [
        (PACKAGE / MIGRATIONS / name).read_bytes() for name in ("0001_tables.sql", "0002_views.sql")
    ]


@pytest.mark.parametrize("position", [0, -1], ids=["oldest", "newest"])
def test_a_migration_that_was_edited_after_it_was_applied_is_refused(rig, old, tmp_path, position):
    old.run()
    rig.run()
    package = shutil.copytree(PACKAGE, tmp_path / "edited" / "etl_feed")
    assert migrate(rig.ledger, package).stderr == ""
    edited = sorted((package / MIGRATIONS).glob("*.sql"))[position]
    edited.write_text(f"{edited.read_text()}\nCREATE TABLE etl_feed.afterthought ();\n")
    error = migrate(rig.ledger, package).stderr.strip().rpartition("\n")[2]
    assert "PermanentError" in error
    assert edited.name in error
