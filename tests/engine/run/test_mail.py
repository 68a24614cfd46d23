from dataclasses import replace
from types import SimpleNamespace

import pytest

from etl_feed.engine.model.errors import PermanentError
from etl_feed.engine.run.report import send_alert
from sandbox.smtp import MailSink
from tests.support import STEPS


@pytest.fixture
def sink(rig):
    with MailSink() as sink:
        rig.connect("smtp_default", sink.airflow_connection())
        rig.configure(email="data@acme.example")
        yield sink


def text(message):
    return message.get_body(("plain",)).get_content()


def attachments(sink):
    return {part.get_filename(): part.get_content() for mail in sink.messages for part in mail.iter_attachments()}


def test_the_log_is_mailed_with_the_window_the_tables_and_a_closing_line(rig, sink):
    rig.run()
    [mail] = sink.messages
    lines = [line.split(" INFO ")[1] for line in text(mail).splitlines()]
    assert lines[1].startswith("Window: incremental, from the beginning to 2")
    assert lines[2] == "Table expense: 2 rows"
    assert lines[-1].startswith("Run finished: Delivered etl___")
    assert attachments(sink) == {}


def test_causes_go_to_the_operators_and_not_to_the_tenant(rig, sink):
    rig.configure("expnese", alert_email="ops@operator.example")
    access, outcome = rig.access(), rig.fail()
    send_alert([access.feed], [outcome], access.connections, "a test")
    to_tenant, to_operators = map(text, sink.messages)
    assert "Step preflight failed; our operators have the cause" in to_tenant
    assert "connection" not in to_tenant
    assert "acme: FAILED at preflight: Table expnese is not in the source (connection source)" in to_operators
    assert "Table expnese is not" in rig.local_files("log")[0].read_text()


def test_an_alert_gives_a_shared_cause_once_and_names_every_tenant(rig, sink):
    rig.configure("expnese")
    acme = rig.fail()
    failed = [acme, replace(acme, tenant="globex", message="Its own cause."), replace(acme, tenant="initech")]
    settings = {"feed": "expenses", "alert_email": ["ops@operator.example"], "smtp_conn_id": None}
    feeds = [SimpleNamespace(tenant=outcome.tenant, **settings) for outcome in failed]
    send_alert(feeds, failed, rig.access().connections, "a test")
    [alert] = map(text, sink.messages_to("ops@operator.example"))
    assert alert.count("Table expnese is not") == 1
    assert {"FAILED as acme did: initech", "globex: FAILED at preflight: Its own cause."} <= {*alert.splitlines()}


def test_a_log_that_cannot_be_mailed_causes_no_second_delivery(rig, sink):
    sink.stop()
    outcome = rig.tasks("daily", *STEPS, "report", "deliver")
    assert outcome.ok
    assert "The log could not be mailed" in outcome.message
    assert len(rig.manifests()) == 1
    assert rig.run() == {"expense": 0}


def test_the_file_is_mailed_when_asked_and_smtp_down_does_not_upload_it_twice(rig, sink):
    rig.configure(email_file=True)
    rig.tasks("daily", *STEPS[:6])
    sink.stop()
    with pytest.raises(Exception, match="smtp_default"):
        rig.tasks("daily", "deliver")
    assert rig.watermark() is None
    sink.start()
    rig.tasks("daily", "deliver", "report")
    assert len(rig.on_server()) == 2
    [path] = rig.delivered()
    assert attachments(sink)[path.name] == path.read_bytes()


def test_a_file_too_large_for_mail_goes_by_sftp_alone_or_fails(rig, sink):
    rig.configure(email_file=True, max_mail_size="100 B")
    rig.run()
    assert "went by SFTP only: it is too large" in text(sink.messages[0])
    rig.configure(tenants=[{"id": "acme", "value": 1}])
    assert "max_mail_size is 100" in rig.fail().message
    assert attachments(sink) == {}


def test_a_keyword_in_the_log_keeps_the_file_from_every_way_out(rig, sink):
    rig.configure(email_file=True)
    rig.tasks("daily", *STEPS[:4])
    with rig.local_files("log")[0].open("ab") as log:
        log.write(b"\xff cp: no space LEFT on device\n")
    with pytest.raises(PermanentError, match='keyword "No space left on device"'):
        rig.tasks("daily", "scan_log")
    with pytest.raises(PermanentError, match="failed its scan"):
        rig.tasks("daily", "deliver")
    assert not rig.tasks("daily", "report").ok
    assert (rig.on_server(), attachments(sink), rig.watermark()) == ([], {}, None)
    assert rig.run() == {"expense": 2}


def test_a_file_that_changed_after_its_scan_is_not_mailed(rig, sink):
    rig.configure(tenants=[{"id": "acme"}], email_file=True)
    rig.tasks("daily", *STEPS[: STEPS.index("deliver")])
    [file] = rig.local_files()
    file.write_bytes(file.read_bytes().swapcase())
    with pytest.raises(PermanentError, match="checksum"):
        rig.tasks("daily", "deliver")
    assert (attachments(sink), rig.watermark()) == ({}, None)
