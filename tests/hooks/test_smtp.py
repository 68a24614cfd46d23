import json

import pytest

from etl_feed.engine.model.errors import EtlFeedError, PermanentError
from sandbox.smtp import SENDER, MailSink

TO = "data@acme.example"


class ChoosySink(MailSink):
    async def handle_RCPT(self, server, session, envelope, address, options):
        refusals = {"gone": "550 No such user", "busy": "451 Try later"}
        if refusal := refusals.get(address.partition("@")[0]):
            return refusal
        envelope.rcpt_tos.append(address)
        return "250 OK"


@pytest.fixture
def sink():
    with ChoosySink() as server:
        yield server


@pytest.fixture
def mailer(defined, sink):
    def make(**extra):
        fields = json.loads(sink.airflow_connection())
        return defined(**fields | {"extra": fields["extra"] | extra}).mailer("it")

    return make


@pytest.mark.parametrize(
    "subject", ["Größe\r\nBcc: spy@else.example", "=?utf-8?q?a=0D=0ABcc=3A_spy@else.example?= {{ ds }} " * 3]
)
def test_text_stays_text(mailer, sink, subject):
    text = "<b>é</b> {{ ds }}\n.\nFrom here\n" + "x" * 2000 + "\n"
    files = [('ü "1".txt', b"a\r\nb\nc\xff"), ("etl.zip", b"PK")]
    mailer().send([TO, "ops@acme.example"], subject, text, files)
    [message] = sink.messages
    assert (message["From"], message["X-RcptTo"]) == (SENDER, f"{TO}, ops@acme.example")
    assert (message["Subject"], message["Bcc"]) == (" ".join(subject.split()), None)
    assert message.get_body().get_content_type() == "text/plain"
    assert message.get_body().get_content().splitlines() == text.splitlines()
    assert [(part.get_filename(), part.get_content()) for part in message.iter_attachments()] == files


@pytest.mark.parametrize("address", ["nobody", f"{TO}, spy@else.example", f"{TO}\nBcc: spy@else.example"])
def test_an_address_is_one_address(mailer, sink, address):
    with pytest.raises(PermanentError, match="not one mail address"):
        mailer().send([address], "subject", "text")
    assert sink.messages == []


@pytest.mark.parametrize(
    ("to", "kind", "sent"),
    [
        ([TO, "gone@acme.example"], PermanentError, 1),
        (["gone@acme.example"], PermanentError, 0),
        ([TO, "busy@acme.example"], EtlFeedError, 1),
    ],
)
def test_a_refused_recipient_is_an_error(mailer, sink, to, kind, sent):
    with pytest.raises(EtlFeedError, match=f"refused {to[-1]}") as error:
        mailer().send(to, "subject", "text")
    assert (error.type, len(sink.messages)) == (kind, sent)


@pytest.mark.parametrize("fault", ["451 Try later", "hang up"])
def test_a_passing_fault_is_retried_and_blames_no_setting(defined, fault):
    class Ailing(MailSink):
        async def handle_DATA(self, server, session, envelope):
            if fault == "hang up":
                server.transport.close()
            return fault

    with Ailing() as sink, pytest.raises(EtlFeedError, match=r"451 Try later|hung up") as error:
        defined(sink.airflow_connection()).mailer("it").send([TO], "subject", "text")
    assert error.type is EtlFeedError
    assert "Check" not in str(error.value)


def test_check_sends_nothing_and_notices_a_server_that_is_down(mailer, sink):
    mailer().check()
    assert sink.messages == []
    sink.stop()
    with pytest.raises(EtlFeedError, match="cannot be reached") as error:
        mailer().check()
    assert error.type is EtlFeedError


@pytest.mark.parametrize("extra", ["disable_ssl", "disable_tls"])
def test_a_server_without_the_tls_asked_for_says_what_to_set(mailer, extra):
    with pytest.raises(EtlFeedError, match=extra):
        mailer(**{extra: False}).check()


def test_a_sender_is_needed(mailer):
    with pytest.raises(PermanentError, match="`from_email`"):
        mailer(from_email=None)
