"""A tenant that was copied and half changed."""

import pytest

from etl_feed.engine.commands.preview import check
from etl_feed.engine.feed import Feed, load_feed
from etl_feed.engine.model.errors import FeedError, PermanentError
from etl_feed.engine.run.pipeline import Pipeline
from sandbox.sftp import Sshd
from tests.engine.guards.slips import bytes_in
from tests.support import STEPS


def copy_acme(rig, **changes):
    rig.configure(tenants=[rig.acme, {**rig.acme, "id": "initech", **changes}])


def assert_both_refused(rig, way_out):
    for tenant in ("initech", "acme"):
        assert way_out in rig.fail(tenant=tenant).message
        assert way_out in str(*check(rig.access(tenant)).problems)
    assert bytes_in(rig.inbox) == b""


def test_a_yaml_merge_that_inherits_the_folder(rig):
    rig.settings.pop("tenants")
    path = rig.feed_file()
    tenants = f'[&acme {{id: acme, value: 1, sftp_conn_id: sftp, remote_dir: "{rig.inbox}"}}, '
    path.write_text(path.read_text().replace("{", f"{{tenants: {tenants}{{<<: *acme, id: initech, value: 2}}],", 1))
    rig.configure(tenants=[rig.acme])
    outcome = Pipeline(load_feed(path).for_tenant("initech"), rig.access().connections).run()
    assert "shared_destination" in outcome.message
    assert bytes_in(rig.inbox) == b""


@pytest.mark.parametrize("spelling", ["{}", "{}/", "{}/./"])
def test_one_folder_under_two_connections(rig, spelling):
    rig.connect("other_sftp", rig.sshd.airflow_connection())
    copy_acme(rig, value=2, sftp_conn_id="other_sftp", remote_dir=spelling.format(rig.inbox))
    assert_both_refused(rig, "shared_destination")


def test_one_path_on_two_servers_is_refused_only_once_a_connection_changes(rig):
    with Sshd() as other:
        rig.connect("other_sftp", other.airflow_connection())
        copy_acme(rig, value=2, sftp_conn_id="other_sftp")
        rig.run()
        rig.run(tenant="initech")
    rig.empty_inbox()
    rig.connect("other_sftp", rig.sshd.airflow_connection())
    assert_both_refused(rig, "shared_destination")


@pytest.mark.parametrize("value", [1, "01"])
def test_one_value_of_one_source(rig, value):
    rig.connect("other_source", rig.source.airflow_connection())
    folder = rig.sshd.new_folder()
    copy_acme(rig, value=value, source_conn_id="other_source", remote_dir=str(folder))
    assert_both_refused(rig, "same_customer_as")
    assert bytes_in(folder) == b""


def test_one_value_of_two_sources_is_no_twin(rig, database):
    rig.connect("other_source", database().airflow_connection())
    copy_acme(rig, source_conn_id="other_source", remote_dir="elsewhere")
    assert rig.run() == {"person": 2}


def test_one_mailbox(rig, smtp):
    rig.connect("smtp_default", smtp.airflow_connection())
    acme = {"id": "acme", "value": 1, "email": "twins@acme.example"}
    initech = {"id": "initech", "value": 2, "email": ["data@initech.example", "Twins@acme.example"]}
    rig.configure(tenants=[acme, initech], email_file=True)
    assert_both_refused(rig, "shared_destination")
    mails = [mail for address in initech["email"] for mail in smtp.messages_to(address)]
    assert [part for mail in mails for part in mail.iter_attachments()] == []


def test_one_customer_may_have_both(rig):
    copy_acme(rig, same_customer_as="acme", db_type="sqlite")
    assert rig.run() == rig.run(tenant="initech") == {"person": 2}


def test_a_folder_is_shared_only_if_both_say_so(rig):
    copy_acme(rig, value=2, shared_destination=True)
    assert_both_refused(rig, "shared_destination")
    rig.configure(shared_destination=True)
    assert (rig.run(), rig.run(tenant="initech")) == ({"person": 2}, {"person": 1})
    copy_acme(rig)
    assert "same `value`" in rig.fail().message


def test_a_twin_that_appears_in_mid_run_stops_the_delivery(rig):
    rig.tasks("daily", *STEPS[: STEPS.index("deliver")])
    copy_acme(rig, value=2)
    with pytest.raises(PermanentError, match="shares the folder"):
        rig.tasks("daily", "deliver")
    assert bytes_in(rig.inbox) == b""


def test_a_copied_feed_that_kept_the_folder_is_refused_and_the_first_goes_on(rig):
    rig.run()
    copy = {"name": "copy", "tenants": [{**rig.acme, "value": 2}]}
    rig.configure(**copy)
    assert "tenant acme of the feed expenses" in rig.fail().message
    assert "shared_destination" in str(*check(rig.access()).problems)
    assert b"stranger" not in bytes_in(rig.inbox)
    rig.configure(shared_destination=True)
    assert rig.run() == {"person": 1}
    rig.configure(name="expenses", tenants=[rig.acme], shared_destination=False)
    assert rig.run() == {"person": 0}


def test_of_two_feeds_whose_first_runs_overlap_only_one_reaches_the_folder(rig, interrupt):
    outcomes = []
    first = rig.pipeline()
    rig.configure(name="copy", tenants=[{**rig.acme, "value": 2}])
    second = rig.pipeline()
    interrupt("_create", ".part", lambda: outcomes.append(second.run()))
    assert first.run().ok
    assert "tenant acme of the feed expenses" in outcomes[0].message
    assert b"stranger" not in bytes_in(rig.inbox)


def test_two_feeds_may_serve_one_customer_in_one_folder(rig):
    rig.source.execute("CREATE TABLE badge AS SELECT 'a' AS id, 'acme' AS slug")
    rig.run()
    rig.configure(name="again")
    assert rig.run() == {"person": 2}
    copy_acme(rig, value=2, same_customer_as="acme")
    assert rig.run(tenant="initech") == {"person": 1}
    rig.configure("badge", name="badges", tenant_column="slug", tenants=[{**rig.acme, "value": "acme"}])
    assert rig.run() == {"badge": 1}


def test_a_folder_that_another_feed_has_left_is_free(rig):
    rig.run()
    rig.configure(tenants=[{**rig.acme, "remote_dir": str(rig.sshd.new_folder())}])
    rig.run()
    rig.configure(name="copy", tenants=[{**rig.acme, "value": 2}])
    assert rig.run() == {"person": 1}


def test_same_customer_as_must_name_a_tenant(rig):
    copy_acme(rig, same_customer_as="acmee")
    with pytest.raises(FeedError, match="did you mean `acme`"):
        Feed.model_validate(rig.settings)


@pytest.mark.parametrize("by_where", [False, True])
def test_two_spellings_of_a_number_are_two_tenants_of_a_text_column(rig, by_where):
    rig.source.execute("ALTER TABLE person ALTER tenant_id TYPE text USING replace(tenant_id::text, '2', '01')")
    if by_where:
        rig.configure({"name": "person", "where": "tenant_id = :tenant"}, tenant_column=None)
    copy_acme(rig, value="01", remote_dir=str(rig.sshd.new_folder()))
    assert (rig.run(), rig.run(tenant="initech")) == ({"person": 2}, {"person": 1})
    assert b"stranger" not in bytes_in(rig.inbox)
    rig.configure({"name": "person", "where": "tenant_id::int = :tenant"}, tenant_column=None)
    assert "same_customer_as" in rig.fail().message
