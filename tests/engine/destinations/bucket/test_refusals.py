"""Wrong settings stop a run in preflight, and name the way out."""

import base64
import json
import sys

import pytest

from etl_feed.engine.commands.preview import check
from etl_feed.engine.destinations.bucket.destination import TRIAL
from etl_feed.engine.feed import Feed
from etl_feed.engine.ledger.runs import Holder
from etl_feed.engine.model.errors import PermanentError
from etl_feed.engine.run.pipeline import Pipeline
from etl_feed.hooks import AirflowConnections
from sandbox.processes import free_port

only_s3 = pytest.mark.parametrize("inbox", ["s3"], indirect=True)


def refusal(rig, inbox):
    outcome = rig.fail()
    assert (outcome.step, inbox.files()) == ("preflight", {})
    assert inbox.server.secret not in str(outcome.error)
    return outcome.error


@pytest.fixture
def worker_has_keys(inbox, monkeypatch):
    """With which a delivery would succeed."""
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "owner")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", inbox.server.secret)
    monkeypatch.setenv("AWS_ENDPOINT_URL", inbox.server.endpoint)


def test_a_wrong_key(rig, inbox):
    wrong = base64.b64encode(b"wrong").decode()
    rig.connect("store", inbox.server.airflow_connection().replace(inbox.server.secret, wrong))
    assert "keys of connection 'store'" in str(error := refusal(rig, inbox))
    assert isinstance(error, PermanentError)


@pytest.mark.parametrize("login", ["owner", "writer"])
def test_a_wrong_bucket(rig, inbox, login):
    inbox.log_in(login)
    rig.configure(destination=f"{inbox.server.scheme}://no-such-bucket/in")
    is_only_denied = (inbox.server.scheme, login) == ("s3", "writer")
    words = "Check the bucket's name" if is_only_denied else "There is no bucket no-such-bucket"
    assert words in str(refusal(rig, inbox))


def test_a_login_that_may_not_write(rig, inbox):
    inbox.log_in("reader")
    assert "the right to create objects" in str(refusal(rig, inbox))


def test_a_store_that_is_down_is_worth_a_retry(rig, inbox, monkeypatch):
    monkeypatch.setattr("etl_feed.engine.destinations.bucket.requests._PAUSES", (0, 0))
    inbox.log_in(port=free_port())
    assert "Cannot reach" in str(error := refusal(rig, inbox))
    assert not isinstance(error, PermanentError)


@only_s3
@pytest.mark.usefixtures("worker_has_keys")
@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"password": None}, "needs both the access key"),
        ({"extra": "{broken"}, "cannot be used"),
        ({"conn_type": "generic", "login": None, "password": None}, "must be of type aws"),
        ({"host": "127.0.0.1", "extra": {}}, "use the `endpoint_url` extra"),
        ({"extra": {"endpoint_url": "127.0.0.1:9"}}, "must start with https://"),
        (None, "no connection 'store'"),
    ],
)
def test_a_connection_that_fails_to_load_is_not_replaced_by_the_workers_keys(rig, inbox, monkeypatch, change, words):
    if change:
        rig.connect("store", json.dumps(json.loads(inbox.server.airflow_connection()) | change))
    else:
        monkeypatch.delenv("AIRFLOW_CONN_STORE")
    assert words in str(refusal(rig, inbox))


@only_s3
@pytest.mark.parametrize(
    ("scheme", "conn_type", "module", "extra"),
    [
        ("s3", "aws", "amazon.aws.hooks.base_aws", "s3"),
        ("abfs", "wasb", "microsoft.azure.hooks.wasb", "azure"),
        ("gs", "google_cloud_platform", "google.cloud.hooks.gcs", "gcs"),
    ],
)
def test_a_missing_extra_is_named(rig, inbox, monkeypatch, scheme, conn_type, module, extra):
    monkeypatch.setitem(sys.modules, f"airflow.providers.{module}", None)
    rig.connect("store", json.dumps({"conn_type": conn_type}))
    rig.configure(destination=f"{scheme}://{inbox.bucket}")
    assert f"pip install 'airflow-provider-etl-feed[{extra}]'" in str(refusal(rig, inbox))


@only_s3
def test_check_finds_a_store_that_overwrites(rig, inbox):
    def ignore_condition(params, **_):
        del params["IfNoneMatch"]

    access = rig.access()
    client = access.connections.store("store", "s3").bucket(inbox.bucket, access.feed.sftp_timeout).client
    client.meta.events.register("before-parameter-build.s3.CompleteMultipartUpload", ignore_condition)
    [problem] = check(access).problems
    assert "conditional writes" in str(problem)
    assert inbox.files() == {}


@pytest.mark.parametrize("inbox", ["azurite"], indirect=True)
def test_check_leaves_one_trial_file_at_most(rig, inbox):
    inbox.log_in("writer")
    for _ in range(2):
        findings = check(rig.access())
        assert (findings.problems, list(inbox.files())) == ([], [TRIAL])
        assert any(TRIAL in warning for warning in findings.warnings)


def two_tenants(rig, inbox, **globex):
    rig.source.execute("ALTER TABLE note ADD tenant text DEFAULT 'acme'")
    rig.connect("other", inbox.server.airflow_connection("writer"))
    rig.configure(tenant_column="tenant", tenants=[{"id": "acme"}, {"id": "globex", **globex}])


def test_two_logins_to_one_prefix_are_refused(rig, inbox):
    two_tenants(rig, inbox, destination=f"{inbox.url}//", destination_conn_id="other")
    assert f"acme shares {inbox.url}, or a prefix above or below it, with globex" in str(refusal(rig, inbox))
    rig.configure(shared_destination=True)
    rig.run()


@only_s3
def test_another_feeds_customer_is_refused_a_prefix_above_or_below(rig, inbox):
    two_tenants(rig, inbox)
    rig.configure(tenants=[{"id": "acme"}], destination=f"{inbox.url}/a")
    rig.run()
    for prefix in "", "/a/globex":
        rig.configure(name="copy", tenants=[{"id": "acme", "value": "globex"}], destination=inbox.url + prefix)
        assert rig.fail().error.code == "same_place"
    rig.configure(destination=f"{inbox.url}/ab")
    rig.run()
    rig.configure(name="same_customer", tenants=[{"id": "acme"}], destination=f"{inbox.url}/a/more")
    rig.run()


@only_s3
def test_one_name_in_two_stores_is_two_buckets(rig, inbox):
    two_tenants(rig, inbox, destination_conn_id="other")
    rig.connect("other", inbox.server.airflow_connection(port=free_port()))
    rig.run()


@only_s3
def test_a_queried_tenant_has_its_bucket_unless_it_is_anothers(rig, inbox):
    two_tenants(rig, inbox)
    rig.configure(tenants=[], tenants_from={"query": "SELECT 1"}, destination=None)

    def run(globex):
        rows = [{"id": "acme", "destination": inbox.url}, {"id": "globex", "destination": globex}]
        feed = Feed.model_validate(rig.settings).with_rows(rows).for_tenant("acme")
        return Pipeline(feed, AirflowConnections(), Holder()).run()

    assert run(f"{inbox.url}/globex").error.code == "same_place"
    assert run(f"{inbox.url}-globex").ok
    assert len(inbox.files()) == 2
