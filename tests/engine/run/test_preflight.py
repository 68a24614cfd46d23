import pytest

from etl_feed.engine.commands.preview import check, dry_run
from etl_feed.engine.commands.status import Expected, assess
from etl_feed.engine.ledger import open_ledger
from etl_feed.engine.model.errors import PermanentError
from sandbox.sftp import generate_key
from sandbox.smtp import MailSink


def test_every_problem_is_listed_at_once_and_is_in_the_ledger(rig, tmp_path):
    reader = rig.source.as_new_role()
    rig.source.execute(
        f"""CREATE TABLE heap (a int); CREATE TABLE secret (id int PRIMARY KEY); CREATE TABLE odd (id int PRIMARY KEY);
            GRANT SELECT ON expense, heap, odd TO {reader.user}"""
    )
    rig.connect("source", reader.airflow_connection())
    rig.connect("sftp", rig.sshd.airflow_connection(host_key=generate_key(tmp_path / "other")))
    rig.configure(
        *("expenses", "secret", {"name": "heap", "shared": True, "key": "nothing"}),
        {"name": "expense", "cursor": "notes"},
        {"name": "odd", "where": "id = :tenant AND nope"},
        tenant_column="tenant_id",
        export_location=tmp_path / "unmounted",
    )
    outcome = rig.fail()
    expected = [
        "unmounted is not a folder on",
        "Table expenses is not in the source (connection source). Did you mean expense?",
        'GRANT SELECT ON "public"."secret"',
        "Table heap has no column nothing",
        "has no column notes, which `cursor` names. Did you mean note?",
        "Table expense has no column tenant_id, so every tenant would get all its rows",
        'Table odd cannot be read: column "nope" does not exist',
        "host key",
    ]
    heading, *problems = outcome.message.split("\n- ")
    assert heading == "8 problems:"
    assert [part for part, problem in zip(expected, problems, strict=True) if part not in problem] == []
    assert isinstance(outcome.error, PermanentError)
    assert rig.ledger.query("SELECT status, step_number, message FROM etl_feed.etl_job_status") == [
        ("ERROR", 1, outcome.message)
    ]
    assert not (tmp_path / "unmounted").exists()


def test_a_refused_login_is_not_retried_and_shows_no_password(rig):
    reader = rig.source.as_new_role()
    rig.connect(
        "source", reader.airflow_connection().replace(f'"password": "{reader.password}"', '"password": "s3cret"')
    )
    outcome = rig.fail()
    assert isinstance(outcome.error, PermanentError)
    assert "password authentication failed" in outcome.message
    assert "s3cret" not in outcome.message


def test_names_match_in_any_letter_case_and_stay_text(rig):
    rig.source.execute(
        """CREATE TABLE "Odd %s'; Name" ("Id" int PRIMARY KEY, "Tenant" text);
           INSERT INTO "Odd %s'; Name" VALUES (1, E'o''\\\\ %s'), (2, 'other')"""
    )
    rig.settings["tenants"][0]["value"] = "o'\\ %s"
    table = {"name": '''PUBLIC."odd %s'; name"''', "target": "odd", "key": "ID", "deletes": "mirror", "batch_size": 1}
    rig.configure(table, tenant_column="tenant")
    rig.run()
    assert rig.received('SELECT "Id" FROM odd') == [1]


def test_check_names_guarantees_and_cycles(rig):
    rig.source.execute(
        """CREATE TABLE store (id int PRIMARY KEY, manager int); CREATE VIEW seen AS SELECT * FROM expense;
           CREATE TABLE staff (id int PRIMARY KEY, store int REFERENCES store);
           ALTER TABLE store ADD FOREIGN KEY (manager) REFERENCES staff"""
    )
    rig.configure("store", "staff", {"name": "seen", "key": "id", "deletes": "ignore"})
    findings = check(rig.access())
    assert findings.problems == []
    assert findings.guarantees["staff"] == "every committed change; deletes mirrored"
    assert findings.guarantees["seen"] == "every committed change, found by reading all values; deletes ignored"
    assert list(findings.guarantees).index("store") < list(findings.guarantees).index("staff")
    [cycle] = findings.warnings
    assert "store -> staff" in cycle


def test_a_dry_run_counts_and_changes_nothing(rig):
    rig.configure({"name": "expense", "deletes": "mirror"})
    assert [str(table) for table in dry_run(rig.access()).tables] == ["2 rows"]
    assert rig.ledger.query("SELECT FROM pg_namespace WHERE nspname = 'etl_feed'") == []
    assert list(rig.exports.iterdir()) == rig.on_server() == []
    rig.run()
    rig.source.execute("UPDATE expense SET id = 3 WHERE id = 2")
    assert [str(table) for table in dry_run(rig.access()).tables] == ["1 row, 1 deleted"]
    rig.run()
    rig.assert_equal("expense")


def test_check_finds_a_folder_that_takes_no_files(rig):
    assert (check(rig.access()).problems, rig.on_server()) == ([], [])
    rig.inbox.chmod(0o555)
    [problem] = check(rig.access()).problems
    assert str(rig.inbox) in str(problem)


@pytest.mark.parametrize("setting", [{"deletes": "ignore"}, {"append_only": True}])
def test_check_warns_of_a_child_that_would_block_its_parents_delete(rig, setting):
    rig.source.execute("CREATE TABLE receipt (id int PRIMARY KEY REFERENCES expense ON DELETE CASCADE)")
    rig.configure("expense", {"name": "receipt", **setting})
    [warning] = check(rig.access()).warnings
    assert warning.startswith("receipt points to expense, whose deletes are mirrored")


def test_check_warns_of_a_null_that_the_tenants_own_table_may_refuse(rig):
    rig.source.execute("CREATE TABLE receipt (id int PRIMARY KEY, paid int NOT NULL REFERENCES expense)")
    rig.configure("expense", "receipt", on_orphan="set_null")
    assert check(rig.access()).warnings == []
    rig.configure(create_tables=False)
    [warning] = check(rig.access()).warnings
    assert warning.startswith("receipt.paid is NOT NULL at the source, but `on_orphan: set_null` may send NULL")


def test_check_warns_of_a_value_that_no_row_has(rig):
    rig.configure(tenant_column="id")
    assert check(rig.access()).warnings == []
    rig.settings["tenants"][0]["value"] = 9999
    assert check(rig.access()).warnings == ["No row is this tenant's yet. Is its `value` right? It is '9999'."]


def test_a_target_is_not_taken_for_a_schema_and_a_table(rig):
    rig.configure({"name": "expense", "target": "dbo.Expense"})
    assert "has a dot in its `target`" in rig.fail().message


def test_a_dated_run_that_fails_here_is_mended_by_its_own_dates(rig):
    rig.run()
    rig.configure("expnese")
    rig.fail(start_date="2026-01-01")
    with open_ledger(rig.access().connections, "ledger") as ledger:
        [health] = assess(ledger, [Expected(feed="expenses", tenant="acme")])
    assert health.mend.endswith("run FEED_FILE --tenant acme --start-date 2026-01-01T00:00:00")


@pytest.mark.parametrize(
    ("receipt", "message"),
    [
        ({"exclude": "id"}, "receipt leaves out its key column id"),
        ({"cursor": "paid", "max_lateness": "1h"}, "its cursor must be a timestamp; paid is integer"),
        ({"references": {"columns": ["id", "paid"], "table": "expense"}}, "by 2 column(s), but that table's key has 1"),
        ({"references": {"columns": "payed", "table": "expense"}}, "names payed, but table receipt sends no such"),
        ({"name": "twin"}, "could be public.TWIN or public.Twin"),
    ],
)
def test_a_table_setting_that_the_source_cannot_meet(rig, receipt, message):
    rig.source.execute(
        'CREATE TABLE receipt (id int PRIMARY KEY, paid int); CREATE TABLE "TWIN" (); CREATE TABLE "Twin" ()'
    )
    rig.configure("expense", {"name": "receipt", **receipt})
    outcome = rig.fail()
    assert outcome.step == "preflight"
    assert message in outcome.message


def test_check_warns_of_a_shared_table_that_has_the_tenant_column(rig):
    rig.source.execute("CREATE TABLE price (id int PRIMARY KEY)")
    tables = {"name": "expense", "deletes": "mirror"}, {"name": "price", "shared": True}
    rig.configure(*tables, tenant_column="id", incremental=False)
    assert check(rig.access()).warnings == [
        "price has id but is `shared`: every tenant gets all its rows.",
    ]


def test_check_warns_when_alerts_cannot_be_mailed(rig):
    with MailSink() as sink:
        rig.connect("smtp_default", sink.airflow_connection())
        rig.configure(alert_email="ops@operator.example")
        assert check(rig.access()).warnings == []
    [warning] = check(rig.access()).warnings
    assert warning.startswith("Logs and alerts cannot be mailed: The mail server of connection 'smtp_default' cannot")


def test_check_goes_on_past_a_ledger_that_is_down(rig):
    rig.connect("ledger", rig.ledger.airflow_connection().replace(rig.ledger.name, "absent"))
    rig.configure("expnese")
    ledger, table = map(str, check(rig.access()).problems)
    assert "the ledger (connection ledger)" in ledger
    assert "Table expnese is not in the source" in table
