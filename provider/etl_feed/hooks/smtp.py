"""Plain-text mail over an SMTP connection."""

import mimetypes
import smtplib
import ssl
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from email.header import Header
from email.message import EmailMessage
from email.utils import formatdate, getaddresses, make_msgid, parseaddr
from typing import Any, cast

from airflow.providers.smtp.hooks.smtp import SmtpHook
from airflow.sdk.exceptions import AirflowException

from etl_feed.engine.model.errors import EtlFeedError, PermanentError
from etl_feed.hooks.lookup import ConnectionFields

TLS_ADVICE = (
    'For STARTTLS (port 587) set the extra "disable_ssl": true; for TLS from the start (port 465), '
    '"disable_tls": true; for neither, both.'
)
_PASSING = "By that code, a later attempt may succeed."


class _Hook(SmtpHook):
    """Airflow's TLS and login handling, on a connection that is already looked up."""

    def __init__(self, fields: ConnectionFields) -> None:
        super().__init__(fields.conn_id)
        self._fields = fields

    def get_connection(self, conn_id: str) -> Any:  # type: ignore[override]
        return self._fields

    @contextmanager
    def client(self) -> Iterator[smtplib.SMTP]:
        # The hook's own sending makes HTML, and does not tell of recipients who were refused.
        try:
            yield cast("smtplib.SMTP", self.get_conn()._smtp_client)
        finally:
            if self._smtp_client:
                self._smtp_client.close()


class SmtpMailer:
    """A `Mailer`."""

    def __init__(self, fields: ConnectionFields) -> None:
        self._fields = fields
        self._server = f"The mail server of connection {fields.conn_id!r}"
        if not fields.host:
            raise fields.unusable("it has no host")
        self._sender = fields.text("from_email") or ""
        if not _is_one_address(self._sender):
            raise fields.unusable("its `from_email` extra must hold the sender's address")

    def check(self) -> None:
        with self._client() as client:
            client.noop()

    def send(self, to: Sequence[str], subject: str, text: str, attachments: Sequence[tuple[str, bytes]] = ()) -> None:
        message = self._compose(to, subject, text, attachments)
        with self._client() as client:
            if refused := client.send_message(message):
                raise self._refused(refused, "The other recipients got the mail. ")

    def _compose(
        self, to: Sequence[str], subject: str, text: str, attachments: Sequence[tuple[str, bytes]]
    ) -> EmailMessage:
        for address in to:
            if not _is_one_address(address):
                raise PermanentError(f"{address!r} is not one mail address. Correct `email` or `alert_email`.")
        message = EmailMessage()
        message["From"] = self._sender
        message["To"] = ", ".join(to)
        message["Date"] = formatdate(usegmt=True)
        message["Message-ID"] = make_msgid(domain=parseaddr(self._sender)[1].rpartition("@")[2])
        subject = " ".join(subject.split())
        if "=?" in subject:  # would be read as an encoded word
            message.set_raw("Subject", Header(subject, "utf-8", header_name="Subject").encode())
        else:
            message["Subject"] = subject
        message.set_content(text, cte="base64")  # otherwise smtplib turns a line "From ..." into ">From ..."
        for name, content in attachments:
            main, _, sub = (mimetypes.guess_type(name)[0] or "").partition("/")
            # Servers may rewrite the line ends of text, which would break the file's checksum.
            subtype = sub if main == "application" else "octet-stream"
            message.add_attachment(
                content, maintype="application", subtype=subtype, filename=" ".join(name.splitlines())
            )
        return message

    @contextmanager
    def _client(self) -> Iterator[smtplib.SMTP]:
        try:
            with _Hook(self._fields).client() as client:
                yield client
        except smtplib.SMTPRecipientsRefused as error:
            raise self._refused(error.recipients) from None
        except smtplib.SMTPResponseException as error:
            raise self._answered(error) from None
        except ssl.SSLCertVerificationError as error:
            raise PermanentError(
                f"{self._server} has a certificate that is not trusted: {error.verify_message}. "
                "Correct the host, or add the issuer to this machine's trusted certificates."
            ) from None
        except (ssl.SSLError, smtplib.SMTPNotSupportedError) as error:
            raise EtlFeedError(f"{self._server} does not offer what was asked of it: {error} {TLS_ADVICE}") from None
        except smtplib.SMTPServerDisconnected as error:
            raise EtlFeedError(f"{self._server} hung up: {error}. If this lasts, look in that server's log.") from None
        except (OSError, AirflowException) as error:
            raise EtlFeedError(f"{self._server} cannot be reached: {error}. Check its host and port.") from None
        except (RuntimeError, ValueError) as error:
            raise self._fields.unusable(str(error).rstrip(".")) from None

    def _answered(self, error: smtplib.SMTPResponseException) -> EtlFeedError:
        answer = f"{self._server} answered {_reply(error.smtp_code, error.smtp_error)}."
        if error.smtp_code < 500:
            return EtlFeedError(f"{answer} {_PASSING}")
        login = isinstance(error, smtplib.SMTPAuthenticationError)
        advice = "its login and password" if login else "its `from_email` extra, and the server's size limit"
        return PermanentError(f"{answer} Check {advice}.")

    def _refused(self, refused: Mapping[str, tuple[int, bytes]], others: str = "") -> EtlFeedError:
        listed = ", ".join(f"{address} ({_reply(*reply)})" for address, reply in refused.items())
        codes = [code for code, _ in refused.values()]
        advice = "Check `email` and `alert_email`." if max(codes) >= 500 else _PASSING
        kind = PermanentError if min(codes) >= 500 else EtlFeedError
        return kind(f"{self._server} refused {listed}. {others}{advice}")


def _is_one_address(text: str) -> bool:
    found = getaddresses([text])
    return text.isprintable() and len(found) == 1 and "@" in found[0][1]


def _reply(code: int, text: bytes | str) -> str:
    return f"{code} {text.decode(errors='replace') if isinstance(text, bytes) else text}"
