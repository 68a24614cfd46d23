import uuid
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
from airflow.sdk.exceptions import AirflowFailException

from etl_feed import feed_dags


@pytest.fixture
def mails(smtp, tmp_path, monkeypatch):
    """Breaks a feed file, runs its DAG at these hours of 1 and 2 January, and returns the mails."""
    monkeypatch.setenv("AIRFLOW_CONN_OURS", smtp.airflow_connection())
    address = f"{uuid.uuid4().hex}@sender.example"

    def run(text, hours=(5,)):
        (tmp_path / "feed.yaml").write_bytes(text.replace("ADDRESS", address).encode())
        [dag], before = feed_dags(tmp_path), None
        for hour in hours:
            dag_run = SimpleNamespace(run_after=datetime(2026, 1, 1 + hour // 24, hour % 24, tzinfo=UTC))
            ti = SimpleNamespace(get_previous_dagrun=lambda before=before: before)
            with pytest.raises(AirflowFailException, match=r"feed\.yaml"):
                dag.tasks[0].execute({"ti": ti, "dag_run": dag_run})
            before = dag_run
        return [message.get_content() for message in smtp.messages_to(address)]

    return run


@pytest.mark.parametrize(
    "text",
    [
        "{name: a, zipp: true, alert_email: ADDRESS, smtp_conn_id: ours}",
        "name: [a\nalert_email: ADDRESS  # on call\nsmtp_conn_id: ours\n",
        "\ufeffalert_email:\r\n- ADDRESS\r\n- other@sender.example\r\nsmtp_conn_id: ours\r\n\tname: a\r\n",
    ],
)
def test_the_alert_goes_to_whom_the_broken_file_still_names(mails, text):
    [mail] = mails(text)
    assert "feed.yaml:" in mail


def test_a_tenants_address_gets_no_word_of_it(mails):
    assert mails("name: [a\nsmtp_conn_id: ours\nemail: ADDRESS\ntenants:\n  - id: a\n    alert_email: ADDRESS\n") == []


def test_it_is_sent_when_the_file_breaks_and_then_once_a_day(mails):
    assert len(mails("alert_email: ADDRESS\nsmtp_conn_id: ours", hours=(5, 6, 7, 22, 23, 24, 25))) == 3
