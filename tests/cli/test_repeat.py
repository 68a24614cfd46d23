"""The command that `status` gives for a failed run, given as a shell would read it."""

import shlex
import zipfile
from importlib.resources import files

import pytest

from etl_feed.engine.model.errors import ACCEPT, EtlFeedError, PermanentError, raise_all
from etl_feed.engine.run import opening


def advice(cli, file):
    return cli("status", file, "--tenant", "acme", "--output", "json", status=1).tenants["acme"]


def follow(cli, command):
    cli(*shlex.split(command)[2:])


@pytest.mark.parametrize(
    ("flags", "name", "wanted", "unwanted"),
    [
        (["--db-type", "mysql"], "etl_", b"`item`", b'"item"'),
        (["--to-file", "May {sequence}.sql", "--zip"], "May ", b"fresh", b"2025-02-10"),
        (["--no-incremental"], "etl_", b"2025-02-10", b"`item`"),
        (["--start-date", "2025-02-01", "--end-date", "2025-03-01 06:00"], "etl_", b"2025-02-10", b"fresh"),
        (["--db-type", "mssql", "--sql-end-delimiter", ";"], "etl_", b"fresh", b"\nGO"),
    ],
)
def test_it_sends_the_file_that_the_failed_run_was_asked_for(cli, rig, flags, name, wanted, unwanted):
    file = rig.feed_file()
    rig.run()
    rig.empty_inbox()
    rig.source.execute("INSERT INTO item VALUES (4, 1, 'fresh'), (5, 2, 'theirs')")
    away = rig.inbox.rename(rig.inbox.with_suffix(".away"))
    cli("run", file, "--tenant", "acme", *flags, status=1)
    away.rename(rig.inbox)

    follow(cli, advice(cli, file)["mend"])

    [manifest] = rig.manifests()
    sent = rig.inbox / manifest["files"][0]["name"]
    assert sent.name.startswith(name)
    assert zipfile.is_zipfile(sent) == ("--zip" in flags)
    script = rig.delivered()[0].read_bytes()
    assert wanted in script
    assert unwanted not in script
    assert b"theirs" not in script
    assert not (rig.exports / "globex").exists()
    cli("status", file, "--tenant", "acme")


def test_the_gravest_of_several_problems_picks_it_and_a_persons_word_is_not_repeated(cli, rig, monkeypatch):
    problems = [EtlFeedError("Try `airflow etl-feed rewind --all`."), PermanentError("?", code="asks", remedy=ACCEPT)]
    monkeypatch.setattr(opening, "raise_all", lambda _: raise_all(problems))
    file = rig.feed_file()
    rig.fail(zip=True)
    asked = advice(cli, file)
    assert (asked["error_code"], asked["mend"]) == ("asks", f"airflow etl-feed run {file} --tenant acme --zip --accept")

    problems.pop()
    rig.fail(zip=True, accept=True, force_restart=True)
    assert advice(cli, file)["mend"] == f"airflow etl-feed run {file} --tenant acme --zip"


@pytest.mark.parametrize(
    ("message", "command"),
    [("Run `airflow etl-feed rewind FEED_FILE --tenant acme --all`", "rewind {} --all"), ("No folder.", "run {}")],
)
def test_a_failure_that_the_first_release_stored_keeps_its_command(cli, rig, message, command):
    rig.ledger.execute("CREATE SCHEMA etl_feed; CREATE TABLE etl_feed.migration (name text PRIMARY KEY)")
    for name in "0001_tables.sql", "0002_views.sql":
        rig.ledger.execute((files("etl_feed.engine.ledger") / "migrations" / name).read_text())
        rig.ledger.execute("INSERT INTO etl_feed.migration VALUES (%s)", [name])
    rig.ledger.execute(
        """INSERT INTO etl_feed.stream (feed, tenant) VALUES ('expenses', 'acme');
           INSERT INTO etl_feed.run (stream_id, purpose, single_process, host, hang_after, status, step_failed, message)
           VALUES (1, 'feed', true, 'here', '1 h', 'ERROR', true, %s)""",
        [message],
    )
    file = rig.feed_file()
    assert advice(cli, file)["mend"] == "airflow etl-feed " + command.format(f"{file} --tenant acme")
