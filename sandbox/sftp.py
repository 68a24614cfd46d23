"""A real OpenSSH server with key login."""

import json
import signal
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from sandbox import folders, tools
from sandbox.processes import LOOPBACK, Daemon, Server, as_server_account, free_port, is_listening, run


def generate_key(path: Path, key_type: str = "ed25519") -> str:
    """Write a private key, and return its public half as `<type> <base64>`."""
    run([tools.program("openssh", "ssh-keygen"), "-q", "-t", key_type, "-N", "", "-C", "", "-f", path])
    return Path(f"{path}.pub").read_text().strip()


class Sshd(Server):
    """sshd, run without root's rights, so that it needs no privilege-separation user and obeys file modes.

    There is no chroot: a remote path is the local path, and relative ones start at `root`.

    :param refuse: SFTP requests to deny, as `sftp-server -Q requests` names them, such as `posix-rename`.
    :param settings: sshd_config keywords to add or replace.
    """

    def __init__(
        self, *, refuse: Iterable[str] = (), settings: Mapping[str, str] | None = None, host_key_type: str = "ed25519"
    ) -> None:
        self.port = free_port()
        self.user = "tenant"
        self.folder = folders.give_to_server(folders.scratch("sshd"))
        self.log = self.folder / "sshd.log"
        self.root = self.folder / "files"
        self.root.mkdir()
        self.key_file = self.folder / "client_key"
        generate_key(self.key_file)
        self.host_key = generate_key(self.folder / "host_key", host_key_type)
        denied = ",".join(refuse)
        config = {
            "ListenAddress": f"{LOOPBACK}:{self.port}",
            "HostKey": self.folder / "host_key",
            "AuthorizedKeysFile": f"{self.key_file}.pub",
            "PidFile": "none",
            "StrictModes": "no",  # the temporary directory is writable by all
            "PasswordAuthentication": "no",
            "KbdInteractiveAuthentication": "no",
            "DisableForwarding": "yes",
            "PerSourcePenalties": "no",  # failed logins of one test must not lock out the next
            "MaxStartups": "200",
            "Subsystem": "sftp internal-sftp" + (f" -P {denied}" if denied else ""),
            **(settings or {}),
        }
        self._config = self.folder / "sshd_config"
        self._config.write_text("".join(f"{keyword} {value}\n" for keyword, value in config.items()), "utf-8")
        for path in (self.root, self._config, self.folder / "host_key", Path(f"{self.key_file}.pub")):
            folders.give_to_server(path)
        self.daemon: Daemon | None = None

    def start(self) -> None:
        command = [tools.program("openssh", "sshd"), "-D", "-e", "-f", self._config]
        env = self._private_user_table()
        self.daemon = Daemon(command, self.log, stop_signal=signal.SIGKILL, env=env, **as_server_account())
        self.daemon.wait_until_ready(lambda: is_listening(self.port))

    def stop(self) -> None:
        """Stop listening, and drop the open sessions."""
        if self.daemon:
            self.daemon.stop()
            self.daemon = None

    def new_folder(self, name: str = "inbox") -> Path:
        """An empty folder that the SFTP user may write to. Its path serves as a `remote_dir`."""
        return folders.give_to_server(Path(tempfile.mkdtemp(prefix=f"{name}-", dir=self.root)))

    def airflow_connection(self, *, port: int | None = None, conn_type: str = "sftp", **extra: object) -> str:
        """A value for an AIRFLOW_CONN_* variable, with the host key pinned. An extra given as None is left out."""
        extra = {"key_file": str(self.key_file), "host_key": self.host_key, "look_for_keys": False, **extra}
        address = {"host": self.host, "port": port or self.port, "login": self.user}
        extra = {name: value for name, value in extra.items() if value is not None}
        return json.dumps({"conn_type": conn_type, **address, "extra": extra})

    def _private_user_table(self) -> dict[str, str]:
        """The environment in which sshd knows only our login, with a plain shell and a home of its own."""
        account = folders.server_account()
        passwd, group = self.folder / "passwd", self.folder / "group"
        passwd.write_text(f"{self.user}:x:{account.pw_uid}:{account.pw_gid}::{self.root}:/bin/sh\n")
        group.write_text(f"{self.user}:x:{account.pw_gid}:\n")
        return {
            "LD_PRELOAD": str(tools.prefix("openssh") / "lib" / "libnss_wrapper.so"),
            "NSS_WRAPPER_PASSWD": str(folders.give_to_server(passwd)),
            "NSS_WRAPPER_GROUP": str(folders.give_to_server(group)),
        }
