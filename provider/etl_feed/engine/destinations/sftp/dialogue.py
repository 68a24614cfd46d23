"""Our side of a login: answering what the server asks, in any language, and keeping what explains a refusal."""

from typing import Any

import asyncssh
from asyncssh.auth import MSG_USERAUTH_INFO_REQUEST, KbdIntPrompts
from asyncssh.packet import SSHPacket

from etl_feed.engine.destinations.sftp.server import SshServer

_LONGEST_QUOTE = 200


class Dialogue(asyncssh.SSHClient):
    """Each way of logging in gets the password at most once, so that a wrong one does not lock the account."""

    def __init__(self, server: SshServer) -> None:
        self._server = server
        self._connection: Any = None
        self._tried: set[str] = set()
        self._password_prompt: str | None = None
        self.gave_password = False
        self.untrusted_key: asyncssh.SSHKey | None = None
        self.unanswered: str | None = None  # a question that the connection has no answer to
        self.notice = ""  # the last thing that the server had to say

    def connection_made(self, conn: asyncssh.SSHClientConnection) -> None:
        self._connection = conn
        _accept_any_greeting(conn)

    def validate_host_public_key(self, host: str, addr: str, port: int, key: asyncssh.SSHKey) -> bool:
        """asyncssh asks only about a key that it does not know."""
        self.untrusted_key = key
        return False

    def auth_banner_received(self, msg: str, lang: str) -> None:
        self.notice = quoted(msg) or self.notice

    def password_auth_requested(self) -> str | None:
        if self._server.password is None or not self._is_first("password"):
            return None
        self.gave_password = True
        return self._server.password

    def password_change_requested(self, prompt: str, lang: str) -> Any:
        self.unanswered = quoted(prompt) or "a new password"
        return NotImplemented

    def kbdint_auth_requested(self) -> str | None:
        """Also without a password: after the key, a server may send a challenge that asks nothing."""
        if not self._is_first("challenge"):
            return None
        _accept_any_challenge(self._connection)
        return ""

    def kbdint_challenge_received(
        self, name: str, instructions: str, lang: str, prompts: KbdIntPrompts
    ) -> list[str] | None:
        """A question whose answer is hidden asks for the password, whatever its words. Any other gets the login."""
        self.notice = quoted(instructions) or self.notice
        answers = []
        for prompt, is_shown in prompts:
            if is_shown and not any(word in prompt.lower() for word in ("password", "passcode")):
                answers.append(self._server.username or "")
            elif self._server.password is not None and self._password_prompt is None:
                self._password_prompt, self.gave_password = prompt, True
                answers.append(self._server.password)
            else:
                # To be asked the same again means that the password was wrong.
                if self._password_prompt not in (None, prompt):
                    self.unanswered = quoted(prompt)
                return None
        return answers

    def _is_first(self, attempt: str) -> bool:
        is_first = attempt not in self._tried
        self._tried.add(attempt)
        return is_first


def quoted(said: str) -> str:
    """A server's words, fit for one line of a message."""
    words = "".join(letter if letter.isprintable() else " " for letter in said).split()
    return f'"{" ".join(words)[-_LONGEST_QUOTE:]}"' if words else ""


# OpenSSH takes any bytes in these two places. asyncssh has no option for that, so we step in at its private names.


def _accept_any_greeting(connection: Any) -> None:
    read_greeting = connection._recv_handler

    def read_leniently() -> bool:
        try:
            return bool(read_greeting())
        except UnicodeDecodeError:  # it has kept the greeting's bytes, and has only these steps left
            connection._send_kexinit()
            connection._kexinit_sent = True
            connection._recv_handler = connection._recv_pkthdr
            return True

    connection._recv_handler = read_leniently


def _accept_any_challenge(connection: Any) -> None:
    def read_leniently(auth: Any, _type: int, _number: int, packet: SSHPacket) -> None:
        def text() -> str:
            return packet.get_string().decode(errors="replace")

        name, instructions, language = text(), text(), text()
        prompts = [(text(), packet.get_boolean()) for _ in range(packet.get_uint32())]
        auth.create_task(auth._receive_challenge(name, instructions, language, prompts))

    connection._auth._packet_handlers = {MSG_USERAUTH_INFO_REQUEST: read_leniently}
