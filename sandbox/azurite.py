"""Microsoft's emulator of Azure Blob Storage."""

import base64
import json
import secrets
import signal
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any

from sandbox import folders, packages, tools
from sandbox.processes import LOOPBACK, Daemon, Server, free_port, is_listening
from sandbox.s3 import Login

ACCOUNT = "sandbox"
_RIGHTS = {"writer": "w", "reader": "rl"}


class Azurite(Server):
    """Has the logins and methods of `S3Server`. Its buckets are containers."""

    scheme = "abfs"

    def __init__(self) -> None:
        self.port = free_port()
        self.secret = base64.b64encode(secrets.token_bytes(32)).decode()
        self._folder = folders.scratch("azurite")
        self._daemon: Daemon | None = None

    def airflow_connection(self, login: Login = "owner", port: int | None = None) -> str:
        return json.dumps({"conn_type": "wasb", "extra": {"connection_string": self._connection_string(login, port)}})

    def _connection_string(self, login: Login = "owner", port: int | None = None) -> str:
        from azure.storage.blob import generate_account_sas

        proof = f"AccountName={ACCOUNT};AccountKey={self.secret}"
        if login != "owner":
            token = generate_account_sas(ACCOUNT, self.secret, "co", _RIGHTS[login], datetime.now(UTC) + timedelta(1))
            proof = f"SharedAccessSignature={token}"
        endpoint = f"http://{LOOPBACK}:{port or self.port}/{ACCOUNT}"
        return f"BlobEndpoint={endpoint};{proof}"

    @cached_property
    def client(self) -> Any:
        from azure.storage.blob import BlobServiceClient

        return BlobServiceClient.from_connection_string(self._connection_string())

    def new_bucket(self) -> str:
        name = f"bucket-{secrets.token_hex(4)}"
        self.client.create_container(name)
        return name

    def files(self, bucket: str, prefix: str = "") -> dict[str, bytes]:
        container = self.client.get_container_client(bucket)
        keys = container.list_blob_names(name_starts_with=prefix)
        return {key[len(prefix) :]: container.download_blob(key).readall() for key in keys}

    def put(self, bucket: str, key: str, content: bytes) -> None:
        self.client.get_blob_client(bucket, key).upload_blob(content, overwrite=True)

    def remove(self, bucket: str, key: str) -> None:
        self.client.get_blob_client(bucket, key).delete_blob()

    def start(self) -> None:
        main = packages.npm("azurite@3.35.0") / "azurite/dist/src/blob/main.js"
        address = ["--blobHost", LOOPBACK, "--blobPort", self.port]
        switches = ["--disableTelemetry", "--skipApiVersionCheck", "--silent"]
        command = [tools.program("node", "node"), main, *address, "--location", self._folder, *switches]
        env = {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{self.secret}"}
        self._daemon = Daemon(command, self._folder / "azurite.log", stop_signal=signal.SIGKILL, env=env)
        self._daemon.wait_until_ready(lambda: is_listening(self.port))

    def stop(self) -> None:
        if self._daemon:
            self._daemon.stop()
            self._daemon = None
