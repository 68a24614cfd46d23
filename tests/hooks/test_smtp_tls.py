"""Mail servers that want TLS and a login."""

import ssl
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import pytest
from aiosmtpd.smtp import AuthResult
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from etl_feed.engine.model.errors import PermanentError
from sandbox.smtp import SENDER, MailSink

TO = "data@acme.example"
both_kinds = pytest.mark.parametrize("kind", ["starttls", "from the start"])


@pytest.fixture
def certificate(tmp_path):
    """A file with a self-signed certificate for the loopback address, and its key."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=mail sink")
    made = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(days=1), now + timedelta(days=1))
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address(MailSink.host))]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    path = tmp_path / "sink.pem"
    path.write_bytes(
        made.public_bytes(pem) + key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return path


@pytest.fixture
def secured(certificate, defined, monkeypatch):
    """Starts a server, and gives it with a mailer that has the manual's extras for it."""

    def authenticate(server, session, envelope, mechanism, given):
        return AuthResult(success=(given.login, given.password) == (b"feeds", b"right"), handled=False)

    @contextmanager
    def start(kind, *, password="right", trusted=True, **options):
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        context.load_cert_chain(certificate)
        if trusted:
            monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        if kind == "starttls":
            options |= {"tls_context": context, "require_starttls": True}
        else:  # aiosmtpd counts only STARTTLS as TLS
            options |= {"ssl_context": context, "auth_require_tls": False}
        extra = {"from_email": SENDER, "disable_ssl" if kind == "starttls" else "disable_tls": True}
        with MailSink(authenticator=authenticate, auth_required=kind == "starttls", **options) as sink:
            fields = {"host": sink.host, "port": sink.port, "login": "feeds", "password": password, "extra": extra}
            yield sink, defined(conn_type="smtp", **fields).mailer("it")

    return start


@both_kinds
def test_mail_goes_with_the_extras_that_the_manual_gives(secured, kind):
    with secured(kind) as (sink, mailer):
        mailer.send([TO], "subject", "text")
    assert [message["Subject"] for message in sink.messages_to(TO)] == ["subject"]


@both_kinds
def test_an_unknown_certificate_is_not_trusted(secured, kind):
    with secured(kind, trusted=False) as (_, mailer), pytest.raises(PermanentError, match="is not trusted"):
        mailer.check()


@both_kinds
def test_a_wrong_password_is_named_and_not_shown(secured, kind):
    with secured(kind, password="s3cret") as (_, mailer), pytest.raises(PermanentError, match="535") as error:
        mailer.check()
    assert "Check its login and password" in str(error.value)
    assert "s3cret" not in str(error.value)


def test_a_mail_past_the_servers_limit_is_not_retried(secured):
    with secured("starttls", data_size_limit=1000) as (_, mailer), pytest.raises(PermanentError, match="size limit"):
        mailer.send([TO], "subject", "text", [("etl.zip", bytes(2000))])
