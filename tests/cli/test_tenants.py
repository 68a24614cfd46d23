"""The commands on tenants that come from a table, rest, or leave."""

import re
import shlex

import pytest

from tests.operators.mapping import Customers


@pytest.fixture
def customers(rig):
    return Customers(rig, "acme", "globex", "initech")


def states(cli, rig, status=0):
    found = cli("status", rig.feed_file(), "--output", "json", status=status).tenants
    return {tenant: entry["status"] for tenant, entry in found.items()}


def test_every_command_takes_queried_tenants(cli, rig, customers, database, tmp_path):
    file = rig.feed_file()
    customers.change("initech", active=False, folder="/absent")
    assert cli("check", file).out.endswith("Paused, and not checked: initech\nOf 3 tenants: 2 OK, 1 paused.\n")
    for named in ["run"], ["run", "--dry-run"], ["resend", "--from-sequence", 1]:
        assert "It is paused, so nothing was done" in cli(*named, file, "--tenant", "initech", status=1).out
    assert "acme: OK. Would send 2 rows" in cli("run", file, "--dry-run").out
    assert cli("run", file, "--output", "json").tenants["initech"]["paused"]
    cli("download", file, "--tenant", "globex", "--to", tmp_path / "copy")
    cli("rewind", file, "--tenant", "globex", "--all")
    cli("resend", file, "--tenant", "acme", "--from-sequence", 1)
    cli("prune", file, "--older-than", "1 day")
    assert "did you mean `acme`?" in cli("run", file, "--tenant", "acne", status=2).err
    assert customers.files() == {"acme": 1, "globex": 1, "initech": 0}
    customers.assert_equal("globex", database())


def test_a_bad_row_fails_its_tenant_alone_in_every_command(cli, rig, customers):
    customers.change("globex", email="nobody")
    for command in (["check"], ["run", "--dry-run"], ["run"], ["rewind", "--every-tenant", "--all"], ["status"]):
        ended = cli(command[0], rig.feed_file(), *command[1:], "--output", "json", status=1)
        assert [tenant for tenant, entry in ended.tenants.items() if not entry["ok"]] == ["globex"]
        assert "Its row in `tenants_from`: email" in ended.out


def test_those_who_rest_or_have_left_are_not_late_and_a_failed_query_hides_nobody(cli, rig, customers):
    customers.sign_up("hooli")
    query = "SELECT slug AS id, id AS value, folder AS remote_dir, NOT active AS paused, {} AS send_every FROM customer"
    rig.configure(schedule="@daily", tenants_from={"query": query.format("CASE id WHEN 4 THEN interval '1 week' END")})
    cli("run", rig.feed_file())
    customers.leave("acme")
    customers.change("globex", active=False)
    rig.ledger.execute("UPDATE etl_feed.run SET finished_at = now() - interval '3 days'")
    assert states(cli, rig, 1) == {"acme": "LEFT", "globex": "PAUSED", "initech": "LATE", "hooli": "OK"}
    rig.ledger.execute("UPDATE etl_feed.run SET finished_at = now() - interval '9 days'")
    assert states(cli, rig, 1)["hooli"] == "LATE"

    cli("run", rig.feed_file())
    rig.source.execute("DELETE FROM customer")
    assert "gave no row" in cli("run", rig.feed_file(), status=1).err
    unchanged = {"acme": "LEFT", "globex": "PAUSED", "initech": "OK", "hooli": "OK"}
    assert states(cli, rig, 1) == {**unchanged, "(all tenants)": "ERROR"}


def test_a_newcomer_is_late_only_once_it_has_missed_a_run(cli, rig, customers):
    def pass_days(count):
        rig.ledger.execute(
            """UPDATE etl_feed.listing SET read_at = now() - %(ago)s::interval, tenants = (
                   SELECT json_agg(one::jsonb || jsonb_build_object('arrived_at', now() - %(ago)s::interval))
                   FROM json_array_elements(tenants::json) one)""",
            {"ago": f"{count} days"},
        )

    rig.configure(schedule="@daily")
    cli("run", rig.feed_file())
    customers.sign_up("hooli")
    assert states(cli, rig)["hooli"] == "NEW"
    cli("run", rig.feed_file(), "--tenant", "acme")
    assert states(cli, rig)["hooli"] == "NEW"
    pass_days(2)
    customers.sign_up("umbrella")
    assert [states(cli, rig, 1)[tenant] for tenant in ("hooli", "umbrella")] == ["LATE", "LATE"]
    cli("run", rig.feed_file(), "--tenant", "acme")
    assert states(cli, rig, 1)["hooli"] == "LATE"


def test_status_gives_a_shared_cause_once_with_one_command(cli, rig, customers):
    rig.source.execute("ALTER TABLE item RENAME TO aside")
    cli("run", rig.feed_file(), status=1)
    rig.source.execute("ALTER TABLE aside RENAME TO item")
    said = cli("status", rig.feed_file(), status=1).out
    assert "The same goes for globex" in said
    [command] = re.findall("Once the cause is gone: airflow etl-feed (.*)", said)
    cli(*shlex.split(command))
    assert set(states(cli, rig).values()) == {"OK"}


def test_forget_leaves_no_trace_of_a_leaver_and_all_of_the_others(cli, rig, customers):
    def traces(word):
        tables = rig.ledger.query("SELECT tablename FROM pg_tables WHERE schemaname = 'etl_feed'")
        rows = {name: rig.ledger.query(f"SELECT t::text FROM etl_feed.{name} t") for (name,) in tables}
        return [name for name, texts in rows.items() if any(word in text for (text,) in texts)]

    def streams_with_rows():
        tables = "SELECT table_name FROM information_schema.columns WHERE column_name = 'stream_id'"
        return {
            row
            for (name,) in rig.ledger.query(tables)
            for row in rig.ledger.query(f"SELECT stream_id FROM etl_feed.{name}")
        }

    rig.configure(zip=True, to_file="same.sql", local_only=True, sftp_conn_id=None)
    rig.configure(tenants_from={"query": "SELECT slug AS id, id AS value FROM customer"})
    for name in ("first", "second"):
        customers.dag_run(name).run()
    others = sorted(path for path in rig.exports.rglob("*") if "globex" not in path.parts)
    customers.leave("globex")
    file = rig.feed_file()

    assert "would remove its record, 2 runs" in cli("forget", file, "--tenant", "globex", status=2).err
    assert "did you mean `acme`?" in cli("forget", file, "--tenant", "globex,acne", "--yes", status=2).err
    assert (len(streams_with_rows()), states(cli, rig)["globex"]) == (3, "LEFT")
    assert traces("globex")
    cli("forget", file, "--tenant", "globex", "--yes")

    assert (traces("globex"), len(streams_with_rows())) == ([], 2)
    assert sorted(rig.exports.rglob("*")) == others
    assert states(cli, rig) == {"acme": "OK", "initech": "OK"}


def test_forget_spares_another_feeds_files_and_a_run_at_work(cli, rig):
    rig.configure(to_file="same.sql")
    for name in ("other", "expenses", "expenses"):
        rig.configure(name=name)
        rig.run(tenant="globex")
    rig.tasks("at work", "window")
    assert "at work" in cli("forget", rig.feed_file(), "--tenant", "acme", "--yes", status=1).err
    cli("forget", rig.feed_file(), "--tenant", "globex", "--yes")
    rig.configure(name="other")
    cli("download", rig.feed_file(), "--tenant", "globex", "--to", rig.folder / "copy")
    assert len(rig.local_files("log", "globex")) == 1


def test_what_tenants_and_tables_share_is_said_once(cli, rig, customers):
    rig.source.execute("; ".join(f"CREATE TABLE t{n} (id int PRIMARY KEY, tenant_id int)" for n in range(12)))
    rig.configure(*(f"t{n}" for n in range(12)))
    said = cli("check", rig.feed_file()).out
    assert (said.count("Guarantees for all 3 tenants"), said.count("t0, t1, t2,")) == (1, 1)
    assert len(said.splitlines()) < 12

    rig.configure(*({"name": f"t{n}", "exclude": "absent"} for n in range(12)))
    for command in ("check", "run"):
        said = cli(command, rig.feed_file(), status=1).out
        assert said.count("has no column absent") == 1
        assert "The same goes for t1, t2," in said
    assert "FAILED as acme did: globex, initech" in said
