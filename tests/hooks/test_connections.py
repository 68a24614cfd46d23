import os
import sys
from contextlib import closing
from datetime import timedelta

import psycopg2
import pytest
from airflow.providers.postgres.hooks.postgres import PostgresHook
from airflow.sdk._shared.secrets_masker import redact

from etl_feed.engine.destinations.sftp import SshServer
from etl_feed.engine.model.cancellation import Cancellation
from etl_feed.engine.model.connections import SigningKey
from etl_feed.engine.model.errors import EtlFeedError, PermanentError
from etl_feed.hooks import AirflowConnections
from etl_feed.hooks.postgres import HOOK_EXTRAS
from sandbox.processes import run


def test_an_unknown_id_says_how_to_add_it():
    with pytest.raises(EtlFeedError, match="AIRFLOW_CONN_ABSENT"):
        AirflowConnections().postgres("absent")


SLOW_VAULT = """
from airflow.secrets import BaseSecretsBackend

class Vault(BaseSecretsBackend):
    answers = iter([False, True, False, False, True])

    def get_conn_value(self, conn_id, team_name=None):
        if not next(Vault.answers):
            raise TimeoutError
        return "postgres://from-the-vault"
"""
THREE_ATTEMPTS = """
from etl_feed.hooks import AirflowConnections

for _ in range(3):
    try:
        print(AirflowConnections().postgres("kept")["host"])
    except Exception as error:
        print(type(error).__name__, "no answer from the secrets backend" in str(error))
"""


def test_a_secrets_backend_that_times_out_is_asked_again_at_once_and_by_the_next_attempt(tmp_path):
    """In a process of its own, since Airflow keeps a backend once it has loaded it."""
    (tmp_path / "vault.py").write_text(SLOW_VAULT)
    env = {**os.environ, "AIRFLOW__SECRETS__BACKEND": "vault.Vault"}
    said = run([sys.executable, "-c", THREE_ATTEMPTS], cwd=tmp_path, env=env).stdout.splitlines()
    assert said[-3:] == ["from-the-vault", "EtlFeedError True", "from-the-vault"]


@pytest.mark.parametrize(
    ("value", "fault"),
    [('{"conn_type": "postgres", "password": "s3/cret",}', "JSON"), ("postgres://me:s3/cret@db", "URI")],
)
def test_a_variable_that_airflow_cannot_read_is_named_and_not_quoted(defined, value, fault):
    with pytest.raises(PermanentError, match=f"AIRFLOW_CONN_IT is not valid .*{fault}") as refusal:
        defined(value).postgres("it")
    assert "s3" not in str(refusal.value)


@pytest.mark.parametrize(
    ("kind", "use", "wanted"),
    [("sftp", "postgres", "postgres"), ("postgres", "server", "sftp"), ("ssh", "mailer", "smtp")],
)
def test_a_connection_for_another_purpose_is_refused_by_its_type(defined, kind, use, wanted):
    with pytest.raises(PermanentError, match=rf"is of type {kind}\. Name one of type {wanted}"):
        getattr(defined(conn_type=kind, host="127.0.0.1"), use)("it")


def test_a_connection_is_looked_up_once(defined):
    connections = defined("postgres://first")
    connections.postgres("it")
    defined("postgres://second")
    assert connections.postgres("it") == {"host": "first"}


def test_broken_extras_are_not_read_as_none(defined):
    with pytest.raises(PermanentError, match="not a JSON object"):
        defined(conn_type="postgres", host="db", extra="{sslmode: require}").postgres("it")


def test_postgres_keywords_are_the_hooks_own(defined, monkeypatch):
    connections = defined("postgres://reader:p%40ss@db:6432/expenses?sslmode=require&sqlalchemy_scheme=postgresql")
    monkeypatch.setattr(PostgresHook, "_create_connection", lambda hook, keywords: keywords)
    assert connections.postgres("it") == PostgresHook("it").get_conn()
    assert PostgresHook.ignored_extra_options <= HOOK_EXTRAS


def test_postgres_keywords_connect(defined, database):
    keywords = defined(database().airflow_connection()).postgres("it")
    with closing(psycopg2.connect(**keywords)) as connection, connection.cursor() as cursor:
        cursor.execute("SELECT current_database()")
        assert cursor.fetchone() == (keywords["dbname"],)


def test_an_extra_that_libpq_lacks_is_named(defined):
    with pytest.raises(PermanentError, match="`ssl_mode`"):
        defined("postgres://db?ssl_mode=require").postgres("it")


def test_each_iam_login_gets_a_new_token(defined, monkeypatch):
    """No cloud is at hand, so the hook's call to it is replaced."""
    tokens = iter(["first-token", "second-token"])
    monkeypatch.setattr(PostgresHook, "get_aws_iam_token", lambda hook, conn: (conn.login, next(tokens), 5432))
    connections = defined("postgres://reader@db?iam=true")
    assert [connections.postgres("it")["password"] for _ in range(2)] == ["first-token", "second-token"]
    with pytest.raises(EtlFeedError, match="IAM token"):
        connections.postgres("it")


def test_an_sftp_connection_logs_in(defined, sshd):
    server = defined(sshd.airflow_connection()).server("it")
    with server.folder(".", timedelta(minutes=1), Cancellation()) as folder:
        folder.check()
        assert folder.notes == []


@pytest.mark.parametrize(
    ("extra", "settings"),
    [
        ({"no_host_key_check": "false", "compress": True, "cmd_timeout": 5, "host_key": ""}, {}),
        ({"no_host_key_check": "True", "known_hosts": "none"}, {"no_host_key_check": True}),
        ({"ignore_hostkey_verification": True}, {"no_host_key_check": True}),
        ({"private_key": "k", "private_key_passphrase": "p"}, {"private_key": "k", "passphrase": "p"}),
        ({"key_file": "k", "passphrase": "p"}, {"key_file": "k", "passphrase": "p"}),
        ({"look_for_keys": "false", "conn_timeout": "7"}, {"look_for_keys": False, "conn_timeout": 7}),
        ({"known_hosts": "/hosts", "legacy_algorithms": True}, {"known_hosts": "/hosts", "legacy_algorithms": True}),
        ({"ciphers": ["aes256-ctr"]}, {"ciphers": ["aes256-ctr"]}),
        ({"disabled_algorithms": {"kex": ["a"]}}, {"disabled_algorithms": {"kex": ["a"]}}),
    ],
)
def test_ssh_extras_are_honoured(defined, extra, settings):
    server = defined(conn_type="ssh", host="sftp", extra=extra).server("it")
    assert server == SshServer(conn_id="it", host="sftp", **{"ciphers": []} | settings)


@pytest.mark.parametrize(
    "extra",
    [
        {"no_host_key_check": True, "host_key": "AAAA"},
        {"no_host_key_check": "perhaps"},
        {"allow_host_key_change": True},
        {"known_hosts": "none"},
        {"private_key": "k", "key_file": "k"},
        {"host_key": 5},
        {"ciphers": "aes256-ctr"},
        {"disabled_algorithms": {"cipher": []}},
        {"conn_timeout": "soon"},
    ],
    ids=str,
)
def test_an_ssh_extra_that_cannot_be_honoured_is_refused(defined, extra):
    with pytest.raises(PermanentError, match=f"'it' cannot be used.*`{next(iter(extra))}`"):
        defined(conn_type="ssh", host="sftp", extra=extra).server("it")


def test_a_signing_key_is_masked(defined):
    key = defined(conn_type="generic", password="the passphrase", extra={"private_key": "the armour"}).signing_key("it")
    assert key == SigningKey("the armour", "the passphrase")
    assert redact("the armour, the passphrase") == "***, ***"
    with pytest.raises(PermanentError, match="`private_key`"):
        defined(conn_type="generic").signing_key("it")
